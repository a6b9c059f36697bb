// The timeline: one row for each node, with a bar for each time that it ran.

import { h } from "./dom.js";
import { messageView } from "./message.js";
import { duration, secondsOf, timeOf } from "./widgets.js";
import { branchesOf, hasEnded, hasFailed, isDone, spansByBranch } from "./run.js";

const MAX_ITEM_ROWS = 12; // More items than this share one row.
// The smallest saving and delay that are worth showing, in seconds.
const MIN_SAVING = 0.001;
const MIN_DELAY = 0.05;

export function timelineView(run, nodes) {
  if (!run.spans.length) return null;
  const fanOuts = run.stages.filter((stage) => branchesOf(stage).length > 1);
  const waits = new Map(fanOuts.map((stage) => [stage, joinWait(stage, run, nodes)]));
  return h(
    "section.panel.timeline",
    { "aria-label": "Timeline" },
    h("header", {}, h("h3", {}, "Timeline"), savingView(run)),
    [...rowsOf(run)].map(([label, spans]) => rowView(label, spans, run, waits)),
    [...waits.values()].map(({ bottleneck }) => bottleneck && delayNote(bottleneck)),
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
  const total = spans.reduce((sum, span) => sum + secondsOf(span, run), 0);
  const bars = spans.map((span) => {
    const wait = waits.get(span.stage);
    const style = `${barStyle(span, run)}; --lane: ${lanes.get(span.name)}`;
    const idle = !hasLanes && wait?.finished.has(span) && { start: span.end, end: wait.end };
    const isSlowest = wait?.bottleneck && wait.bottleneck.spans.includes(span);
    return [
      h(isSlowest ? "i.bar.slowest" : "i.bar", { "data-status": span.status, style }),
      idle && h("i.wait", { style: barStyle(idle, run) }),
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
    (hasLanes ? mostRelevant(spans, run) : spans).map((span) => detailView(span, run, hasPasses)),
  );
}

function barStyle(span, run) {
  const share = (seconds) => `${(100 * seconds) / (run.elapsed || 1)}%`;
  return `left: ${share(span.start)}; width: ${share(secondsOf(span, run))}`;
}

/** Returns the spans to list for a row of many items: the failures, and then the slowest. */
function mostRelevant(spans, run) {
  const order = (one, other) =>
    hasFailed(other) - hasFailed(one) || secondsOf(other, run) - secondsOf(one, run);
  return spans.toSorted(order).slice(0, MAX_ITEM_ROWS);
}

function detailView(span, run, hasPasses) {
  const pass = hasPasses ? `, pass ${span.pass}` : "";
  const length = span.isUntimed ? "" : `, for ${timeOf(span, run)}`;
  const place = h("p.place", {}, `${span.name}${pass}: from ${duration(span.start)}${length}`);
  return h(
    "div.detail",
    {},
    place,
    messageView({ silence: span.status === "ok" ? "Done" : null, ...span }),
  );
}

/**
 * Describes the wait at a fan-out's join. Its `bottleneck` is the branch that ran alone for
 * longest, if that delay was significant.
 */
function joinWait(stage, run, nodes) {
  const bySource = spansByBranch(run, stage, nodes);
  const spans = [...bySource.values()].flat();
  const [name, delay] = [...timesAlone(bySource, run)].sort(([, a], [, b]) => b - a)[0] ?? [];
  const next = run.stages[run.stages.indexOf(stage) + 1];
  const join = next?.steps?.[0].name ?? (isDone(run) && "the answer");
  const end = Math.max(...spans.map((span) => endOf(span, run)));
  const isBottleneck = join && delay > Math.max(MIN_DELAY, (end - spans[0]?.start) / 20);
  const lastSpans = [...bySource.values()].map((own) => own.at(-1));
  return {
    bottleneck: isBottleneck && { name, delay, join, spans: bySource.get(name) },
    finished: new Set(lastSpans.filter(hasEnded)),
    end,
  };
}

const endOf = (span, run) => span.start + secondsOf(span, run);

/**
 * Returns the seconds for which each branch was the only one running. Time before a branch first
 * overlaps another is ignored, as it is due to a cold start or a queue. The exception is the last
 * branch to start, if it then took longer than all the others had.
 */
function timesAlone(bySource, run) {
  const moments = [...bySource].flatMap(([name, spans]) =>
    spans.flatMap((span) => [span.start, endOf(span, run)].map((at) => [at, name])),
  );
  const [running, alone] = [new Set(), new Map()];
  const [[first], [last]] = [0, -1].map((place) => [...bySource.values()].at(place) ?? []);
  if (first !== last && secondsOf(last, run) > last.start - first.start) {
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

/** Shows the time saved by running in parallel, which is the time for which nodes overlapped. */
function savingView(run) {
  let [saved, reached] = [0, 0];
  for (const span of run.spans.toSorted((one, other) => one.start - other.start)) {
    const end = endOf(span, run);
    saved += Math.max(0, Math.min(end, reached) - span.start);
    reached = Math.max(reached, end);
  }
  if (saved < MIN_SAVING || !isDone(run)) return null;
  const inARow = ` of about ${duration(run.elapsed + saved)} in a row`;
  return h("p.saving", {}, h("b", {}, `${duration(saved)} saved`), inARow);
}
