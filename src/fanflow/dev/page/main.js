// Puts the page together: draws the session, and passes on what the user does.

import { groupsOf } from "./cards.js";
import { Composer } from "./composer.js";
import { Desk } from "./view_state.js";
import { byId, h, render } from "./dom.js";
import { keepingFocus } from "./focus.js";
import { graphView } from "./graph.js";
import { historyView } from "./history.js";
import { problemView } from "./parts.js";
import { readerView } from "./reader.js";
import { answerOf, runView } from "./results.js";
import { Session } from "./session.js";

const SERVER_STATES = {
  loading: ["running", "Loading the flow…"],
  ready: ["ok", "Watching for edits"],
  broken: ["failed", "Waiting for a fix"],
  offline: ["cancelled", "flow dev is not running"],
};
const HELD = "It goes once the flow has loaded.";
const STALLED =
  "The flow's process is not answering, so this page is behind. " +
  "If an async node blocks, as with time.sleep, make it a plain def or have it await.";

const session = new Session(drawSoon);
const composer = new Composer(session);
const waitingFilter = {
  isOn: false,
  flip() {
    waitingFilter.isOn = !waitingFilter.isOn;
    drawSoon();
  },
};
let desk = new Desk(null, drawSoon);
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
  else render(byId("run"), welcome(flow));
  drawNotice(session);
}

function drawRun(run) {
  if (desk.runId !== run.id) desk = new Desk(run.id, drawSoon);
  const nodes = new Map(session.flow.graph?.nodes.map((node) => [node.name, node]));
  const [groups, reader] = [groupsOf(run, nodes), byId("reader")];
  render(byId("run"), runView(session, groups, nodes, desk));
  if (!desk.reading.length) return reader.close();
  const answers = [...groups.flatMap((group) => group.cards), answerOf(run)].filter(Boolean);
  render(reader, readerView(answers, run, desk));
  if (!reader.open) reader.showModal();
}

function drawNotice({ notice, isSending, isStalled, flow }) {
  const isHeld = isSending && flow.state === "loading";
  const words = notice?.words ?? (isHeld ? HELD : isStalled && STALLED);
  const choice = ([label, onclick]) => h("button", { onclick }, label);
  const choices = Object.entries(notice?.choices ?? {}).map(choice);
  render(byId("notice"), words && h("p.text", {}, words), choices);
  if (notice && notice !== shownNotice) byId("notice").scrollIntoView({ block: "nearest" });
  shownNotice = notice;
}

function masthead({ flow: { card, state }, reloadedAt }) {
  const [status, words] = SERVER_STATES[state];
  const reloaded = state === "ready" && reloadedAt?.toLocaleTimeString();
  return [
    h("img", { src: "/dev/page/logo.svg", alt: "", width: 24, height: 24 }),
    h("h1", {}, card?.name ?? "flow dev"),
    h("p.description", {}, card?.description),
    h("p.server", { "data-status": status }, reloaded ? `Reloaded at ${reloaded}` : words),
  ];
}

function problems(flow) {
  return [
    flow.state === "broken" &&
      h("h2", {}, "The flow cannot be loaded. Save a fix, and it reloads."),
    flow.problems.map(problemView),
  ];
}

function welcome(flow) {
  const example = (text) => h("button", { onclick: () => composer.ask(text) }, text);
  const invitation = h("p.quiet", {}, "Ask a question, and watch the flow answer it.");
  return (
    flow.state === "ready" && h("div.welcome", {}, invitation, flow.card.examples.map(example))
  );
}

/** The address names the open run, so that it is still open after the page is refreshed. */
async function openLinkedRun() {
  const id = location.hash.slice(1);
  if (!id) return;
  session.tell(null);
  await session.open(id);
  drawNow();
  byId("question")?.scrollIntoView({ block: "nearest" });
}

byId("reader").onclose = () => desk.read([]);
addEventListener("hashchange", openLinkedRun);
addEventListener("resize", drawSoon);
draw();
openLinkedRun();
