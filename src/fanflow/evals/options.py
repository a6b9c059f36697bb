"""The ways to use the same branches: each alone, and the votes and cascades worth their cost."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations

import numpy as np

from fanflow.evals.score_matrix import Arrangement, Panel
from fanflow.evals.statistics import Scores
from fanflow.usage import Usage

FOLDS = 10
MOST_OF_A_KIND = 3000
BEST_TO_COMBINE, CHEAPEST_TO_COMBINE = 8, 4

Price = Callable[[Usage], float]


@dataclass(frozen=True, eq=False)
class Option:
    arrangement: Arrangement
    score: float
    usage: Usage
    price: float
    """Its cost, or its calls where those stand for it."""
    fold_sums: Scores
    """Its scores, added up for every tenth case."""
    is_built: bool
    """Whether it is the flow as it stands."""

    @property
    def size(self) -> int:
        return len(self.arrangement.members)


def all_options(panel: Panel, price: Price, built: dict[Arrangement, Usage]) -> list[Option]:
    """Cheapest first. `built` has the flow's own arrangement, if it is one, with its true usage."""
    options = []
    for arrangement in dict.fromkeys([*_arrangements(panel, price), *built]):
        scores, usage = panel.played(arrangement)
        usage = built.get(arrangement, usage)
        sums = np.array([scores[fold::FOLDS].sum() for fold in range(FOLDS)])
        score, is_built = float(scores.mean()), arrangement in built
        options.append(Option(arrangement, score, usage, price(usage), sums, is_built))
    return sorted(options, key=lambda each: (each.price, -each.score, each.size, not each.is_built))


def worth_listing(options: Sequence[Option]) -> list[Option]:
    """Each branch alone, and those that beat all that cost no more."""
    to_beat = accumulate((each.score for each in options), max, initial=-math.inf)
    return [o for o, best in zip(options, to_beat, strict=False) if o.size == 1 or o.score > best]


def _arrangements(panel: Panel, price: Price) -> Iterator[Arrangement]:
    """All of them for up to 9 branches. Of more, the small ones, and votes of the best."""
    yield from (Arrangement((name,)) for name in panel.names)
    best = sorted(panel.names, key=lambda name: -panel.scores[name].mean())
    cheapest = sorted(best[BEST_TO_COMBINE:], key=lambda name: price(panel.usage[name]))
    pool = _as_declared(panel, best[:BEST_TO_COMBINE] + cheapest[:CHEAPEST_TO_COMBINE])
    for size in _sizes(3, len(pool), lambda size: math.comb(len(pool), size)):
        yield from map(Arrangement, combinations(pool, size))
    for size in range(3, len(pool) + 1, 2):
        yield Arrangement(_as_declared(panel, best[:size]))
    for size in _sizes(2, len(pool), lambda size: size * math.comb(len(pool), size)):
        for members in combinations(pool, size):
            for arbiter in members:
                yield Arrangement(tuple(each for each in members if each != arbiter), arbiter)


def _sizes(least: int, most: int, count: Callable[[int], int]) -> list[int]:
    sizes = range(least, most + 1)
    so_far = accumulate(map(count, sizes))
    return [size for size, total in zip(sizes, so_far, strict=True) if total <= MOST_OF_A_KIND]


def _as_declared(panel: Panel, names: Sequence[str]) -> tuple[str, ...]:
    return tuple(name for name in panel.names if name in names)
