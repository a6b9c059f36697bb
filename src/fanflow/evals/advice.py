"""Decides whether the cases support any advice, and which options it may choose among."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fanflow.evals.evaluator import CaseResult
from fanflow.evals.flow_under_test import FlowUnderTest
from fanflow.evals.options import Option, arrangements_before, arrangements_by_score, options_of
from fanflow.evals.phrases import join_names
from fanflow.evals.recommendation import Advice, by_agreement, by_score
from fanflow.evals.score_matrix import Arrangement, ScoreMatrix
from fanflow.evals.statistics import upper_bound
from fanflow.usage import dollars, total

MAX_FAILED_SHARE = 0.25  # If a branch fails more often, its score shows only an outage.


@dataclass(frozen=True, kw_only=True)
class Goal:
    """What a recommendation must reach."""

    tolerance: float = 0.01
    """The score that may be traded for less cost."""
    reference: str | None = None
    """The branch whose answers count as right, if the cases have none."""
    max_difference: float = 0.05


@dataclass(frozen=True)
class Adviser:
    """The options and the advice for some scored cases. `left_out` are those with no score."""

    flow: FlowUnderTest
    results: Sequence[CaseResult]
    left_out: Sequence[CaseResult]
    matrix: ScoreMatrix
    goal: Goal

    @cached_property
    def current(self) -> Option:
        """The flow as it is. A case that it puts to a person is not counted against it."""
        fan, vote, arrangement = self.flow.fan, self.flow.vote, None
        if fan and vote and self.flow.is_plain_vote and (vote.arbiter or self.matrix.can_vote):
            others = tuple(name for name in fan.branches if name != vote.arbiter)
            arrangement = Arrangement(others, vote.arbiter, fan.standbys[0] if vote.agree else None)
        outcomes = [each.flow for each in self.results]
        scores = np.array([1.0 if each.question else each.score or 0.0 for each in outcomes])
        score = float(scores[~self._asked].mean()) if not self._asked.all() else 0.0
        usage, size = total(each.usage for each in outcomes), len(self.matrix.names)
        return Option(arrangement, scores, score, usage, size, is_current=True)

    @cached_property
    def options(self) -> list[Option]:
        """The options that are tried, cheapest first."""
        tried = arrangements_by_score(self.matrix)
        if reference := self.goal.reference:
            tried = iter([*arrangements_before(self.matrix, reference), Arrangement((reference,))])
        # A vote that may ask a person or fail would not give the answers that were worked out.
        is_open = self.flow.vote and self.flow.vote.otherwise
        allowed = (each for each in tried if not (is_open and each.kind == "vote"))
        return options_of(self.matrix, allowed, self.current)

    @cached_property
    def is_changed_after_merge(self) -> bool:
        """Whether a node after the merge changes the score of any case."""
        if self.current.arrangement:
            at_merge = self.matrix.simulate(self.current.arrangement).scores
            return not (np.isclose(at_merge, self.current.scores) | self._asked).all()
        return any(each.is_changed_after_merge for each in self.results)

    @cached_property
    def unpriced(self) -> list[str]:
        """The branches, or else the merge, whose cost is unknown on most of their cases."""

        def is_unpriced(name: str) -> bool:
            outcomes = (each.branches.get(name) for each in self.results)
            usages = [each.usage for each in outcomes if each and each.error is None]
            return 2 * sum(each.has_unknown_cost for each in usages) > len(usages)

        if branches := list(filter(is_unpriced, self.matrix.names)):
            return branches
        at_merge = sum(each.merge_usage.has_unknown_cost for each in self.results)
        return [self.flow.fan.join] if self.flow.fan and 2 * at_merge > len(self.results) else []

    def advise(self) -> Advice | str:
        """Return the advice, or the reason why there is none."""
        everything = [*self.results, *self.left_out]
        if any(each.missed for each in everything):
            return "some replies are not recorded. Run it without --offline"
        for name in self.matrix.names:
            failed = sum(name in e.branches and bool(e.branches[name].error) for e in everything)
            if failed > MAX_FAILED_SHARE * len(everything):
                return f"{name} failed on {failed:,} of the cases. Fix or remove it, and run again"
        if self.unpriced:
            return (
                f"the cost of {join_names(self.unpriced)} is not known. Give a model's Agent "
                "price=(IN, OUT), in dollars a million tokens, or (0, 0) if you host it. For an "
                f"agent or a tool, add --price {self.unpriced[0]}=DOLLARS for one call"
            )
        advice = self._keep_if_abstaining() or self._best()
        if self.is_changed_after_merge and not advice.option.is_current:
            return (
                "a node after the merge changes the score, and the options leave that node out. "
                "Have it keep a vote's `output_data`, or take it out while you measure"
            )
        if advice.option.cost > self.current.cost:
            now, then = dollars(self.current.cost), dollars(advice.option.cost)
            dearer = f"It costs more than the flow does now: {then} against {now}."
            return replace(advice, why=f"{advice.why} {dearer}")
        return advice

    @cached_property
    def _asked(self) -> np.typing.NDArray[np.bool_]:
        return np.array([each.flow.question is not None for each in self.results])

    def _best(self) -> Advice:
        if not (name := self.goal.reference):
            return by_score(self.options, self.goal.tolerance)
        [reference] = (o for o in self.options if o.arrangement == Arrangement((name,)))
        return by_agreement(self.options, reference, self.goal.max_difference)

    def _keep_if_abstaining(self) -> Advice | None:
        """Keep a flow that asks a person or refuses to answer, unless the advice is right there.

        A reference cannot show that, as it is taken to be right everywhere.
        """
        withheld = self._asked | np.array([each.flow.is_refused for each in self.results])
        if not (count := int(withheld.sum())):
            return None
        verb = "asks about" if self._asked.any() else "refuses"
        why = f"Another option would guess on the {count:,} case{'s' * (count > 1)} that it {verb}."
        if self.goal.reference:
            differences, answered = int((self.current.scores < 1).sum()), int((~self._asked).sum())
            return Advice(self.current, why, upper_bound(differences, answered, among=1))
        other, not_wrong = self._best().option, np.maximum(self.current.scores, withheld).mean()
        is_safe = (other.scores[withheld] == 1).all() and other.score >= not_wrong
        return None if is_safe and not other.is_current else Advice(self.current, why)
