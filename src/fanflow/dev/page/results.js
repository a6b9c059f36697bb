// What a run has said so far: each branch, any question to the user, and the answer.

import { h } from "./dom.js";
import { WORDS, duration, icon, lengthOf, problemView, saidView, sendOnEnter } from "./parts.js";
import { branchesOf, hasEnded, hasFailed, isRunning, sourceOf } from "./run.js";
import { dataOf, filesOf, questionOf, spentBy, textOf } from "./tasks.js";
import { timelineView } from "./timeline.js";

const MOST_CARDS = 12;
const SPEAKERS = new Set(["registry_node", "llm"]); // Kinds with answers of their own.

/** `actions` has `cancel()`, `answer(text)` and `showAll()`. */
export function runView(run, graph, showsAll, actions) {
  const nodes = new Map(graph?.nodes.map((node) => [node.name, node]));
  return h(
    "div.run",
    { key: run.task.id, "data-status": run.status },
    heading(run, actions),
    h("div.dialogue", {}, exchanges(run.task), run.status === "paused" && pause(run.task, actions)),
    run.stages.map((stage) => stageView(cardsOf(stage, run, nodes), run, showsAll, actions)),
    h("div.ending", {}, reasonView(run) || answerView(run), timelineView(run, nodes)),
    usageView(run),
  );
}

function heading(run, { cancel }) {
  const question = questionOf(run.task);
  return h(
    "header",
    {},
    h("h2", { title: question }, question),
    h("p.status", { role: "status" }, icon(run.status), WORDS[run.status]),
    h("span.time", {}, duration(run.elapsed)),
    !hasEnded(run) && h("button", { onclick: cancel }, "Cancel"),
  );
}

/** The flow's earlier questions, each with the answer that it got. */
function exchanges({ history: [, ...messages] }) {
  const answered = messages.slice(0, messages.length - (messages.length % 2));
  return answered.map((message) =>
    h(
      "p.text.exchange",
      {},
      h("b", {}, message.role === "ROLE_USER" ? "You " : "Flow "),
      textOf(message),
    ),
  );
}

function pause({ status: { message } }, { answer }) {
  const onsubmit = (event) => {
    event.preventDefault();
    answer(event.target.elements.text.value);
  };
  return h(
    "form.pause",
    { key: message.messageId, onsubmit },
    h("label.text", { for: "reply" }, textOf(message)),
    h(
      "div.composer",
      {},
      h("textarea", { id: "reply", name: "text", rows: 1, onkeydown: sendOnEnter }),
      h("button.primary", {}, "Answer"),
    ),
  );
}

function cardsOf(stage, run, nodes) {
  const speaks = (step) => SPEAKERS.has(nodes.get(step.node)?.kind) && !step.isResumed;
  if (stage.steps) return stage.steps.filter(speaks);
  // A pause is told of the node, and not of its branch.
  const paused = run.visits.filter((span) => span.status === "paused");
  const pauses = new Map(paused.map((span) => [sourceOf(span, nodes), span]));
  return branchesOf(stage).map((branch) => {
    const span = isRunning(branch) && pauses.get(branch.name);
    return span ? { ...branch, status: "paused", end: span.end } : branch;
  });
}

function stageView(cards, run, showsAll, { showAll }) {
  const shown = showsAll ? cards : mostTelling(cards);
  return h(
    "div.stage",
    {},
    shown.map((card) => cardView(card, run)),
    shown.length < cards.length && h("button", { onclick: showAll }, `Show all ${cards.length}`),
  );
}

/** The first few, but with room made for those that failed. */
function mostTelling(cards) {
  const chosen = new Set([...new Set([...cards.filter(hasFailed), ...cards])].slice(0, MOST_CARDS));
  return cards.filter((card) => chosen.has(card));
}

function cardView(card, run) {
  return h(
    "article.panel.card",
    { "data-status": card.status, "data-source": card.name },
    h(
      "header",
      {},
      icon(card.status),
      h("h3.name", { title: card.name }, card.name),
      h("span.time", {}, duration(lengthOf(card, run))),
    ),
    saidView(card),
  );
}

function answerView({ task }) {
  const [answer] = task.artifacts ?? [];
  if (!answer) return null;
  const data = dataOf(answer);
  const files = filesOf(answer).map((file) => file.filename || file.url || "a file");
  return h(
    "section.panel.answer",
    { "aria-label": "Answer" },
    h("header", {}, h("h3", {}, "Answer")),
    saidView({ status: "ok", text: textOf(answer) }),
    files.map((name) => h("p.place", {}, name)),
    data !== undefined &&
      h("details.data", {}, h("summary", {}, "Data"), h("pre", {}, JSON.stringify(data, null, 2))),
  );
}

/** It comes with each change of state, so that of a run under way would be behind. */
function usageView(run) {
  const spent = run.status !== "running" && spentBy(run.task);
  if (!spent) return null;
  const nodes = Object.entries(spent.nodes).sort(([one], [other]) => one.localeCompare(other));
  return h(
    "details.panel.usage",
    {},
    h("summary", {}, h("b", {}, "Used: "), spent.run),
    h("dl", {}, nodes.map(([node, words]) => [h("dt.name", {}, node), h("dd", {}, words)])),
  );
}

function reasonView(run) {
  const problem = hasEnded(run) && dataOf(run.task.status.message);
  return problem && problemView(problem);
}
