// The page's entry point: draws the session, and connects the user's actions to it.

import { groupsOf } from "./cards.js";
import { Composer } from "./composer.js";
import { byId, h, render } from "./dom.js";
import { focusOpenedRun, keepingFocus } from "./focus.js";
import { graphView } from "./graph.js";
import { historyView } from "./history.js";
import { problemView } from "./widgets.js";
import { readerView } from "./reader.js";
import { answerOf, runView } from "./results.js";
import { Session } from "./session.js";
import { ViewState } from "./view_state.js";

const SERVER_STATES = {
  loading: ["running", "Loading the flow…"],
  ready: ["ok", "Watching for edits"],
  blocked: ["warning", "Blocked by a node"],
  broken: ["failed", "Waiting for a fix"],
  offline: ["cancelled", "flow dev is not running"],
};
const QUEUED_NOTICES = {
  loading: "Your message will be sent once the flow has loaded.",
  blocked: "Your message will be sent once the process is free, or you stop it or save a fix.",
};

const session = new Session(drawSoon);
const composer = new Composer(session);
const waitingFilter = {
  isOn: false,
  toggle() {
    waitingFilter.isOn = !waitingFilter.isOn;
    drawSoon();
  },
};
let viewState = new ViewState(null, drawSoon);
let frame;
let shownNotice;

function drawSoon() {
  frame ??= requestAnimationFrame(drawNow);
}

function drawNow() {
  frame = null;
  keepingFocus(draw, composer);
}

function draw() {
  const { flow, run } = session;
  const panel = byId("graph");
  document.title = flow.card ? `${flow.card.name} · flow dev` : "flow dev";
  document.body.dataset.server = flow.state;
  composer.draw();
  render(byId("masthead"), masthead(session));
  render(byId("problems"), problems(flow));
  render(panel, flow.graph && graphView(flow.graph, run, panel.clientWidth || innerWidth));
  render(byId("history"), historyView(session, waitingFilter));
  if (run) drawRun(run);
  else drawWelcome(flow);
  drawNotice(session);
}

function drawRun(run) {
  if (viewState.runId !== run.id) viewState = new ViewState(run.id, drawSoon);
  const nodes = new Map(session.flow.graph?.nodes.map((node) => [node.name, node]));
  const [groups, reader] = [groupsOf(run, nodes), byId("reader")];
  render(byId("run"), runView(session, groups, nodes, viewState));
  if (!viewState.openKeys.length) return reader.close();
  const cards = [...groups.flatMap((group) => group.cards), answerOf(run)];
  render(reader, readerView(cards, run, viewState));
  if (!reader.open) reader.showModal();
}

function drawWelcome(flow) {
  render(byId("run"), welcome(flow));
  byId("reader").close();
}

function drawNotice({ notice, isSending, flow }) {
  const text = notice?.text ?? (isSending && QUEUED_NOTICES[flow.state]);
  const choice = ([label, onclick]) => h("button", { onclick }, label);
  const choices = Object.entries(notice?.choices ?? {}).map(choice);
  render(byId("notice"), text && h("p.text", {}, text), choices);
  if (notice && notice !== shownNotice) byId("notice").scrollIntoView({ block: "nearest" });
  shownNotice = notice;
}

function masthead({ flow: { card, state }, reloadedAt }) {
  const [status, text] = SERVER_STATES[state];
  const reloaded = state === "ready" && reloadedAt?.toLocaleTimeString();
  return [
    h("img", { src: "/dev/page/logo.svg", alt: "", width: 24, height: 24 }),
    h("h1", {}, card?.name ?? "flow dev"),
    h("p.description", {}, card?.description),
    h("p.server", { "data-status": status }, reloaded ? `Reloaded at ${reloaded}` : text),
  ];
}

function problems(flow) {
  const stopButton = h("button", { onclick: () => session.stopBlocked() }, "Stop the blocked runs");
  return [
    flow.state === "broken" &&
      h("h2", {}, "The flow cannot be loaded. Save a fix, and it reloads."),
    flow.problems.map((problem) => problemView(problem)),
    flow.blocked.map((problem) => problemView(problem, stopButton)),
  ];
}

function welcome(flow) {
  const example = (text) => h("button", { onclick: () => composer.ask(text) }, text);
  const invitation = h("p.quiet", {}, "Ask a question, and watch the flow answer it.");
  return (
    flow.state === "ready" && h("div.welcome", {}, invitation, flow.card.examples.map(example))
  );
}

/** Opens the run whose id is in the page's address, or none if that has no id. */
async function openLinkedRun() {
  const { activeElement } = document;
  session.setNotice(null);
  await session.open(location.hash.slice(1) || null);
  drawNow();
  byId("question")?.scrollIntoView({ block: "nearest" });
  if (activeElement === document.activeElement) focusOpenedRun();
}

byId("reader").onclose = () => viewState.openInReader([]);
addEventListener("hashchange", openLinkedRun);
addEventListener("resize", drawSoon);
draw();
if (location.hash) openLinkedRun();
