// The project's runs, newest conversation first, with each follow-up under its first turn.

import { h } from "./dom.js";
import { icon } from "./parts.js";
import { questionOf, statusOf } from "./tasks.js";

const LONGEST_QUESTION = 200;

export function historyView({ tasks = [], totalSize = 0 }, openId) {
  const conversations = [...Map.groupBy(tasks, (task) => task.contextId).values()];
  return [
    h("h2", {}, "Runs"),
    conversations.map((turns) => h("ol", {}, turns.toReversed().map((t) => link(t, openId)))),
    totalSize === 0 && h("p.quiet", {}, "None yet."),
    totalSize > tasks.length && h("p.quiet", {}, `The latest ${tasks.length} of ${totalSize}.`),
  ];
}

function link(task, openId) {
  const question = questionOf(task).slice(0, LONGEST_QUESTION);
  const { timestamp } = task.status;
  return h(
    "li",
    {},
    h(
      "a",
      { href: `#${task.id}`, title: question, "aria-current": task.id === openId },
      icon(statusOf(task)),
      h("span", {}, question),
      h("time", { datetime: timestamp }, when(new Date(timestamp))),
    ),
  );
}

function when(date) {
  const isToday = date.toDateString() === new Date().toDateString();
  const format = isToday ? { timeStyle: "short" } : { month: "short", day: "numeric" };
  return date.toLocaleString([], format);
}
