// The project's runs, newest conversation first, with each follow-up under its first turn.

import { h } from "./dom.js";
import { icon } from "./parts.js";
import { isRunning } from "./run.js";

/** `filter` says whether it `isOn`, when only the runs that wait are listed, and can `flip`. */
export function historyView(session, filter) {
  const { runs, total, trouble } = session.history;
  const waiting = runs.filter((run) => run.status === "paused");
  const toggle = { onclick: filter.flip, "aria-pressed": String(filter.isOn) };
  const more = { key: "more", onclick: () => session.listMore() };
  return [
    h(
      "header",
      {},
      h("h2", {}, "Runs"),
      (waiting.length > 0 || filter.isOn) && h("button.plain", toggle, `${waiting.length} waiting`),
    ),
    trouble && h("p.quiet", {}, `${runs.length ? "Not up to date" : "Not known"}: ${trouble}.`),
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

/** By when each began, so that nothing moves when a run ends or is answered. */
function conversationsOf(runs) {
  const oldestFirst = runs.toSorted((one, other) => one.created - other.created);
  return [...Map.groupBy(oldestFirst, (run) => run.conversation).values()].reverse();
}

function link(run, session) {
  const began = new Date(run.created);
  const status = session.history.trouble && isRunning(run) ? "lost" : run.status;
  return h(
    "li",
    { key: run.id },
    h(
      "a",
      { href: `#${run.id}`, title: run.title, "aria-current": run.id === session.run?.id },
      icon(status),
      h("span", {}, run.title),
      h("time", { datetime: began.toISOString() }, when(began)),
    ),
  );
}

function when(date) {
  const isToday = date.toDateString() === new Date().toDateString();
  const format = isToday ? { timeStyle: "short" } : { month: "short", day: "numeric" };
  return date.toLocaleString([], format);
}
