// Shows a run's results so far: each branch, any question to the user, and the answer.

import { actionsView, groupView } from "./cards.js";
import { h } from "./dom.js";
import { filesView, foldedData, messageView } from "./message.js";
import { STATUS_LABELS, duration, icon, langOf, onEnter, problemView, textView } from "./widgets.js";
import { hasEnded, isRunning } from "./run.js";
import { timelineView } from "./timeline.js";

/** Returns the view of the open run. `groups` are its cards; `nodes` are the graph's, by name. */
export function runView(session, groups, nodes, viewState) {
  const { run } = session;
  const warning = (message) => problemView({ severity: "warning", message });
  return h(
    "div.run",
    { key: run.id, "data-status": run.status },
    heading(session),
    requestView(run.request),
    h(
      "div.dialogue",
      {},
      run.exchanges.map((exchange) => exchangeView(exchange, session)),
    ),
    run.warnings.map(warning),
    run.problem && problemView(reasonOf(run)),
    groups.map((group) => groupView(group, run, viewState)),
    h("div.ending", {}, answerView(run, viewState), timelineView(run, nodes)),
    usageView(run),
  );
}

/**
 * Returns the run's answer in the shape of a card. Streamed text counts as the answer only if the
 * run then completes. While there is none, the card `isHidden`.
 */
export function answerOf(run) {
  const message = run.answer ?? (run.streamed && { draft: run.streamed });
  const title = run.answer || !hasEnded(run) ? "Answer" : "Unfinished answer";
  const status = run.answer ? "ok" : run.status;
  return { ...message, key: "answer", title, status, isHidden: !message };
}

function heading(session) {
  const { run } = session;
  const question = run.request.text || run.title;
  const text = run.caveats ? `Done: ${run.caveats}` : STATUS_LABELS[run.status];
  const canCancel = run.status === "running" || run.status === "paused";
  return h(
    "header",
    {},
    h("h2.text", { id: "question", tabindex: 0, lang: langOf(question) }, question),
    h(
      "div.standing",
      {},
      h("p.status", { role: "status" }, icon(run.status), text),
      h("span.time", {}, !run.isUntimed && run.spans.length > 0 && duration(run.elapsed)),
      canCancel && h("button", { onclick: () => session.cancel() }, "Cancel"),
    ),
  );
}

function requestView(request) {
  const files = filesView(request.files, "Files sent");
  return h("div.request", {}, files, foldedData(request, "Data sent"));
}

function exchangeView(exchange, session) {
  const { id, question, answer, isOutdated } = exchange;
  if (!answer && session.run.status === "paused") return pauseView(exchange, session);
  const line = (who, text) => h("p.text", { lang: langOf(text) }, h("b", {}, who), text);
  return h(
    "div.exchange",
    { key: id },
    line("Flow ", question),
    answer ? line("You ", answer.text || answer.data) : h("p", {}, "Not answered."),
    answer && filesView(answer.files),
    isOutdated && h("p.outdated", {}, "An edit changed this question, so the answer was not used."),
  );
}

function pauseView(exchange, session) {
  const onsubmit = (event) => {
    event.preventDefault();
    const { value } = event.target.elements.text;
    if (value.trim()) session.answer(exchange, value);
  };
  const onkeydown = onEnter((event) => event.target.form.requestSubmit());
  const draftKey = `answer to ${exchange.id}`;
  const oninput = (event) => sessionStorage.setItem(draftKey, event.target.value);
  const box = { id: "reply", name: "text", rows: 1, onkeydown, oninput };
  const { notice, flow } = session;
  return h(
    "form.pause",
    { key: exchange.id, onsubmit },
    h("label.text", { for: "reply", lang: langOf(exchange.question) }, exchange.question),
    h(
      "div.composer",
      {},
      h("textarea", box, sessionStorage.getItem(draftKey)),
      h("button.primary", { "aria-disabled": String(!session.canSend) }, "Answer"),
    ),
    flow.state === "broken" && !notice && textView("You can answer once the flow loads."),
  );
}

function reasonOf({ status, problem }) {
  return status === "cancelled"
    ? { message: `Cancelled, as ${problem.message}.`, severity: "warning" }
    : problem;
}

function answerView(run, viewState) {
  const answer = answerOf(run);
  if (answer.isHidden && !run.artifacts.length) return null;
  return h(
    "section.panel.answer",
    { "aria-label": "Answer" },
    !answer.isHidden && [
      h("header", {}, h("h3", {}, answer.title), actionsView(answer, viewState)),
      messageView(answer, viewState.markdown),
    ],
    run.artifacts.length > 0 && h("h3.artifacts", {}, "Artifacts"),
    filesView(run.artifacts, "Artifacts"),
  );
}

function usageView(run) {
  if (!run.usage) return null;
  const byNode = run.usage.nodes.map(([node, text]) => [h("dt.name", {}, node), h("dd", {}, text)]);
  return h(
    "details.panel.usage",
    {},
    h("summary", {}, h("b", {}, isRunning(run) ? "Used so far: " : "Used: "), run.usage.run),
    h("dl", {}, byNode),
  );
}
