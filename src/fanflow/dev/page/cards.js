// The cards of a run: one for each branch, and for each other node that calls an agent or a model.

import { h } from "./dom.js";
import { messageView, sourceTextOf } from "./message.js";
import { icon, textView, timeOf } from "./widgets.js";
import { branchesOf, hasFailed, isRunning, spansByBranch } from "./run.js";
import { roleTags, voteView, winTag } from "./vote.js";

const MAX_CARDS = 12;
const CALLER_KINDS = new Set(["registry_node", "llm"]);

/**
 * Returns a group for each stage of the run: its `cards`, and its `vote` if it had one. A card that
 * `isHidden` is not drawn, but stays readable for someone who opened it while it was.
 */
export function groupsOf(run, nodes) {
  const groups = run.stages.map((stage, index) => {
    if (stage.steps) return { cards: stepCards(stage, run, nodes) };
    const vote = voteOf(stage, [...(run.stages[index + 1]?.steps ?? []), run.answer]);
    return { vote, cards: withRoles(branchCards(stage, run, nodes), vote) };
  });
  const cards = groups.flatMap((group) => group.cards);
  for (const [name, passes] of Map.groupBy(cards, (card) => card.name)) {
    // Otherwise a node's earlier pass would stand for one that is running or was cut short.
    const hasCard = passes.some((card) => !card.isHidden);
    passes.forEach((card, index) => {
      card.key = `${name} ${index}`;
      card.title = passes.length > 1 ? `${name}, pass ${index + 1}` : name;
      card.isHidden &&= !hasCard || card.status === "ok";
    });
  }
  return groups;
}

/** Marks the arbiter among a fan-out's cards, and those whose ballot won. */
function withRoles(cards, vote) {
  const winners = vote?.ballots.find((each) => each.hasWon)?.voters ?? [];
  // A join that does not wait for its vote names no arbiter, but a lone ruling gives it away.
  const ruler = vote?.reason === "arbiter" && winners.length === 1 && winners[0];
  const arbiter = cards.find((card) => card.arbiter)?.arbiter ?? ruler;
  return cards.map((card) => ({
    ...card,
    isArbiter: card.name === arbiter,
    wonBy: winners.includes(card.name) && vote.reason,
  }));
}

/**
 * Returns the cards of nodes that ran outside a fan-out. Only those that call out or fail are
 * drawn, and not a merge that would repeat the run's answer.
 */
function stepCards({ steps }, run, nodes) {
  const isOwnAnswer = ({ text, data, draft }) =>
    text ? text !== run.answer?.text : draft || (data && data !== run.answer?.data);
  const isDrawn = (step) =>
    CALLER_KINDS.has(step.kind ?? nodes.get(step.node)?.kind) ||
    hasFailed(step) ||
    ((step.usage || step.draft) && isOwnAnswer(step));
  return steps
    .filter((step) => !step.isResumed)
    .map((step) => includingPauses(step, run))
    .map((step) => ({ ...step, isHidden: !isDrawn(step) }));
}

/**
 * Adds a step's time and usage from before any pause. What a node used before it paused or failed
 * is known only from the node's total.
 */
function includingPauses(step, run) {
  const isOnlyPass = !run.spans.some((span) => span.node === step.node && span.pass > 1);
  const total = isOnlyPass && run.usage?.nodes.find(([node]) => node === step.node)?.[1];
  return { ...step, start: step.start - step.beforePause, usage: step.usage ?? total };
}

/**
 * Returns a card for each branch. Its text comes from the branch's last node, and so does a pause,
 * which is reported only for nodes.
 */
function branchCards(stage, run, nodes) {
  const spans = spansByBranch(run, stage, nodes);
  return branchesOf(stage).map((branch) => {
    const last = spans.get(branch.name)?.at(-1);
    const pause = isRunning(branch) && last?.status === "paused" && last;
    const pausedState = pause ? { status: "paused", end: pause.end } : {};
    const { status, hint } = branch;
    const skip = status === "skipped" && hint && { hint: null, silence: `Not asked, as ${hint}.` };
    return { ...last, ...branch, text: last?.text, ...pausedState, ...skip };
  });
}

function voteOf({ branches }, laterAnswers) {
  const isForThisStage = (vote) =>
    vote?.ballots.every((tally) => tally.voters.every((name) => branches.has(name)));
  return laterAnswers.map((answer) => answer?.vote).find(isForThisStage);
}

export function groupView(group, run, viewState) {
  const cards = group.cards.filter((card) => !card.isHidden);
  const isLong = cards.length > MAX_CARDS || cards.some((card) => "item" in card);
  const ordered = isLong
    ? cards.toSorted((one, other) => hasFailed(other) - hasFailed(one))
    : cards;
  const shown = viewState.showsAll ? ordered : ordered.slice(0, MAX_CARDS);
  const showAll = h("button", { onclick: () => viewState.showAll() }, `Show all ${cards.length}`);
  return h(
    "div.stage",
    {},
    shown.map((card) => cardView(card, run, viewState)),
    shown.length < cards.length && showAll,
    group.vote && voteView(group.vote, cards),
  );
}

function cardView(card, run, viewState) {
  return h(
    "article.panel.card",
    { key: card.key, "data-status": card.status, "data-source": card.name },
    h(
      "header",
      {},
      icon(card.status),
      h("h3.name", {}, card.title),
      card.wonBy && winTag(card.wonBy, card.wonBy === "tie" ? "tie" : "won"),
      h("span.time", {}, timeOf(card, run)),
    ),
    inputView(card),
    messageView(card, viewState.markdown),
    card.usage && h("p.used", {}, card.usage),
    h("footer", {}, roleTags(card), h("div", {}, actionsView(card, viewState))),
  );
}

export function inputView({ item }) {
  return item !== undefined && h("div.input", {}, h("b", {}, "Input"), textView(item));
}

export function actionsView(message, viewState) {
  const open = {
    onclick: () => viewState.openInReader([message.key]),
    "aria-label": `Open ${message.title}`,
  };
  const canOpen = sourceTextOf(message) || message.files?.length > 0;
  return canOpen && [copyButton(message, viewState), h("button.plain", open, "Open")];
}

export function copyButton(message, viewState) {
  const copy = { onclick: () => viewState.copy(message), "aria-label": `Copy ${message.title}` };
  return sourceTextOf(message) && h("button.plain", copy, viewState.copyLabelFor(message));
}
