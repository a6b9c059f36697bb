"""Turns the results of the cases into the findings: statistics, options, advice and warnings."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter

import numpy as np

from fanflow.errors import Problem
from fanflow.evals.advice import Adviser, Goal
from fanflow.evals.comparisons import COMPARISONS, as_text
from fanflow.evals.evaluator import ABSTAINS, CaseResult, Outcome
from fanflow.evals.findings import BranchStats, Findings
from fanflow.evals.flow_under_test import FlowUnderTest
from fanflow.evals.options import worth_listing
from fanflow.evals.phrases import join_names, percent, points
from fanflow.evals.score_matrix import ScoreMatrix
from fanflow.evals.scoring import Scorer
from fanflow.evals.statistics import are_equivalent, beats, cases_needed, interval_of
from fanflow.graph.model import END, GraphModel
from fanflow.usage import total

MIN_GAP = 0.01  # A smaller gap in score is not worth detecting, whatever the tolerance.
MOSTLY_WRONG = 0.8
MAX_QUOTE_LENGTH = 100


class Analysis:
    """The analysis of one evaluation. `unfinished` is the number of cases that were not run."""

    def __init__(
        self,
        model: GraphModel,
        results: Sequence[CaseResult],
        scorer: Scorer,
        goal: Goal,
        *,
        unfinished: int = 0,
    ) -> None:
        vote = next((each.vote for each in results if each.vote), None)
        self._flow, self._scorer, self._goal = FlowUnderTest(model, vote), scorer, goal
        scored = [each for each in results if each.flow.score is not None]
        self._is_scored, self._results = bool(scored), scored or results
        self._unfinished, fan = unfinished, self._flow.fan
        self._left_out = [each for each in results if scored and each.flow.score is None]
        self._matrix = ScoreMatrix(
            self._results,
            {name: model.by_name[name].weight for name in (fan.branches if fan else ())},
            all_or_nothing=bool(goal.reference),
            timeout=fan.policy.timeout if fan else None,
        )
        self._adviser = Adviser(self._flow, self._results, self._left_out, self._matrix, goal)
        self._current = self._adviser.current

    def findings(self) -> Findings:
        """Return the findings, with options and advice if the flow and the cases allow them."""
        flow = _stats_of([each.flow for each in self._results], is_compared=True)
        names = {name: None for each in self._results for name in each.branches}
        names = {**names, **dict.fromkeys(self._matrix.names)}
        in_order = sorted(names, key=lambda name: self._flow.model.order.get(name, 0))
        findings = Findings(
            len(self._results),
            replace(flow, agreement=self._unanimity()),
            {name: self._branch(name) for name in in_order},
            reference=self._goal.reference,
            unfinished=self._unfinished,
            is_priced=not self._adviser.unpriced,
            warnings=[*self._scoring_warnings(), *self._warnings()],
            notes=list(self._notes()),
        )
        if self._why_no_options:
            return replace(findings, why_no_advice=self._why_no_options)
        advice = self._adviser.advise()
        if self._unfinished:
            advice = f"{self._unfinished:,} of the cases were not run"
        options = self._adviser.options
        listed = {*worth_listing(options), *(() if isinstance(advice, str) else [advice.option])}
        intervals = {
            o: flow.interval if o.is_current else interval_of(o.scores)
            for o in options
            if o in listed
        }
        if isinstance(advice, str):
            return replace(findings, options=intervals, why_no_advice=advice)
        return replace(findings, options=intervals, advice=advice)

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
        if arrangement := self._current.arrangement:
            rest, simulate = arrangement.without(name), self._matrix.simulate
            without = simulate(rest).scores if rest.members else 0
            return round(float((simulate(arrangement).scores - without).mean()), 12)
        # A case that failed before its branches would have done so without this one too.
        scores = [e.score_without.get(name) if name in e.branches else 0 for e in self._results]
        if None in scores:
            return None
        return round(float((self._current.scores - np.array(scores)).mean()), 12)

    @cached_property
    def _why_no_options(self) -> str | None:
        flow, reference = self._flow, self._goal.reference
        if not self._is_scored and reference:
            return f"the reference, {reference}, answered none of the inputs"
        if not self._is_scored:
            return (
                "the cases have no expected answers. Name a branch that you trust with --reference"
            )
        if not flow.fan:
            return f"{flow.why_not_comparable}, so there is no score for each part"
        if flow.fan.join == END:
            return "the branches meet at no merge"
        if len(flow.fan.branches) == 1:
            return "the flow has one branch"
        if not flow.vote and any(each.calls_after_merge for each in self._results):
            return "the answer is written after the merge"
        if not any(each.any() for each in (self._current.scores, *self._matrix.scores.values())):
            return "no answer is right. See them with --report"
        return None

    def _scoring_warnings(self) -> Iterator[Problem]:
        """Yield a warning if so few answers are right that the score may be the wrong one."""
        if self._goal.reference:
            yield from self._agreement_warnings(self._goal.reference)
            return
        answered = [each for each in self._results if each.flow.has_answer]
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

    def _agreement_warnings(self, reference: str) -> Iterator[Problem]:
        """Yield a warning if no branch answers like the reference, as happens with free text."""
        others = {name: each for name, each in self._matrix.scores.items() if name != reference}
        if not (others and self._is_scored and self._scorer.name in COMPARISONS):
            return
        if (best := max(each.mean() for each in others.values())) <= 1 - MOSTLY_WRONG:
            share = f"{percent(best)} of the inputs"
            message = f"the closest branch answers as {reference} does on {share}"
            hint = "if the answers are free text, add --score judge:PROVIDER:MODEL"
            yield Problem("MOSTLY_WRONG", message, hint, severity="warning")

    def _warnings(self) -> Iterator[Problem]:
        scores, flow = self._matrix.scores, self._current.scores
        has_asked = any(each.flow.question is not None for each in self._results)
        if self._why_no_options or self._lists_answers or self._goal.reference or has_asked:
            return
        name, best = max(scores.items(), key=lambda item: item[1].mean())
        gap = max(self._goal.tolerance, MIN_GAP)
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
        if self._left_out:
            count = f"{len(self._left_out):,} input{'s' * (len(self._left_out) > 1)}"
            yield f"Left out: {count} on which {self._goal.reference} failed."
        if self._is_scored and any(self._worth(name) is None for name in self._matrix.names):
            yield "Worth is left out, as finding it would repeat calls, or nodes besides the merge."
        if self._why_no_options:
            return
        if not self._matrix.can_vote:
            yield "Votes are left out, as a merged record can be scored only by its fields."
        if self._adviser.is_changed_after_merge:
            yield "A node after the merge changes its score. Options and worth are those before it."

    @cached_property
    def _lists_answers(self) -> bool:
        """Whether the flow scores 0 only because its answer lists those of all its branches."""
        if self._scorer.name not in ("match", "exact") or self._current.score:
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
    answered = [each for each in outcomes if each.question is None]
    stats = replace(stats, asked=len(outcomes) - len(answered))
    if not answered or answered[0].score is None:
        return stats
    scores = np.array([each.score for each in answered], float)
    wrong = int((scores < 1).sum()) - stats.failed
    stats = replace(stats, score=float(scores.mean()), interval=interval_of(scores), wrong=wrong)
    return replace(stats, fields=_field_scores(answered))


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
