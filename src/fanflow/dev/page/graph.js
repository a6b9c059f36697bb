// Draws the graph as SVG, coloured by the progress of the open run.

import { h } from "./dom.js";
import { ARROW_LENGTH, MIN_SCALE, gridFor, widthOf } from "./grid.js";
import { icon } from "./widgets.js";
import { hasFailed, isDone, overallStatus } from "./run.js";
import { Stack } from "./stack.js";

const MAX_LABEL_LENGTH = 26;

/** Returns the view of the graph. `maxWidth` is the width available, in pixels. */
export function graphView(graph, run, maxWidth) {
  const spans = Map.groupBy(run?.visits ?? [], (span) => span.node);
  const texts = textsFor(graph.nodes.map((node) => node.label));
  const nodes = graph.nodes.map((node, index) =>
    withStatus(node, texts[index], spans.get(node.name)),
  );
  const edges = graph.edges.map((edge) => ({ ...edge, label: shortened(edge.label) }));
  const grid = gridFor(nodes, edges, maxWidth) ?? new Stack(nodes, edges);
  const taken = edgesTaken({ nodes, edges }, run, spans);
  const takenLast = edges.toSorted((one, other) => taken.has(one) - taken.has(other));
  return h(
    "svg.graph",
    {
      viewBox: `0 0 ${grid.width} ${grid.height}`,
      style: `max-width: ${grid.width}px; min-width: ${grid.width * MIN_SCALE}px`,
    },
    takenLast.map((edge) => edgeView(edge, grid, taken.has(edge))),
    nodes.map((node) => nodeView(node, grid)),
  );
}

/** Returns a node with its status, and a count of its items or of its passes through a loop. */
function withStatus(node, text, spans = []) {
  const last = spans.at(-1);
  const hasItems = last && last.name !== last.node;
  const latest = hasItems ? spans.filter((span) => span.stage === last.stage) : spans.slice(-1);
  const passes = spans.length > 1 ? `×${spans.length}` : "";
  return {
    ...node,
    text,
    status: overallStatus(latest),
    count: hasItems ? itemCount(latest) : passes,
    width: widthOf(text) + (node.kind === "terminal" ? 18 : 44),
  };
}

function itemCount(items) {
  const failures = items.filter(hasFailed).length;
  if (failures) return `${failures} of ${items.length} failed`;
  return `${items.filter(isDone).length}/${items.length}`;
}

/** Shortens long labels, except where two would then look the same. */
function textsFor(labels) {
  const byShortForm = Map.groupBy(labels, shortened);
  return labels.map((label) =>
    byShortForm.get(shortened(label)).length > 1 ? label : shortened(label),
  );
}

function shortened(text) {
  const [characters, half] = [[...text], MAX_LABEL_LENGTH / 2];
  if (characters.length <= MAX_LABEL_LENGTH + 1) return text;
  return [...characters.slice(0, half), "…", ...characters.slice(-half)].join("");
}

function nodeView(node, grid) {
  const { x, y, width, height } = grid.box(node);
  const isTerminal = node.kind === "terminal";
  return h(
    isTerminal ? "g.terminal" : "g.node",
    { transform: `translate(${x} ${y})`, "data-node": node.name, "data-status": node.status },
    h("title", {}, node.label),
    h("rect", { width, height, rx: isTerminal ? height / 2 : 8 }),
    !isTerminal && icon(node.status, { x: 9, y: (height - 16) / 2 }),
    h("text", { x: isTerminal ? width / 2 : 32, y: height / 2 }, node.text),
    node.count && h("text.count", { x: width - 6, y: -1 }, node.count),
  );
}

function edgeView(edge, grid, isTaken) {
  const { line, tip, heading, middle } = grid.route(edge);
  const at = (along, aside) => grid.orientation.point(along, aside).join();
  const [ahead, across] = heading.map((share) => share * ARROW_LENGTH);
  const corner = (side) => at(tip[0] - ahead + across * side, tip[1] - across + ahead * side);
  const [x, y] = grid.orientation.point(...middle);
  return h(
    "g.edge",
    { "data-kind": edge.kind, "data-taken": isTaken, "data-edge": `${edge.source} ${edge.target}` },
    h("path.line", { d: line.map((part) => (part.map ? at(...part) : part)).join(" ") }),
    h("path.head", { d: `M${corner(0.5)} L${at(...tip)} L${corner(-0.5)} Z` }),
    edge.label && h("text", { x, y }, edge.label),
  );
}

/**
 * Returns the edges that the run took. Events name only nodes, so a routed edge counts as taken if
 * its source was the last of the target's predecessors to end.
 */
function edgesTaken(graph, run, spans) {
  const [start, end] = [graph.nodes.at(0).name, graph.nodes.at(-1).name];
  const visits = new Map(spans);
  if (run) visits.set(start, [{ status: "ok", end: 0 }]);
  if (run && isDone(run)) visits.set(end, [{ start: Infinity }]);
  const endedAt = (name, before) =>
    visits.get(name)?.findLast((span) => span.status === "ok" && span.end <= before)?.end ?? -1;
  const edgesTo = Map.groupBy(graph.edges, (edge) => edge.target);
  const ledTo = (edge, visit) => {
    const ended = endedAt(edge.source, visit.start);
    const competitors = edge.kind === "routed" ? edgesTo.get(edge.target) : [];
    return ended >= 0 && competitors.every((other) => endedAt(other.source, visit.start) <= ended);
  };
  return new Set(
    graph.edges.filter((edge) => visits.get(edge.target)?.some((v) => ledTo(edge, v))),
  );
}
