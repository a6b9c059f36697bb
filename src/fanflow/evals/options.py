"""The ways to use the same branches: each alone, and the votes and cascades worth their cost.

Which option to recommend.

The best of hundreds is partly the luckiest. So the best combination is judged on cases that had no
part in picking it, and what it loses there is taken off the score of every combination. One
that does not beat a simpler option by more than chance sets no bar for it.

The recommendation's reason, in a sentence that claims no more than the cases show.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations, count

import numpy as np

from fanflow.evals.score_matrix import Arrangement, ScoreMatrix
from fanflow.evals.statistics import Scores, beats
from fanflow.usage import Usage

FOLDS = 10
MAX_OF_A_KIND = 3000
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


def all_options(panel: ScoreMatrix, price: Price, built: dict[Arrangement, Usage]) -> list[Option]:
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


def _arrangements(panel: ScoreMatrix, price: Price) -> Iterator[Arrangement]:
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
    return [size for size, total in zip(sizes, so_far, strict=True) if total <= MAX_OF_A_KIND]


def _as_declared(panel: ScoreMatrix, names: Sequence[str]) -> tuple[str, ...]:
    return tuple(name for name in panel.names if name in names)


ABOUT_AS_CHEAP = 1.1


def choose(options: Sequence[Option], panel: ScoreMatrix, tolerance: float) -> Option:
    """`options` are cheapest first."""
    single, combined = best_of(options, size=1), [each for each in options if each.size > 1]
    bar, luck = single.score - tolerance, 0.0
    if combined:
        held_out = _held_out(combined, panel)
        luck = max(each.score for each in combined) - float(held_out.mean())
        leaders = (best_of(options, size) for size in count(1))
        simplest = next(o for o in leaders if not beats(held_out, panel.played(o.arrangement)[0]))
        if simplest.size > 1:
            bar = max(bar, min(float(held_out.mean()) - tolerance, simplest.score - luck))
    listed = worth_listing(options)
    enough = [each for each in listed if each.score - luck * (each.size > 1) >= bar - 1e-9]
    cheap = [each for each in enough if each.price <= enough[0].price * ABOUT_AS_CHEAP]
    return min(cheap, key=lambda each: (each.size, not each.is_built))


def best_of(options: Sequence[Option], size: int) -> Option:
    """Among those of this many branches or fewer."""
    return max((each for each in options if each.size <= size), key=lambda each: each.score)


def _held_out(options: Sequence[Option], panel: ScoreMatrix) -> Scores:
    """Each case's score by the option that does best on the other nine tenths."""
    sums = np.array([each.fold_sums for each in options])
    picks = (sums.sum(axis=1, keepdims=True) - sums).argmax(axis=0)
    scores = np.zeros(len(panel.scores[panel.names[0]]))
    for fold, pick in enumerate(picks):
        scores[fold::FOLDS] = panel.played(options[pick].arrangement)[0][fold::FOLDS]
    return scores


MAX_NAMES = 3


def why(
    chosen: Option,
    options: Sequence[Option],
    panel: ScoreMatrix,
    tolerance: float,
    *,
    is_priced: bool,
) -> str:
    best = best_of(options, size=1)
    (name,), scores = best.arrangement.branches, panel.played(chosen.arrangement)[0]
    if chosen is best:
        rivals = [each for each in panel.names if each != name]
        pairs = len(panel.names) * len(rivals)
        level = [each for each in rivals if not beats(scores, panel.scores[each], among=pairs)]
        why_alone = "no vote or cascade is sure to be worth its cost"
        if any(each.score >= best.score and each.price < best.price for each in options):
            why_alone = "the cheaper options that do as well here may only have been lucky"
        if not level:
            return f"It beats every other branch by more than chance, and {why_alone}."
        shown = level if len(level) <= MAX_NAMES else [f"{len(level)} other branches"]
        return f"These cases cannot tell it from {join_names(shown)}, and {why_alone}."
    theirs = f"the best branch, {name} ({percent(best.score)})"
    spending = "cost" if is_priced else "calls"
    share = f", at {_share(chosen.price / best.price)} its {spending}" if best.price else ""
    if beats(scores, panel.scores[name], among=len(options) - len(panel.names)):
        return f"It beats {theirs}, by more than chance{share}."
    if chosen.score >= best.score:
        return f"It does as well here as {theirs}{share}."
    return f"It is within {points(tolerance)} of {theirs}{share}."


def _share(ratio: float) -> str:
    return f"{ratio:.0%} of" if ratio < 1.5 else f"{ratio:.1f} times"


def percent(share: float) -> str:
    return f"{share:.1%}"


def points(share: float) -> str:
    shown = f"{share * 100:.1f}".removesuffix(".0")
    return f"{shown} point{'s' * (shown != '1')}"


def join_names(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if names[1:] else "".join(names)
