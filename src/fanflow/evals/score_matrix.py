"""Works out how any vote or cascade of the compared branches would score, from their ballots.

The cases fall into a few patterns of which branches agree. So the real `Vote` is counted once for
each pattern, and not once for each case of each arrangement.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fanflow.evals.evaluator import ABSTAINS, CaseResult, Outcome
from fanflow.evals.phrases import join_names
from fanflow.evals.statistics import Scores
from fanflow.graph.results import BranchResult
from fanflow.merges.count import VoteCount
from fanflow.merges.vote import Vote
from fanflow.usage import Usage, total

_MAX_INT64_BRANCHES = 19  # With more branches, a pattern's number does not fit in 64 bits.


@dataclass(frozen=True)
class Arrangement:
    """One way to use the branches: a single one, a vote, or a cascade that ends with `arbiter`.

    `branches` are in the order declared, and do not include the arbiter.
    """

    branches: tuple[str, ...]
    arbiter: str | None = None
    standby: str | None = None
    """Where any two of three settle a cascade, the one that is asked only if the others differ."""

    @property
    def kind(self) -> str:
        return "cascade" if self.arbiter else "vote" if self.branches[1:] else "single"

    @property
    def agree(self) -> int | None:
        return 2 if self.standby else None

    @property
    def members(self) -> tuple[str, ...]:
        return (*self.branches, self.arbiter) if self.arbiter else self.branches

    @property
    def description(self) -> str:
        names = join_names(self.branches)
        if self.standby:
            return f"two of {names}, else {self.arbiter}"
        if self.arbiter:
            return f"a cascade of {names}, then {self.arbiter}"
        return f"a vote of {names}" if self.branches[1:] else f"{names} alone"

    def without(self, name: str) -> "Arrangement":
        """Return this arrangement with one of its members left out."""
        rest = tuple(each for each in self.branches if each != name)
        if not rest and self.arbiter:
            return Arrangement((self.arbiter,))
        return Arrangement(rest, None if name == self.arbiter else self.arbiter)


class Simulation(NamedTuple):
    """How an arrangement would have done."""

    scores: Scores
    usage: Usage
    arbiter_share: float | None = None


class ScoreMatrix:
    """Each compared branch's score, ballot and usage on every case, as arrays.

    `weights` has the branches in the order declared. With `all_or_nothing`, a record that has any
    wrong field scores 0. So does a cascade on a case in which it outlasts the join's `timeout`.
    """

    def __init__(
        self,
        results: Sequence[CaseResult],
        weights: dict[str, float],
        *,
        all_or_nothing: bool = False,
        timeout: float | None = None,
    ) -> None:
        self.names, self.weights, self._all_or_nothing = list(weights), weights, all_or_nothing
        self._shared = total(each.shared for each in results)
        outcomes = {
            name: [each.branches.get(name, Outcome()) for each in results] for name in weights
        }
        self.scores = {n: np.array([e.score or 0.0 for e in outcomes[n]]) for n in weights}
        self.ballots = {n: np.array([e.ballot for e in outcomes[n]], np.int16) for n in weights}
        self.usage = {name: total(each.usage for each in outcomes[name]) for name in weights}
        self._usage_rows = {n: np.array([_as_row(e.usage) for e in outcomes[n]]) for n in weights}
        self._seconds = {n: np.array([e.seconds for e in outcomes[n]]) for n in weights}
        self._timeout, self._decide = timeout, cache(_decide)
        records = [each for each in results if each.is_by_field]
        self.can_vote = all(any(e.fields for e in each.branches.values()) for each in records)
        """Whether a vote's score is known. A merged record's is, if it is scored by field."""
        self._fields = _FieldRows(outcomes) if records and self.can_vote else None

    def cost_of(self, name: str) -> float:
        """Return what a branch costs if it answers every case."""
        return self.usage[name].cost or 0

    def as_declared(self, names: Collection[str]) -> tuple[str, ...]:
        return tuple(name for name in self.names if name in names)

    def simulate(self, arrangement: Arrangement) -> Simulation:
        """Return an arrangement's score on each case, and its total usage."""
        standby, arbiter = arrangement.standby, arrangement.arbiter
        at_once = [name for name in arrangement.branches if name != standby]
        usage = total([self._shared, *(self.usage[name] for name in at_once)])
        if arrangement.kind == "single":
            return Simulation(self.scores[arrangement.branches[0]], usage)
        members = self.as_declared(arrangement.members)
        # In a plain cascade, a record is all the others' or else the arbiter's, so it is not split.
        rows = self._fields if self._fields and (standby or not arbiter) else self
        winners, *asked = self._decisions(rows.ballots, members, standby, arbiter)
        # The last row, of zeros, is for the cases in which no branch casts a ballot.
        stacked = np.stack([*(rows.scores[name] for name in members), np.zeros(len(winners))])
        scores = stacked[winners, np.arange(len(winners))]
        if isinstance(rows, _FieldRows):
            scores, asked = rows.by_case(scores), [rows.by_case(each) > 0 for each in asked]
            scores = np.floor(scores) if self._all_or_nothing else scores
        in_turn = {name: each for name, each in zip((standby, arbiter), asked, strict=True) if name}
        usage = total([usage, *(_as_usage(e @ self._usage_rows[n]) for n, e in in_turn.items())])
        if self._timeout and arbiter:
            seconds = np.max([self._seconds[name] for name in at_once], axis=0)
            seconds = seconds + sum(each * self._seconds[name] for name, each in in_turn.items())
            scores = scores * (seconds <= self._timeout)
        return Simulation(scores, usage, float(asked[1].mean()) if arbiter else None)

    def _decisions(
        self,
        ballots: Mapping[str, NDArray[np.int16]],
        members: Sequence[str],
        *standbys: str | None,
    ) -> NDArray[Any]:
        """Return each case's winner, as an index of `members`, and whether it asks each standby."""
        numbers = _patterns_of([ballots[name] for name in members])
        patterns, pattern_of = np.unique(numbers, return_inverse=True)
        weights = tuple(self.weights[name] for name in members)
        indexes = [members.index(name) if name else None for name in standbys]
        decisions = [self._decide(each, weights, *indexes) for each in patterns.tolist()]
        return np.array(decisions).T.take(pattern_of, axis=1)


class _FieldRows:
    """Each branch's ballot and score on every field of every case. Other cases have one row."""

    def __init__(self, outcomes: Mapping[str, Sequence[Outcome]]) -> None:
        by_case = list(zip(*outcomes.values(), strict=True))
        self._sizes = np.array([max(len(e.field_ballots) for e in case) or 1 for case in by_case])
        self.ballots: dict[str, NDArray[np.int16]] = {}
        self.scores: dict[str, Scores] = {}
        for name, column in outcomes.items():
            sized = list(zip(column, self._sizes, strict=True))
            ballots = [
                b for each, size in sized for b in each.field_ballots or [each.ballot] * size
            ]
            scores = [s for each, size in sized for s in _field_scores(each, size)]
            self.ballots[name], self.scores[name] = np.array(ballots, np.int16), np.array(scores)

    def by_case(self, scores: Scores) -> Scores:
        """Return the mean of each case's rows."""
        return np.asarray(np.add.reduceat(scores, self._sizes.cumsum() - self._sizes) / self._sizes)


def _field_scores(outcome: Outcome, size: int) -> list[float]:
    has_rows = outcome.field_ballots and outcome.fields
    return [*map(float, outcome.fields.values())] if has_rows else [outcome.score or 0.0] * size


def _patterns_of(ballots: Sequence[NDArray[np.int16]]) -> NDArray[np.int64]:
    """Encode each case's pattern of agreement as a mixed-radix number, with a digit per branch.

    The first branch has the lowest digit. A digit is 0 if the branch abstains, 1 for a new ballot,
    and 2 + N for the same ballot as the earlier branch N.
    """
    numbers = np.zeros(len(ballots[0]), np.int64 if len(ballots) <= _MAX_INT64_BRANCHES else object)
    for index in reversed(range(len(ballots))):
        digits = np.ones(len(numbers), np.int16)
        for earlier in range(index):
            agrees = ballots[earlier] == ballots[index]
            digits = np.maximum(digits, agrees * np.int16(earlier + 2))
        numbers = numbers * (index + 2) + digits * (ballots[index] != ABSTAINS)
    return numbers


def _decide(
    pattern: int, weights: tuple[float, ...], standby: int | None, arbiter: int | None
) -> tuple[int, bool, bool]:
    """Return a pattern's winner, and whether the standby and the arbiter are each asked.

    With no winner, the index is one past the last.
    """
    results: list[BranchResult] = []
    for index, weight in enumerate(weights):
        pattern, digit = divmod(pattern, index + 2)
        text = results[digit - 2].text if digit > 1 else str(index) * digit
        results.append(_voter(index, text, weight))
    vote = Vote(
        arbiter=None if arbiter is None else str(arbiter), agree=None if standby is None else 2
    )
    waiting = [each for each in (standby, arbiter) if each is not None]

    def so_far() -> list[BranchResult]:
        return [replace(e, status="pending") if e.position in waiting else e for e in results]

    while waiting and not vote.decided(so_far()):
        waiting.pop(0)
    is_won = any(each.text for each in results)
    winner = VoteCount(vote, so_far()).winner().position if is_won else len(results)
    return winner, standby not in waiting, arbiter not in waiting


@cache
def _voter(index: int, text: str, weight: float) -> BranchResult:
    return BranchResult(str(index), text=text, weight=weight, position=index)


def _as_row(usage: Usage) -> tuple[float, ...]:
    unpriced = usage.calls if usage.cost is None else usage.unpriced_calls
    tokens = (usage.input_tokens, usage.output_tokens)
    return usage.calls, *tokens, unpriced, usage.cost is not None, usage.cost or 0


def _as_usage(row: NDArray[np.float64]) -> Usage:
    calls, tokens_in, tokens_out, unpriced, priced = map(round, row[:-1])
    cost = round(float(row[-1]), 12) if priced else None
    return Usage(calls, tokens_in, tokens_out, cost, unpriced_calls=unpriced if priced else 0)
