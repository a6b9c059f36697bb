// The graph, lit by a run.

import { h } from "./dom.js";
import { ARROW, SMALLEST_SCALE, gridFor, widthOf } from "./grid.js";
import { icon } from "./parts.js";
import { hasFailed, isDone, overallStatus } from "./run.js";
import { Stack } from "./stack.js";

const MAX_LABEL_LENGTH = 26;

/** `room` is the width that it may take, in pixels. */
export function graphView(graph, run, room) {
  const spans = Map.groupBy(run?.visits ?? [], (span) => span.node);
  const texts = textsFor(graph.nodes.map((node) => node.label));
  const nodes = graph.nodes.map((node, index) => lit(node, texts[index], spans.get(node.name)));
  const edges = graph.edges.map((edge) => ({ ...edge, label: shortened(edge.label) }));
  const grid = gridFor(nodes, edges, room) ?? new Stack(nodes, edges);
  const taken = edgesTaken({ nodes, edges }, run, spans);
  const takenLast = edges.toSorted((one, other) => taken.has(one) - taken.has(other));
  return h(
    "svg.graph",
    {
      viewBox: `0 0 ${grid.width} ${grid.height}`,
      style: `max-width: ${grid.width}px; min-width: ${grid.width * SMALLEST_SCALE}px`,
    },
    takenLast.map((edge) => edgeView(edge, grid, taken.has(edge))),
    nodes.map((node) => nodeView(node, grid)),
  );
}

/** A node with its status, and a count of its items or of its passes through a loop. */
function lit(node, text, spans = []) {
  const last = spans.at(-1);
  const hasItems = last && last.name !== last.node;
  const latest = hasItems ? spans.filter((span) => span.stage === last.stage) : spans.slice(-1);
  const passes = spans.length > 1 ? `×${spans.length}` : "";
  return {
    ...node,
    text,
    status: overallStatus(latest),
    count: hasItems ? tally(latest) : passes,
    width: widthOf(text) + (node.kind === "terminal" ? 18 : 44),
  };
}

function tally(items) {
  const failures = items.filter(hasFailed).length;
  if (failures) return `${failures} of ${items.length} failed`;
  return `${items.filter(isDone).length}/${items.length}`;
}

/** A label is left whole where its short form would also be another's. */
function textsFor(labels) {
  const namesakes = Map.groupBy(labels, shortened);
  return labels.map((label) =>
    namesakes.get(shortened(label)).length > 1 ? label : shortened(label),
  );
}

function shortened(text) {
  const [letters, half] = [[...text], MAX_LABEL_LENGTH / 2];
  if (letters.length <= MAX_LABEL_LENGTH + 1) return text;
  return [...letters.slice(0, half), "…", ...letters.slice(-half)].join("");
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
  const { line, tip, heading, middle } = grid.course(edge);
  const at = (along, aside) => grid.way.point(along, aside).join();
  const [ahead, across] = heading.map((share) => share * ARROW);
  const barb = (side) => at(tip[0] - ahead + across * side, tip[1] - across + ahead * side);
  const [x, y] = grid.way.point(...middle);
  return h(
    "g.edge",
    { "data-kind": edge.kind, "data-taken": isTaken, "data-edge": `${edge.source} ${edge.target}` },
    h("path.line", { d: line.map((part) => (part.map ? at(...part) : part)).join(" ") }),
    h("path.head", { d: `M${barb(0.5)} L${at(...tip)} L${barb(-0.5)} Z` }),
    edge.label && h("text", { x, y }, edge.label),
  );
}

/** Events name nodes, not edges. A routed edge was taken if its source was the last to end. */
function edgesTaken(graph, run, spans) {
  const [start, end] = [graph.nodes.at(0).name, graph.nodes.at(-1).name];
  const visits = new Map(spans);
  if (run) visits.set(start, [{ status: "ok", end: 0 }]);
  if (run && isDone(run)) visits.set(end, [{ start: Infinity }]);
  const leftAt = (name, before) =>
    visits.get(name)?.findLast((span) => span.status === "ok" && span.end <= before)?.end ?? -1;
  const edgesTo = Map.groupBy(graph.edges, (edge) => edge.target);
  const led = (edge, visit) => {
    const left = leftAt(edge.source, visit.start);
    const rivals = edge.kind === "routed" ? edgesTo.get(edge.target) : [];
    return left >= 0 && rivals.every((rival) => leftAt(rival.source, visit.start) <= left);
  };
  return new Set(graph.edges.filter((edge) => visits.get(edge.target)?.some((v) => led(edge, v))));
}
