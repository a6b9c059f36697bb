// One row for each node, with a bar for each time that it ran.

import { h } from "./dom.js";
import { duration, lengthOf, saidView } from "./parts.js";
import { branchesOf, hasEnded, sourceOf } from "./run.js";

const MOST_ITEM_ROWS = 12; // More items than this share one row.
const NOTICEABLE = 0.001; // Seconds.

export function timelineView(run, nodes) {
  if (!run.spans.length) return null;
  const fanOuts = run.stages.filter((stage) => branchesOf(stage).length > 1);
  const waits = new Map(fanOuts.map((stage) => [stage, waitAt(stage, run, nodes)]));
  return h(
    "section.panel.timeline",
    { "aria-label": "Timeline" },
    h("header", {}, h("h3", {}, "Timeline"), saving(run)),
    [...rowsOf(run)].map(([label, spans]) => rowView(label, spans, run, waits)),
    [...waits.values()].filter((wait) => wait.delay > NOTICEABLE).map(delayNote),
  );
}

function rowsOf(run) {
  const byNode = Map.groupBy(run.spans, (span) => span.node);
  const isCrowded = (node) => namesOf(byNode.get(node)).length > MOST_ITEM_ROWS;
  const crowded = new Set([...byNode.keys()].filter(isCrowded));
  return Map.groupBy(run.spans, (span) => (crowded.has(span.node) ? span.node : span.name));
}

const namesOf = (spans) => [...new Set(spans.map((span) => span.name))];

function rowView(label, spans, run, waits) {
  const lanes = new Map(namesOf(spans).map((name, index) => [name, index]));
  const hasLanes = lanes.size > 1;
  const total = spans.reduce((sum, span) => sum + lengthOf(span, run), 0);
  const bars = spans.map((span) => {
    const wait = waits.get(span.stage);
    const style = `${reach(span, run)}; --lane: ${lanes.get(span.name)}`;
    const idle = !hasLanes && wait?.finished.has(span) && { start: span.end, end: wait.end };
    const isSlowest = wait?.own?.includes(span);
    return [
      h(isSlowest ? "i.bar.slowest" : "i.bar", { "data-status": span.status, style }),
      idle && h("i.wait", { style: reach(idle, run) }),
    ];
  });
  return h(
    "details.row",
    { key: label, "data-node": label },
    h(
      "summary",
      {},
      h("span.name", { title: label }, label),
      h(hasLanes ? "span.track.lanes" : "span.track", { style: `--lanes: ${lanes.size}` }, bars),
      h("span.time", {}, hasLanes ? `${lanes.size} items` : duration(total)),
    ),
    (hasLanes ? longest(spans, run) : spans).map((span) => detail(span, run)),
  );
}

function reach(span, run) {
  const share = (seconds) => `${(100 * seconds) / (run.elapsed || 1)}%`;
  return `left: ${share(span.start)}; width: ${share(lengthOf(span, run))}`;
}

function longest(spans, run) {
  const byLength = spans.toSorted((one, other) => lengthOf(other, run) - lengthOf(one, run));
  return byLength.slice(0, MOST_ITEM_ROWS);
}

function detail(span, run) {
  const times = `from ${duration(span.start)}, for ${duration(lengthOf(span, run))}`;
  return h("div.detail", {}, h("p.place", {}, `${span.name}: ${times}`), saidView(span));
}

/** Who a fan-out waited for: the branch that ran longest while no other did. */
function waitAt(stage, run, nodes) {
  const spans = run.spans.filter((span) => span.stage === stage);
  const bySource = Map.groupBy(spans, (span) => sourceOf(span, nodes));
  const alone = timesAlone(spans, run);
  const delayOf = (own) => own.reduce((sum, span) => sum + (alone.get(span) ?? 0), 0);
  const branches = [...bySource].map(([name, own]) => ({ name, own, delay: delayOf(own) }));
  const [slowest] = branches.sort((one, other) => other.delay - one.delay);
  return {
    ...slowest,
    join: nodes.get(spans[0]?.node)?.join ?? "the join",
    finished: new Set(branches.map(({ own }) => own.at(-1)).filter(hasEnded)),
    end: Math.max(...spans.map((span) => endOf(span, run))),
  };
}

const endOf = (span, run) => span.start + lengthOf(span, run);

/** For how long each span was the only one running. */
function timesAlone(spans, run) {
  const moments = spans.flatMap((span) => [span.start, endOf(span, run)].map((at) => [at, span]));
  const [running, alone] = [new Set(), new Map()];
  let before;
  for (const [at, span] of moments.sort(([one], [other]) => one - other)) {
    const [only] = running;
    if (running.size === 1) alone.set(only, (alone.get(only) ?? 0) + at - before);
    if (!running.delete(span)) running.add(span);
    before = at;
  }
  return alone;
}

function delayNote({ name, join, delay }) {
  return h("p.note", {}, h("b", {}, name), ` held up ${join} by ${duration(delay)}.`);
}

/** The time for which nodes overlapped. */
function saving(run) {
  let [saved, reached] = [0, 0];
  for (const span of run.spans.toSorted((one, other) => one.start - other.start)) {
    const end = endOf(span, run);
    saved += Math.max(0, Math.min(end, reached) - span.start);
    reached = Math.max(reached, end);
  }
  if (saved < NOTICEABLE || run.status !== "ok") return null;
  const inARow = ` of about ${duration(run.elapsed + saved)} in a row`;
  return h("p.saving", {}, h("b", {}, `${duration(saved)} saved`), inARow);
}
