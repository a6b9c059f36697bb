"""The options for using a flow's branches: one alone, a vote, a cascade, or the flow as it is.

Each option that is tried is one more chance to be lucky, so only the likely ones are.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations

from fanflow.evals.score_matrix import Arrangement, ScoreMatrix
from fanflow.evals.statistics import Scores
from fanflow.usage import Usage

BEST_TO_COMBINE, CHEAPEST_TO_COMBINE = 8, 4


@dataclass(frozen=True, eq=False)
class Option:
    """A way to use the branches, with its score on each case and its total usage."""

    arrangement: Arrangement | None
    """None for the flow as it is, if that is not a plain vote or cascade."""
    scores: Scores
    score: float
    usage: Usage
    size: int
    """The number of its branches."""
    is_current: bool = False
    arbiter_share: float | None = None
    """The share of the cases on which its arbiter is asked."""

    @property
    def kind(self) -> str:
        return self.arrangement.kind if self.arrangement else "keep"

    @property
    def cost(self) -> float:
        return self.usage.cost or 0

    @property
    def description(self) -> str:
        return self.arrangement.description if self.arrangement else "the flow as it is"


def options_of(
    matrix: ScoreMatrix, arrangements: Iterable[Arrangement], flow: Option
) -> list[Option]:
    """Return the flow and the other arrangements as options, cheapest first."""
    options = [flow]
    for each in dict.fromkeys(arrangements):
        if each != flow.arrangement:
            scores, usage, share = matrix.simulate(each)
            size = len(each.members)
            options.append(Option(each, scores, float(scores.mean()), usage, size, False, share))
    return sorted(options, key=lambda o: (o.cost, o.usage.calls * (not o.cost), -o.score, o.size))


def worth_listing(options: Sequence[Option]) -> list[Option]:
    """Return the flow, each single branch, and each other option that beats all cheaper ones."""
    to_beat = accumulate((each.score for each in options), max, initial=-math.inf)
    return [
        each
        for each, best in zip(options, to_beat, strict=False)
        if each.size == 1 or each.is_current or each.score > best
    ]


def arrangements_by_score(matrix: ScoreMatrix) -> Iterator[Arrangement]:
    """Yield the arrangements to try on cases that have expected answers."""
    yield from (Arrangement((name,)) for name in matrix.names)
    # Of branches that score alike, the dearer is likelier to be the stronger.
    best = sorted(
        matrix.names, key=lambda name: (-matrix.scores[name].mean(), -matrix.cost_of(name))
    )
    cheapest = sorted(best[BEST_TO_COMBINE:], key=matrix.cost_of)[:CHEAPEST_TO_COMBINE]
    pool = matrix.as_declared([*best[:BEST_TO_COMBINE], *cheapest])
    if matrix.can_vote:
        yield from map(Arrangement, combinations(pool, 3))
        for size in range(5, len(pool) + 1, 2):
            yield Arrangement(matrix.as_declared(best[:size]))
    yield from _cascades(matrix, [name for name in pool if name != best[0]], best[0])


def arrangements_before(matrix: ScoreMatrix, reference: str) -> Iterator[Arrangement]:
    """Yield the arrangements to try against a reference: those that could cost less than it.

    They are picked by cost alone. Picking by agreement would make the bound's correction too small.
    """
    others = sorted((name for name in matrix.names if name != reference), key=matrix.cost_of)
    pool = matrix.as_declared(others[: BEST_TO_COMBINE + CHEAPEST_TO_COMBINE])
    for each in (*(Arrangement((name,)) for name in pool), *_cascades(matrix, pool, reference)):
        always_asked = (name for name in each.branches if name != each.standby)
        if sum(map(matrix.cost_of, always_asked)) < matrix.cost_of(reference):
            yield each


def _cascades(matrix: ScoreMatrix, pool: Sequence[str], arbiter: str) -> Iterator[Arrangement]:
    for size in (1, 2, 3):
        yield from (Arrangement(each, arbiter) for each in combinations(pool, size))
    for three in combinations(pool, 3) if matrix.can_vote else ():
        yield Arrangement(three, arbiter, standby=max(reversed(three), key=matrix.cost_of))
