// The list of runs: newest conversation first, with each follow-up under its first turn.

import { byId, h } from "./dom.js";
import { focusOpenedRun } from "./focus.js";
import { icon } from "./widgets.js";
import { isRunning } from "./run.js";

/** Returns the view of the list. While `filter.isOn`, only paused runs are listed. */
export function historyView(session, filter) {
  const { runs, total, staleReason } = session.history;
  const isKnown = total !== undefined && session.flow.state !== "blocked";
  const waiting = runs.filter((run) => run.status === "paused");
  const filterButton = { onclick: filter.toggle, "aria-pressed": String(filter.isOn) };
  const more = { key: "more", onclick: () => session.listMore() };
  const conversations = conversationsOf(filter.isOn ? waiting : runs);
  // The list is one stop for Tab, and the arrow keys move within it.
  const listed = conversations.flat();
  const tabStop = listed.find((run) => run.id === session.run?.id) ?? listed[0];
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
    conversations.map((turns) =>
      h(
        "ol",
        { key: turns[0].conversation, onkeydown: moveFocus },
        turns.map((run) => link(run, session, run === tabStop)),
      ),
    ),
    !runs.length && !staleReason && h("p.quiet", {}, isKnown ? "None yet." : "Not known yet."),
    total > runs.length && !filter.isOn && h("button", more, `Show older (${total - runs.length})`),
    h("p.keys", { key: "keys" }, keyHint("↑ ↓", "Move"), keyHint("/", "Go to the box")),
  ];
}

const keyHint = (keys, effect) => [h("kbd", {}, keys), effect];

function moveFocus(event) {
  const links = [...byId("history").querySelectorAll("a")];
  const index = links.indexOf(event.target);
  const next = { ArrowUp: index - 1, ArrowDown: index + 1, Home: 0, End: links.length - 1 };
  if (!(event.key in next) || event.altKey) return;
  event.preventDefault();
  links[next[event.key]]?.focus();
}

/**
 * Groups runs by conversation, in order of creation, so that none moves when it ends or resumes.
 */
function conversationsOf(runs) {
  const oldestFirst = runs.toSorted((one, other) => one.created - other.created);
  return [...Map.groupBy(oldestFirst, (run) => run.conversation).values()].reverse();
}

function link(run, session, isTabStop) {
  const isOpen = run.id === session.run?.id;
  const created = new Date(run.created);
  const status = session.history.staleReason && isRunning(run) ? "lost" : run.status;
  return h(
    "li",
    { key: run.id },
    h(
      "a",
      {
        href: `#${run.id}`,
        title: run.title,
        tabindex: isTabStop ? 0 : -1,
        "aria-current": isOpen,
        onclick: isOpen ? () => setTimeout(focusOpenedRun) : null, // The address does not change.
      },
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
