"""From the measured cases to the findings."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter

import numpy as np

from fanflow.errors import Problem
from fanflow.evals.applying import steps_to
from fanflow.evals.findings import Advice, BranchStats, Findings
from fanflow.evals.flow_under_test import FlowUnderTest
from fanflow.evals.options import (
    Option,
    all_options,
    choose,
    join_names,
    percent,
    points,
    why,
    worth_listing,
)
from fanflow.evals.runner import ABSTAINS, CaseResult, Outcome
from fanflow.evals.score_matrix import Arrangement, ScoreMatrix
from fanflow.evals.scoring import Scorer
from fanflow.evals.statistics import Scores, are_alike, beats, cases_to_tell, interval_of
from fanflow.graph.model import END
from fanflow.usage import Usage, total

SMALLEST_GAP = 0.01  # That is worth telling, whatever the tolerance.
MAX_FAILING = 0.25  # Beyond this share of the cases, a branch's score is that of an outage.


class Analysis:
    def __init__(
        self,
        subject: FlowUnderTest,
        measured: Sequence[CaseResult],
        scorer: Scorer,
        tolerance: float,
    ) -> None:
        self._subject, self._measured = subject, measured
        self._scorer, self._tolerance = scorer, tolerance
        self._is_scored = measured[0].flow.score is not None
        self._scores = np.array([each.flow.score or 0.0 for each in measured])
        compared = subject.fan.branches if subject.fan else ()
        self._panel = ScoreMatrix(measured, {n: subject.model.by_name[n].weight for n in compared})

    def findings(self) -> Findings:
        flow = _standing([each.flow for each in self._measured], is_compared=True)
        names = {name: None for each in self._measured for name in each.branches}
        names = {**names, **dict.fromkeys(self._panel.names)}
        in_order = sorted(names, key=lambda name: self._subject.model.order.get(name, 0))
        found = Findings(
            len(self._measured),
            replace(flow, agreement=self._unanimity()),
            {name: self._branch(name) for name in in_order},
            is_priced=not self._unpriced,
            warnings=list(self._warnings()),
            notes=list(self._notes()),
        )
        return self._with_options(found) if self._has_options else found

    def _branch(self, name: str) -> BranchStats:
        unreached = Outcome(score=0 if self._is_scored else None)
        outcomes = [each.branches.get(name, unreached) for each in self._measured]
        if name not in self._panel.names:
            return _standing(outcomes, is_compared=False)
        standing, ballots = _standing(outcomes, is_compared=True), self._panel.ballots
        shares = [self._agreeing(name, other).mean() for other in ballots if other != name]
        agreement = float(np.mean(shares)) if shares else None
        return replace(standing, worth=self._worth(name), agreement=agreement)

    def _agreeing(self, *names: str) -> np.typing.NDArray[np.bool_]:
        first, *others = (self._panel.ballots[name] for name in names)
        return np.asarray((first != ABSTAINS) & (np.array(others) == first).all(axis=0))

    def _unanimity(self) -> float | None:
        return float(self._agreeing(*self._panel.names).mean()) if self._panel.names[1:] else None

    def _worth(self, name: str) -> float | None:
        if not self._is_scored:
            return None
        if self._built:
            rest = self._built.without(name)
            without = self._panel.played(rest)[0] if rest.members else 0
            return round(float((self._built_scores - without).mean()), 12)
        # A case that failed before its branches would have done so without this one too.
        scores = [e.without.get(name) if name in e.branches else 0 for e in self._measured]
        if None in scores:
            return None
        return round(float((self._scores - np.array(scores)).mean()), 12)

    @cached_property
    def _built(self) -> Arrangement | None:
        if not (self._subject.only_votes and self._subject.vote):
            return None
        arbiter = self._subject.vote.arbiter
        return Arrangement(tuple(name for name in self._panel.names if name != arbiter), arbiter)

    @cached_property
    def _built_scores(self) -> Scores:
        return self._panel.played(self._built)[0] if self._built else self._scores

    @cached_property
    def _unpriced(self) -> list[str]:
        usage = self._panel.usage
        return [name for name in usage if usage[name].calls and usage[name].cost is None]

    @cached_property
    def _why_no_options(self) -> str | None:
        subject = self._subject
        if not subject.fan:
            return f"{subject.why_no_scores}, so there are no options, and no score for each part."
        if subject.fan.join == END:
            return "The branches meet at no merge, so there are no options."
        if len(subject.fan.branches) == 1:
            return "The flow has one branch, so there are no options."
        if not subject.vote and any(each.is_asked_after for each in self._measured):
            return "The answer is written after the merge, so there are no options."
        return None

    @cached_property
    def _is_never_right(self) -> bool:
        return not any(each.any() for each in (self._scores, *self._panel.scores.values()))

    @property
    def _has_options(self) -> bool:
        return self._is_scored and not (self._why_no_options or self._is_never_right)

    def _with_options(self, found: Findings) -> Findings:
        def price(usage: Usage) -> float:
            return usage.calls if self._unpriced else usage.cost or 0

        panel, flow = self._panel, found.flow
        options = all_options(panel, price, {self._built: flow.usage} if self._built else {})
        chosen = choose(options, panel, self._tolerance)
        reason = why(chosen, options, panel, self._tolerance, is_priced=found.is_priced)
        steps = []
        if objection := self._objection_to(chosen, found, price(flow.usage)):
            reason += f" But {objection}."
        elif not chosen.is_built:
            steps = list(steps_to(chosen.arrangement, self._subject, self._scorer))
            if not self._built and beats(self._scores, panel.played(chosen.arrangement)[0]):
                reason += f" But the flow as it is scores {percent(self._scores.mean())}."
        intervals = {o: interval_of(panel.played(o.arrangement)[0]) for o in worth_listing(options)}
        return replace(found, options=intervals, advice=Advice(chosen, reason, steps))

    def _objection_to(self, option: Option, found: Findings, flow_price: float) -> str | None:
        """Why the flow should be left as it is, for now."""
        name = max(self._panel.names, key=lambda name: found.branches[name].failed)
        if (failed := found.branches[name].failed) > MAX_FAILING * found.cases:
            return f"{name} failed on {failed:,} of the cases: mend or remove it, and run again"
        if not self._built and self._scores.mean() >= option.score and flow_price <= option.price:
            return "the flow as it is does as well, for no more"
        return None

    def _warnings(self) -> Iterator[Problem]:
        scores, flow = self._panel.scores, self._scores
        if not self._has_options or self._lists_answers:
            return
        name, best = max(scores.items(), key=lambda item: item[1].mean())
        gap = max(self._tolerance, SMALLEST_GAP)
        both = f"{percent(best.mean())} against the flow's {percent(flow.mean())}"
        if beats(best, flow, among=len(scores)):
            yield _warning("MERGE_HURTS", f"{name} alone does better, by more than chance: {both}")
        elif not (beats(flow, best) or are_alike(flow, best, gap)):
            seen = abs(float(flow.mean() - best.mean()))
            yield _warning(
                "TOO_FEW_CASES",
                f"{len(flow):,} cases are too few to tell the flow from its best branch, {name}: "
                f"about {cases_to_tell(flow, best, gap):,} would show "
                f"a gap of {points(max(seen, gap))}",
            )

    def _notes(self) -> Iterator[str]:
        marked = {node.name for node in self._subject.model.nodes if node.side_effects}
        if left_out := marked.union(*map(attrgetter("left_out"), self._measured)):
            yield f"Not run, as marked with side_effects: {join_names(sorted(left_out))}."
        if not self._is_scored:
            yield "The cases have no expected answers, so there are no scores and no options."
        elif self._why_no_options:
            yield self._why_no_options
        elif self._is_never_right:
            yield "No answer is right, so there are no options. See them with --report."
        elif self._unpriced:
            yield f"Calls stand for cost, as no price is known for {join_names(self._unpriced)}."
        if self._is_scored and any(self._worth(name) is None for name in self._panel.names):
            yield "Worth is left out, as it needs new calls or a second run of more than the merge."
        if self._is_scored and self._lists_answers:
            yield "The flow scores 0 as it lists every answer. Only --score contains finds one."
        if not np.allclose(self._built_scores, self._scores):
            yield "A node after the vote changes its score. Options and worth are those before it."

    @cached_property
    def _lists_answers(self) -> bool:
        if self._scorer.name not in ("match", "exact") or self._scores.any():
            return False
        headings = tuple(f"[{name}" for fan in self._subject.fans for name in fan.branches)
        return any(each.flow.answer.startswith(headings) for each in self._measured)


def _standing(outcomes: Sequence[Outcome], *, is_compared: bool) -> BranchStats:
    errors = Counter(each.error for each in outcomes if each.error is not None)
    commonest = max(errors, key=errors.__getitem__, default=None)
    standing = BranchStats(total(each.usage for each in outcomes), errors.total(), commonest)
    if not is_compared:
        return standing
    p50, p95 = np.percentile([each.seconds for each in outcomes], [50, 95]).round(4).tolist()
    standing = replace(standing, p50_seconds=p50, p95_seconds=p95)
    if outcomes[0].score is None:
        return standing
    scores = np.array([each.score for each in outcomes], float)
    wrong = int((scores < 1).sum()) - standing.failed
    return replace(standing, score=float(scores.mean()), interval=interval_of(scores), wrong=wrong)


def _warning(code: str, message: str) -> Problem:
    return Problem(code, message, severity="warning")
