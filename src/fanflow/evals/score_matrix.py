"""The compared branches on every case, as arrays, and how any arrangement of them would do.

The cases fall into a few patterns of who agrees with whom. So `Vote` itself is asked once for each
pattern, and not once for each case of each arrangement.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from fanflow.evals.runner import ABSTAINS, CaseResult, Outcome
from fanflow.evals.statistics import Scores
from fanflow.graph.results import BranchResult
from fanflow.merges.vote import Vote, first_winner
from fanflow.usage import Usage, total

_MOST_IN_64_BITS = 19  # Branches, in a pattern's number.


@dataclass(frozen=True)
class Arrangement:
    """`branches` are in the order declared, and do not include the `arbiter`."""

    branches: tuple[str, ...]
    arbiter: str | None = None

    @property
    def kind(self) -> str:
        return "cascade" if self.arbiter else "vote" if self.branches[1:] else "single"

    @property
    def members(self) -> tuple[str, ...]:
        return (*self.branches, self.arbiter) if self.arbiter else self.branches

    def without(self, name: str) -> "Arrangement":
        rest = tuple(each for each in self.branches if each != name)
        if not rest and self.arbiter:
            return Arrangement((self.arbiter,))
        return Arrangement(rest, None if name == self.arbiter else self.arbiter)


class ScoreMatrix:
    """`weights` has the branches in the order declared."""

    def __init__(self, measured: Sequence[CaseResult], weights: dict[str, float]) -> None:
        self.names, self.weights = list(weights), weights
        self._shared = total(each.shared for each in measured)
        outcomes = {
            name: [each.branches.get(name, Outcome()) for each in measured] for name in weights
        }
        self.scores = {n: np.array([e.score or 0.0 for e in outcomes[n]]) for n in weights}
        self.ballots = {n: np.array([e.ballot for e in outcomes[n]], np.int16) for n in weights}
        self.usage = {name: total(each.usage for each in outcomes[name]) for name in weights}
        self._spending = {n: np.array([_as_row(e.usage) for e in outcomes[n]]) for n in weights}
        self._decided = cache(_decided)

    def played(self, arrangement: Arrangement) -> tuple[Scores, Usage]:
        """Its score on each case, and what it would spend on them all."""
        members = [name for name in self.names if name in arrangement.members]
        usage = total([self._shared, *(self.usage[name] for name in arrangement.branches)])
        if arrangement.kind == "single":
            return self.scores[members[0]], usage
        winners, is_asked = self._verdicts(members, arrangement.arbiter)
        # A last row of zeros, for the cases that nobody wins.
        scores = np.stack([*(self.scores[name] for name in members), np.zeros(len(winners))])
        if arrangement.arbiter:
            usage += _as_usage(is_asked @ self._spending[arrangement.arbiter])
        return scores[winners, np.arange(len(winners))], usage

    def _verdicts(self, members: list[str], arbiter: str | None) -> NDArray[np.int64]:
        """For each case, its winner's place among the members, and whether it needs the arbiter."""
        numbers = _patterns_of([self.ballots[name] for name in members])
        patterns, pattern_of = np.unique(numbers, return_inverse=True)
        weights = tuple(self.weights[name] for name in members)
        place = members.index(arbiter) if arbiter else None
        verdicts = [self._decided(each, weights, place) for each in patterns.tolist()]
        return np.array(verdicts).T.take(pattern_of, axis=1)


def _patterns_of(ballots: Sequence[NDArray[np.int16]]) -> NDArray[np.int64]:
    """A number for each case, with a digit for each branch, the first being the lowest.

    That is 0 to abstain, 1 for a new ballot, and 2 + N for the ballot of the earlier branch N.
    """
    numbers = np.zeros(len(ballots[0]), np.int64 if len(ballots) <= _MOST_IN_64_BITS else object)
    for place in reversed(range(len(ballots))):
        digits = np.ones(len(numbers), np.int16)
        for earlier in range(place):
            agrees = ballots[earlier] == ballots[place]
            digits = np.maximum(digits, agrees * np.int16(earlier + 2))
        numbers = numbers * (place + 2) + digits * (ballots[place] != ABSTAINS)
    return numbers


def _decided(pattern: int, weights: tuple[float, ...], arbiter: int | None) -> tuple[int, bool]:
    results: list[BranchResult] = []
    for place, weight in enumerate(weights):
        pattern, digit = divmod(pattern, place + 2)
        text = results[digit - 2].text if digit > 1 else str(place) * digit
        results.append(_voter(place, text, weight))
    vote, is_asked = Vote(), False
    if arbiter is not None:
        vote = Vote(arbiter=str(arbiter))
        unasked = [replace(e, status="pending") if e.position == arbiter else e for e in results]
        is_asked = not vote.decided(unasked)
        results = results if is_asked else unasked
    is_won = any(each.text for each in results)
    return first_winner(vote, results).position if is_won else len(results), is_asked


@cache
def _voter(place: int, text: str, weight: float) -> BranchResult:
    return BranchResult(str(place), text=text, weight=weight, position=place)


def _as_row(usage: Usage) -> tuple[float, ...]:
    unpriced = usage.calls if usage.cost is None else usage.unpriced_calls
    tokens = (usage.input_tokens, usage.output_tokens)
    return usage.calls, *tokens, unpriced, usage.cost is not None, usage.cost or 0


def _as_usage(row: NDArray[np.float64]) -> Usage:
    calls, taken, given, unpriced, priced = map(round, row[:-1])
    cost = round(float(row[-1]), 12) if priced else None
    return Usage(calls, taken, given, cost, unpriced_calls=unpriced if priced else 0)
