// Shows why an answer won a vote: one sentence, and then the ballots or a record's fields.

import { h } from "./dom.js";
import { STATUS_LABELS, textView } from "./widgets.js";

const WIN_LABELS = {
  arbiter: "ruling",
  weight: "won by weight",
  agreement: "first to agree",
  plurality: "ahead",
  tie: "earliest in a tie",
  person: "chosen by a person",
};

/** Returns the view of a vote. `cards` are those of the branches that could take part. */
export function voteView(vote, cards) {
  const voters = new Set(vote.ballots.flatMap((each) => each.voters));
  const [present, absent] = [true, false].map((hasVoted) =>
    cards.filter((card) => voters.has(card.name) === hasVoted),
  );
  const rows = [...(vote.fields ? [] : ballotRows(vote, present)), ...absenceRows(absent)];
  return h(
    "section.panel.vote",
    { "data-status": vote.reason === "tie" ? "warning" : "ok" },
    h("div.why", {}, h("h3", {}, "Why it won"), textView(vote.why)),
    vote.fields && fieldsView(vote.fields, present),
    rows.length > 0 && h("ol.ballots", { "aria-label": "Ballots" }, rows),
  );
}

/** Returns the tag for the ballot that won, or for a branch that cast it. */
export function winTag(reason, label = WIN_LABELS[reason] ?? "won") {
  return h("span.tag.won", { "data-status": reason === "tie" ? "warning" : "ok" }, label);
}

/** Returns the tags that say how a branch's ballot counts, if that is not as one vote. */
export function roleTags({ isArbiter, weight = 1 }) {
  return [
    isArbiter && h("span.tag.arbiter", {}, "arbiter"),
    weight !== 1 && h("span.tag", {}, `weight ${weight}`),
  ];
}

const voterView = (card) => h("span.voter", {}, h("span.name", {}, card.name), roleTags(card));

function ballotRows({ ballots, reason }, cards) {
  const isWeighted = cards.some(({ weight = 1 }) => weight !== 1);
  return ballots.map(({ ballot, voters, hasWon }) => {
    const own = cards.filter((card) => voters.includes(card.name));
    const count = hasWon && reason === "arbiter" ? "" : countOf(own, isWeighted);
    return h(
      "li",
      { "data-won": hasWon },
      h("div.ballot", {}, textView(ballot)),
      h("div.outcome", {}, count && h("span.time", {}, count), hasWon && winTag(reason)),
      h("div.voters", {}, own.map(voterView)),
    );
  });
}

function countOf(voters, isWeighted) {
  if (!isWeighted) return `${voters.length} ${voters.length === 1 ? "vote" : "votes"}`;
  const weight = voters.reduce((sum, { weight = 1 }) => sum + weight, 0);
  return `total weight ${Number(weight.toPrecision(12))}`;
}

/** Returns a table with a row for each field that is in doubt, and a column for each branch. */
function fieldsView(fields, cards) {
  const cell = (field, card) => {
    const cast = field.ballots.find((each) => each.voters.includes(card.name));
    return h("td", { "data-won": cast?.hasWon }, cast && textView(cast.ballot));
  };
  const row = (field) =>
    h(
      "tr",
      {},
      h(
        "th",
        { scope: "row" },
        h("span.name", {}, field.name),
        field.isDisputed && h("span.tag.disputed", {}, "disputed"),
      ),
      h("td.chosen", {}, textView(field.answer)),
      cards.map((card) => cell(field, card)),
    );
  const columns = ["Field", "Answer", ...cards.map(voterView)];
  const head = columns.map((content) => h("th", { scope: "col" }, content));
  const table = h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, fields.map(row)));
  const frame = { role: "region", "aria-label": "Fields", tabindex: 0 };
  return fields.length > 0 && h("div.fields", frame, table);
}

/** Returns a row for each reason for which some branches cast no ballot. */
function absenceRows(cards) {
  const reasonOf = ({ status, silence }) =>
    silence ?? (status === "ok" ? "No ballot in its answer." : `${STATUS_LABELS[status]}.`);
  return [...Map.groupBy(cards, reasonOf)].map(([reason, own]) =>
    h("li", {}, h("p.absence", {}, reason), h("div.voters", {}, own.map(voterView))),
  );
}
