// One row for each node, with a bar for each time that it ran.

import { h } from "./dom.js";
import { duration, lengthOf, timeOf } from "./parts.js";
import { branchesOf, hasEnded, hasFailed, isDone, spansByBranch } from "./run.js";
import { saidView } from "./message.js";

const MAX_ITEM_ROWS = 12; // More items than this share one row.
// Both in seconds.
const NOTICEABLE = 0.001;
const LEAST_DELAY = 0.05;

export function timelineView(run, nodes) {
  if (!run.spans.length) return null;
  const fanOuts = run.stages.filter((stage) => branchesOf(stage).length > 1);
  const waits = new Map(fanOuts.map((stage) => [stage, waitAt(stage, run, nodes)]));
  return h(
    "section.panel.timeline",
    { "aria-label": "Timeline" },
    h("header", {}, h("h3", {}, "Timeline"), saving(run)),
    [...rowsOf(run)].map(([label, spans]) => rowView(label, spans, run, waits)),
    [...waits.values()].map(({ blame }) => blame && delayNote(blame)),
  );
}

function rowsOf(run) {
  const byNode = Map.groupBy(run.spans, (span) => span.node);
  const isCrowded = (node) => namesOf(byNode.get(node)).length > MAX_ITEM_ROWS;
  const crowded = new Set([...byNode.keys()].filter(isCrowded));
  return Map.groupBy(run.spans, (span) => (crowded.has(span.node) ? span.node : span.name));
}

const namesOf = (spans) => [...new Set(spans.map((span) => span.name))];

function rowView(label, spans, run, waits) {
  const lanes = new Map(namesOf(spans).map((name, index) => [name, index]));
  const hasLanes = lanes.size > 1;
  const hasPasses = spans.some((span) => span.pass > 1);
  const total = spans.reduce((sum, span) => sum + lengthOf(span, run), 0);
  const bars = spans.map((span) => {
    const wait = waits.get(span.stage);
    const style = `${reach(span, run)}; --lane: ${lanes.get(span.name)}`;
    const idle = !hasLanes && wait?.finished.has(span) && { start: span.end, end: wait.end };
    const isSlowest = wait?.blame && wait.blame.spans.includes(span);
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
      h("span.name", {}, label),
      h(hasLanes ? "span.track.lanes" : "span.track", { style: `--lanes: ${lanes.size}` }, bars),
      h(
        "span.time",
        {},
        hasLanes ? `${lanes.size} items` : !spans.at(-1).isUntimed && duration(total),
      ),
    ),
    (hasLanes ? mostTelling(spans, run) : spans).map((span) => detail(span, run, hasPasses)),
  );
}

function reach(span, run) {
  const share = (seconds) => `${(100 * seconds) / (run.elapsed || 1)}%`;
  return `left: ${share(span.start)}; width: ${share(lengthOf(span, run))}`;
}

/** The failures, and then the slowest. */
function mostTelling(spans, run) {
  const order = (one, other) =>
    hasFailed(other) - hasFailed(one) || lengthOf(other, run) - lengthOf(one, run);
  return spans.toSorted(order).slice(0, MAX_ITEM_ROWS);
}

function detail(span, run, hasPasses) {
  const pass = hasPasses ? `, pass ${span.pass}` : "";
  const length = span.isUntimed ? "" : `, for ${timeOf(span, run)}`;
  const place = h("p.place", {}, `${span.name}${pass}: from ${duration(span.start)}${length}`);
  return h(
    "div.detail",
    {},
    place,
    saidView({ silence: span.status === "ok" ? "Done" : null, ...span }),
  );
}

/** Who a fan-out waited for: the branch that outlasted its company by the longest. */
function waitAt(stage, run, nodes) {
  const bySource = spansByBranch(run, stage, nodes);
  const spans = [...bySource.values()].flat();
  const [name, delay] = [...timesLeftAlone(bySource, run)].sort(([, a], [, b]) => b - a)[0] ?? [];
  const next = run.stages[run.stages.indexOf(stage) + 1];
  const join = next?.steps?.[0].name ?? (isDone(run) && "the answer");
  const end = Math.max(...spans.map((span) => endOf(span, run)));
  const isToBlame = join && delay > Math.max(LEAST_DELAY, (end - spans[0]?.start) / 20);
  const lastSpans = [...bySource.values()].map((own) => own.at(-1));
  return {
    blame: isToBlame && { name, delay, join, spans: bySource.get(name) },
    finished: new Set(lastSpans.filter(hasEnded)),
    end,
  };
}

const endOf = (span, run) => span.start + lengthOf(span, run);

/**
 * A branch that has had no company is alone through a cold start, or for its turn in a queue.
 * That counts only for the last to begin, if it then took longer than all the others had.
 */
function timesLeftAlone(bySource, run) {
  const moments = [...bySource].flatMap(([name, spans]) =>
    spans.flatMap((span) => [span.start, endOf(span, run)].map((at) => [at, name])),
  );
  const [running, alone] = [new Set(), new Map()];
  const [[first], [last]] = [0, -1].map((place) => [...bySource.values()].at(place) ?? []);
  if (first !== last && lengthOf(last, run) > last.start - first.start) {
    alone.set([...bySource.keys()].at(-1), 0);
  }
  let before;
  for (const [at, name] of moments.sort(([one], [other]) => one - other)) {
    const [only] = running;
    if (running.size === 1 && alone.has(only)) alone.set(only, alone.get(only) + at - before);
    if (!running.delete(name)) running.add(name);
    if (running.size > 1) for (const each of [only, name]) alone.set(each, alone.get(each) ?? 0);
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
  if (saved < NOTICEABLE || !isDone(run)) return null;
  const inARow = ` of about ${duration(run.elapsed + saved)} in a row`;
  return h("p.saving", {}, h("b", {}, `${duration(saved)} saved`), inARow);
}
