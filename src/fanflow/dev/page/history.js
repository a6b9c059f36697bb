// The list of runs: newest conversation first, with each follow-up under its first turn.

import { h } from "./dom.js";
import { icon } from "./widgets.js";
import { isRunning } from "./run.js";

/** Returns the view of the list. While `filter.isOn`, only paused runs are listed. */
export function historyView(session, filter) {
  const { runs, total, staleReason } = session.history;
  const waiting = runs.filter((run) => run.status === "paused");
  const filterButton = { onclick: filter.toggle, "aria-pressed": String(filter.isOn) };
  const more = { key: "more", onclick: () => session.listMore() };
  return [
    h(
      "header",
      {},
      h("h2", {}, "Runs"),
      (waiting.length > 0 || filter.isOn) &&
        h("button.plain", filterButton, `${waiting.length} waiting`),
    ),
    staleReason &&
      h("p.quiet", {}, `${runs.length ? "Not up to date" : "Not known"}: ${staleReason}.`),
    conversationsOf(filter.isOn ? waiting : runs).map((turns) =>
      h(
        "ol",
        { key: turns[0].conversation },
        turns.map((run) => link(run, session)),
      ),
    ),
    total === 0 && h("p.quiet", {}, "None yet."),
    total > runs.length && !filter.isOn && h("button", more, `Show older (${total - runs.length})`),
  ];
}

/**
 * Groups runs by conversation, in order of creation, so that none moves when it ends or resumes.
 */
function conversationsOf(runs) {
  const oldestFirst = runs.toSorted((one, other) => one.created - other.created);
  return [...Map.groupBy(oldestFirst, (run) => run.conversation).values()].reverse();
}

function link(run, session) {
  const created = new Date(run.created);
  const status = session.history.staleReason && isRunning(run) ? "lost" : run.status;
  return h(
    "li",
    { key: run.id },
    h(
      "a",
      { href: `#${run.id}`, title: run.title, "aria-current": run.id === session.run?.id },
      icon(status),
      h("span", {}, run.title),
      h("time", { datetime: created.toISOString() }, formatDate(created)),
    ),
  );
}

function formatDate(date) {
  const isToday = date.toDateString() === new Date().toDateString();
  const format = isToday ? { timeStyle: "short" } : { month: "short", day: "numeric" };
  return date.toLocaleString([], format);
}
