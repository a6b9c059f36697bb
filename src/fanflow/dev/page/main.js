// Puts the page together: draws the session, and passes on what the user does.

import { h, render } from "./dom.js";
import { graphView } from "./graph.js";
import { historyView } from "./history.js";
import { problemView, sendOnEnter } from "./parts.js";
import { runView } from "./results.js";
import { hasEnded } from "./run.js";
import { Session } from "./session.js";

// In milliseconds.
const POLL_PAUSE = 600;
const CLOCK_TICK = 100;

const SERVER_STATES = {
  loading: ["running", "Loading"],
  ready: ["ok", "Watching for edits"],
  broken: ["failed", "Waiting for a fix"],
  offline: ["cancelled", "flow dev is not running"],
};

const byId = (id) => document.getElementById(id);
const form = byId("ask");
const session = new Session(drawSoon);
let unfolded = null; // The run whose every card is shown.
let frame;

const actions = {
  cancel: () => session.cancel(),
  answer: (text) => text.trim() && session.send(text, { taskId: session.run.task.id }),
  showAll() {
    unfolded = session.run;
    drawSoon();
  },
};

function drawSoon() {
  frame ??= requestAnimationFrame(() => {
    frame = null;
    keepingFocus(draw);
  });
}

function draw() {
  const { flow, run, server } = session;
  const panel = byId("graph");
  document.title = flow.card ? `${flow.card.name} · flow dev` : "flow dev";
  document.body.dataset.server = server;
  form.elements.run.disabled = form.elements.followUp.disabled = server !== "ready";
  form.elements.followUp.hidden = !run || !hasEnded(run);
  render(byId("masthead"), masthead(session));
  render(byId("problems"), problems(session));
  render(panel, flow.graph && graphView(flow.graph, run, panel.parentNode.clientWidth));
  render(byId("run"), run ? runView(run, flow.graph, run === unfolded, actions) : welcome(session));
  render(byId("history"), historyView(session.history, run?.task.id));
}

/** Focus goes to a new question from the flow, and back to the box when its control is gone. */
function keepingFocus(change) {
  const [focused, earlierReply] = [document.activeElement, byId("reply")];
  change();
  const reply = byId("reply");
  if (reply && reply !== earlierReply) reply.focus();
  else if (!focused.isConnected) form.elements.text.focus({ preventScroll: true });
}

function masthead({ flow: { card }, server, reloadedAt }) {
  const [status, words] = SERVER_STATES[server];
  const reloaded = server === "ready" && reloadedAt?.toLocaleTimeString();
  return [
    h("img", { src: "/dev/page/logo.svg", alt: "", width: 24, height: 24 }),
    h("h1", {}, card?.name ?? "flow dev"),
    h("p.description", {}, card?.description),
    h("p.server", { "data-status": status }, reloaded ? `Reloaded at ${reloaded}` : words),
  ];
}

function problems({ flow, server, trouble }) {
  return [
    server === "broken" && h("h2", {}, "The flow cannot be loaded. Save a fix, and it reloads."),
    flow.problems.map(problemView),
    server === "ready" && trouble && problemView({ message: trouble }),
  ];
}

function welcome({ flow, server }) {
  if (server !== "ready") return null;
  const example = (text) => h("button", { onclick: () => ask(text) }, text);
  return h(
    "div.welcome",
    {},
    h("p.quiet", {}, "Ask a question, and watch the flow answer it."),
    flow.card.examples.map(example),
  );
}

/** The question stays in the box, so that Enter runs it again after an edit. */
function ask(text, ids = {}) {
  if (!text.trim()) return;
  form.elements.text.value = text;
  form.elements.text.select();
  session.send(text, ids);
}

form.onsubmit = (event) => {
  event.preventDefault();
  const followsUp = event.submitter === form.elements.followUp;
  ask(form.elements.text.value, followsUp ? { contextId: session.run.task.contextId } : {});
};

form.elements.text.onkeydown = (event) => {
  const { run, followUp } = form.elements;
  sendOnEnter(event, (event.ctrlKey || event.metaKey) && !followUp.hidden ? followUp : run);
};

/** The address names the open run, so that it is still open after the page is refreshed. */
function openLinkedRun() {
  const id = location.hash.slice(1);
  if (id && id !== session.run?.task.id) session.open(id);
}

async function keepPolling() {
  const wasReady = session.server === "ready";
  await session.poll();
  if (!wasReady && session.server === "ready") openLinkedRun();
  setTimeout(keepPolling, POLL_PAUSE);
}

addEventListener("hashchange", openLinkedRun);
addEventListener("resize", drawSoon);
setInterval(() => session.run?.status === "running" && drawSoon(), CLOCK_TICK);
draw();
keepPolling();
