"""Turns the results of the cases into the findings: statistics, options, advice and warnings."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter

import numpy as np

from fanflow.errors import Problem
from fanflow.evals.comparisons import as_text
from fanflow.evals.evaluator import ABSTAINS, CaseResult, Outcome
from fanflow.evals.findings import Advice, BranchStats, Findings
from fanflow.evals.flow_under_test import FlowUnderTest
from fanflow.evals.recommendation import (
    Option,
    all_options,
    choose,
    explain_choice,
    join_names,
    percent,
    points,
    worth_listing,
)
from fanflow.evals.recommended_edits import steps_to
from fanflow.evals.score_matrix import Arrangement, ScoreMatrix
from fanflow.evals.scoring import Scorer
from fanflow.evals.statistics import Scores, are_equivalent, beats, cases_needed, interval_of
from fanflow.graph.model import END, GraphModel
from fanflow.usage import Usage, total

MIN_GAP = 0.01  # A smaller gap in score is not worth detecting, whatever the tolerance.
MOSTLY_WRONG = 0.8
MAX_QUOTE_LENGTH = 100
MAX_FAILED_SHARE = 0.25  # If a branch fails more often, its score shows only an outage.


class Analysis:
    """The analysis of one evaluation. `tolerance` is the score that may be traded for less cost."""

    def __init__(
        self, model: GraphModel, results: Sequence[CaseResult], scorer: Scorer, tolerance: float
    ) -> None:
        vote = next((each.vote for each in results if each.vote), None)
        self._flow, self._results = FlowUnderTest(model, vote), results
        self._scorer, self._tolerance = scorer, tolerance
        self._is_scored = results[0].flow.score is not None
        self._scores = np.array([each.flow.score or 0.0 for each in results])
        compared = self._flow.fan.branches if self._flow.fan else ()
        self._matrix = ScoreMatrix(results, {n: model.by_name[n].weight for n in compared})

    def findings(self) -> Findings:
        """Return the findings, with options and advice if the flow allows them."""
        flow = _stats_of([each.flow for each in self._results], is_compared=True)
        names = {name: None for each in self._results for name in each.branches}
        names = {**names, **dict.fromkeys(self._matrix.names)}
        in_order = sorted(names, key=lambda name: self._flow.model.order.get(name, 0))
        findings = Findings(
            len(self._results),
            replace(flow, agreement=self._unanimity()),
            {name: self._branch(name) for name in in_order},
            is_priced=not self._unpriced,
            warnings=[*self._scoring_warnings(), *self._warnings()],
            notes=list(self._notes()),
        )
        return self._with_options(findings) if self._has_options else findings

    def _branch(self, name: str) -> BranchStats:
        unreached = Outcome(score=0 if self._is_scored else None)
        outcomes = [each.branches.get(name, unreached) for each in self._results]
        if name not in self._matrix.names:
            return _stats_of(outcomes, is_compared=False)
        stats, ballots = _stats_of(outcomes, is_compared=True), self._matrix.ballots
        shares = [self._agreeing(name, other).mean() for other in ballots if other != name]
        agreement = float(np.mean(shares)) if shares else None
        return replace(stats, worth=self._worth(name), agreement=agreement)

    def _agreeing(self, *names: str) -> np.typing.NDArray[np.bool_]:
        first, *others = (self._matrix.ballots[name] for name in names)
        return np.asarray((first != ABSTAINS) & (np.array(others) == first).all(axis=0))

    def _unanimity(self) -> float | None:
        return float(self._agreeing(*self._matrix.names).mean()) if self._matrix.names[1:] else None

    def _worth(self, name: str) -> float | None:
        """Return the flow's score less its score without a branch, or None if that is unknown."""
        if not self._is_scored:
            return None
        if self._current:
            rest = self._current.without(name)
            without = self._matrix.simulate(rest)[0] if rest.members else 0
            return round(float((self._current_scores - without).mean()), 12)
        # A case that failed before its branches would have done so without this one too.
        scores = [e.score_without.get(name) if name in e.branches else 0 for e in self._results]
        if None in scores:
            return None
        return round(float((self._scores - np.array(scores)).mean()), 12)

    @cached_property
    def _current(self) -> Arrangement | None:
        """The flow's own arrangement, if it is a plain vote or cascade."""
        if not (self._flow.is_plain_vote and self._flow.vote):
            return None
        if not ((arbiter := self._flow.vote.arbiter) or self._matrix.can_vote):
            return None
        return Arrangement(tuple(name for name in self._matrix.names if name != arbiter), arbiter)

    @cached_property
    def _current_scores(self) -> Scores:
        return self._matrix.simulate(self._current)[0] if self._current else self._scores

    @cached_property
    def _unpriced(self) -> list[str]:
        usage = self._matrix.usage
        return [name for name in usage if usage[name].calls and usage[name].cost is None]

    @cached_property
    def _why_no_options(self) -> str | None:
        flow = self._flow
        if not flow.fan:
            return (
                f"{flow.why_not_comparable}, so there are no options, and no score for each part."
            )
        if flow.fan.join == END:
            return "The branches meet at no merge, so there are no options."
        if len(flow.fan.branches) == 1:
            return "The flow has one branch, so there are no options."
        if not flow.vote and any(each.calls_after_merge for each in self._results):
            return "The answer is written after the merge, so there are no options."
        return None

    @cached_property
    def _is_never_right(self) -> bool:
        return not any(each.any() for each in (self._scores, *self._matrix.scores.values()))

    @property
    def _has_options(self) -> bool:
        return self._is_scored and not (self._why_no_options or self._is_never_right)

    def _with_options(self, findings: Findings) -> Findings:
        def price(usage: Usage) -> float:
            return usage.calls if self._unpriced else usage.cost or 0

        matrix, flow = self._matrix, findings.flow
        options = all_options(matrix, price, {self._current: flow.usage} if self._current else {})
        chosen = choose(options, matrix, self._tolerance)
        reason = explain_choice(
            chosen, options, matrix, self._tolerance, is_priced=findings.is_priced
        )
        steps = []
        if objection := self._reason_not_to_apply(chosen, findings, price(flow.usage)):
            reason += f" But {objection}."
        elif not chosen.is_current:
            steps = list(steps_to(chosen.arrangement, self._flow, self._scorer))
            if not self._current and beats(self._scores, matrix.simulate(chosen.arrangement)[0]):
                reason += f" But the flow as it is scores {percent(self._scores.mean())}."
        intervals = {
            o: interval_of(matrix.simulate(o.arrangement)[0]) for o in worth_listing(options)
        }
        return replace(findings, options=intervals, advice=Advice(chosen, reason, steps))

    def _reason_not_to_apply(
        self, option: Option, findings: Findings, flow_price: float
    ) -> str | None:
        """Return a reason not to apply the option yet, or None."""
        name = max(self._matrix.names, key=lambda name: findings.branches[name].failed)
        if (failed := findings.branches[name].failed) > MAX_FAILED_SHARE * findings.cases:
            return f"{name} failed on {failed:,} of the cases: fix or remove it, and run again"
        if not self._current and self._scores.mean() >= option.score and flow_price <= option.price:
            return "the flow as it is does as well, and costs no more"
        return None

    def _scoring_warnings(self) -> Iterator[Problem]:
        """Yield a warning if so few answers are right that the score may be the wrong one."""
        answered = [each for each in self._results if each.flow.error is None]
        wrong = [each for each in answered if each.flow.score == 0]
        if not wrong or len(wrong) < MOSTLY_WRONG * len(answered):
            return
        answer, case = wrong[0].flow.answer, wrong[0].case
        message = f"{len(wrong):,} of {len(answered):,} answers are wrong. In the case {case.id}, "
        message += f"the answer is {_quoted(answer)}, and {_quoted(case.expected)} is expected"
        hint = "if that should be right, choose another --score: "
        hint += "match, contains, judge:PROVIDER:MODEL, or a function of your own"
        if self._lists_answers:
            hint = "the flow lists every answer, and only --score contains finds one in that"
        yield Problem("MOSTLY_WRONG", message, hint, severity="warning")

    def _warnings(self) -> Iterator[Problem]:
        scores, flow = self._matrix.scores, self._scores
        if not self._has_options or self._lists_answers:
            return
        name, best = max(scores.items(), key=lambda item: item[1].mean())
        gap = max(self._tolerance, MIN_GAP)
        both = f"{percent(best.mean())} against the flow's {percent(flow.mean())}"
        if beats(best, flow, among=len(scores)):
            yield _warning("MERGE_HURTS", f"{name} alone does better, by more than chance: {both}")
        elif not (beats(flow, best) or are_equivalent(flow, best, gap)):
            seen = abs(float(flow.mean() - best.mean()))
            yield _warning(
                "TOO_FEW_CASES",
                f"{len(flow):,} cases are too few to tell the flow from its best branch, {name}: "
                f"about {cases_needed(flow, best, gap):,} would show "
                f"a gap of {points(max(seen, gap))}",
            )

    def _notes(self) -> Iterator[str]:
        marked = {node.name for node in self._flow.model.nodes if node.side_effects}
        if skipped := marked.union(*map(attrgetter("skipped_nodes"), self._results)):
            yield f"Not run, as marked with side_effects: {join_names(sorted(skipped))}."
        if not self._is_scored:
            yield "The cases have no expected answers, so there are no scores and no options."
        elif self._why_no_options:
            yield self._why_no_options
        elif self._is_never_right:
            yield "No answer is right, so there are no options. See them with --report."
        elif self._unpriced:
            names = join_names(self._unpriced)
            yield f"Options are compared by their calls, as no price is known for {names}."
        if self._is_scored and any(self._worth(name) is None for name in self._matrix.names):
            yield "Worth is left out, as finding it would repeat calls, or nodes besides the merge."
        if self._has_options and not self._matrix.can_vote:
            yield "Votes are left out, as a merged record can be scored only by its fields."
        if not np.allclose(self._current_scores, self._scores):
            yield "A node after the vote changes its score. Options and worth are those before it."

    @cached_property
    def _lists_answers(self) -> bool:
        """Whether the flow scores 0 only because its answer lists those of all its branches."""
        if self._scorer.name not in ("match", "exact") or self._scores.any():
            return False
        headings = tuple(f"[{name}" for fan in self._flow.fans for name in fan.branches)
        return any(each.flow.answer.startswith(headings) for each in self._results)


def _stats_of(outcomes: Sequence[Outcome], *, is_compared: bool) -> BranchStats:
    errors = Counter(each.error for each in outcomes if each.error is not None)
    commonest = max(errors, key=errors.__getitem__, default=None)
    stats = BranchStats(total(each.usage for each in outcomes), errors.total(), commonest)
    if not is_compared:
        return stats
    p50, p95 = np.percentile([each.seconds for each in outcomes], [50, 95]).round(4).tolist()
    stats = replace(stats, p50_seconds=p50, p95_seconds=p95)
    if outcomes[0].score is None:
        return stats
    scores = np.array([each.score for each in outcomes], float)
    wrong = int((scores < 1).sum()) - stats.failed
    stats = replace(stats, score=float(scores.mean()), interval=interval_of(scores), wrong=wrong)
    return replace(stats, fields=_field_scores(outcomes))


def _field_scores(outcomes: Sequence[Outcome]) -> dict[str, float] | None:
    """Return how often each field is right, among the answers that are scored on it."""
    grades: defaultdict[str, list[bool]] = defaultdict(list)
    for each in outcomes:
        for path, is_right in each.fields.items():
            grades[".".join(path)].append(is_right)
    return {name: sum(each) / len(each) for name, each in grades.items()} or None


def _quoted(value: object) -> str:
    text = as_text(value)
    return repr(text if len(text) <= MAX_QUOTE_LENGTH else f"{text[:MAX_QUOTE_LENGTH]}…")


def _warning(code: str, message: str) -> Problem:
    return Problem(code, message, severity="warning")
