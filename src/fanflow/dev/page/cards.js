// A card for each branch, and for each other node that asks an agent or a model.

import { h } from "./dom.js";
import { icon, textView, timeOf } from "./parts.js";
import { branchesOf, hasFailed, isRunning, spansByBranch } from "./run.js";
import { saidView, sourceTextOf } from "./message.js";

const MAX_CARDS = 12;
const SPEAKERS = new Set(["registry_node", "llm"]);

/** For each of the run's stages, its `cards`, and the `ballots` if it was put to a vote. */
export function groupsOf(run, nodes) {
  const groups = run.stages.map((stage, index) => {
    if (stage.steps) return { cards: speakersIn(stage, run, nodes) };
    const ballots = ballotsOf(stage, [...(run.stages[index + 1]?.steps ?? []), run.answer]);
    const winners = ballots?.find((pile) => pile.hasWon).voters ?? [];
    const cards = branchCards(stage, run, nodes);
    return {
      ballots,
      cards: cards.map((card) => ({ ...card, hasWon: winners.includes(card.name) })),
    };
  });
  const cards = groups.flatMap((group) => group.cards);
  for (const [name, passes] of Map.groupBy(cards, (card) => card.name)) {
    passes.forEach((card, index) => {
      card.key = `${name} ${index}`;
      card.title = passes.length > 1 ? `${name}, pass ${index + 1}` : name;
    });
  }
  return groups;
}

/** A merge that asks a model gets no card where that would only repeat the run's answer. */
function speakersIn({ steps }, run, nodes) {
  const isOwnAnswer = ({ text, draft }) => (text ? text !== run.answer?.text : draft);
  const speaks = (step) =>
    SPEAKERS.has(step.kind ?? nodes.get(step.node)?.kind) ||
    ((step.usage || step.draft) && isOwnAnswer(step));
  const visits = steps.filter((step) => !step.isResumed);
  return visits.map((step) => withItsPauses(step, run)).filter(speaks);
}

/** What a node used before it paused or failed is known only in its total. */
function withItsPauses(step, run) {
  const isOnlyPass = !run.spans.some((span) => span.node === step.node && span.pass > 1);
  const total = isOnlyPass && run.usage?.nodes.find(([node]) => node === step.node)?.[1];
  return { ...step, start: step.start - step.beforePause, usage: step.usage ?? total };
}

/** What a branch said is what its last node did. A pause, too, is told only of the node. */
function branchCards(stage, run, nodes) {
  const spans = spansByBranch(run, stage, nodes);
  return branchesOf(stage).map((branch) => {
    const last = spans.get(branch.name)?.at(-1);
    const pause = isRunning(branch) && last?.status === "paused" && last;
    const standing = pause ? { status: "paused", end: pause.end } : {};
    return { ...last, ...branch, text: last?.text, ...standing };
  });
}

function ballotsOf({ branches }, laterAnswers) {
  const isOurs = (piles) => piles?.every((pile) => pile.voters.every((name) => branches.has(name)));
  return laterAnswers.map((answer) => answer?.ballots).find(isOurs);
}

export function groupView({ cards, ballots }, run, desk) {
  const isLong = cards.length > MAX_CARDS || cards.some((card) => "item" in card);
  const ordered = isLong
    ? cards.toSorted((one, other) => hasFailed(other) - hasFailed(one))
    : cards;
  const shown = desk.showsAll ? ordered : ordered.slice(0, MAX_CARDS);
  const showAll = h("button", { onclick: () => desk.showAll() }, `Show all ${cards.length}`);
  return h(
    "div.stage",
    {},
    shown.map((card) => cardView(card, run, desk)),
    shown.length < cards.length && showAll,
    ballots && ballotsView(ballots),
  );
}

function cardView(card, run, desk) {
  return h(
    "article.panel.card",
    { key: card.key, "data-status": card.status, "data-source": card.name },
    h(
      "header",
      {},
      icon(card.status),
      h("h3.name", {}, card.title),
      card.hasWon && h("span.tag", {}, "won"),
      h("span.time", {}, timeOf(card, run)),
    ),
    inputView(card),
    saidView(card, desk.markdown),
    h("footer", {}, h("p.used", {}, card.usage), h("div", {}, toolsView(card, desk))),
  );
}

export function inputView({ item }) {
  return item !== undefined && h("div.input", {}, h("b", {}, "Input"), textView(item));
}

export function toolsView(said, desk) {
  const open = { onclick: () => desk.read([said.key]), "aria-label": `Open ${said.title}` };
  const canOpen = sourceTextOf(said) || said.files?.length > 0;
  return canOpen && [copyButton(said, desk), h("button.plain", open, "Open")];
}

export function copyButton(said, desk) {
  const copy = { onclick: () => desk.copy(said), "aria-label": `Copy ${said.title}` };
  return sourceTextOf(said) && h("button.plain", copy, desk.copyWordsFor(said));
}

function ballotsView(ballots) {
  const pileView = ({ ballot, voters, hasWon }) =>
    h(
      "li",
      {},
      h("span.time", {}, `${voters.length} ${voters.length === 1 ? "vote" : "votes"}`),
      h("div", {}, textView(ballot, hasWon ? "b.text" : "span.text")),
      hasWon && h("span.tag", {}, "won"),
      h("span.name.quiet", {}, voters.join(", ")),
    );
  return h("ol.panel.ballots", { "aria-label": "Ballots" }, ballots.map(pileView));
}
