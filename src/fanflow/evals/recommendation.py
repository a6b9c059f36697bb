"""Lists the options for using the same branches, picks one to recommend, and says why.

An option is one branch alone, a vote of several, or a cascade, which asks its last branch only if
the others differ.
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
MAX_OF_A_KIND = 3000  # The limit on the votes to try, and separately on the cascades.
BEST_TO_COMBINE, CHEAPEST_TO_COMBINE = 8, 4
SIMILAR_PRICE_RATIO = 1.1
MAX_NAMES = 3

Price = Callable[[Usage], float]


@dataclass(frozen=True, eq=False)
class Option:
    """An arrangement of the branches, with its mean score and its total usage."""

    arrangement: Arrangement
    score: float
    usage: Usage
    price: float
    """The cost, or the number of calls if some branch has no price."""
    fold_sums: Scores
    """The sum of the scores in each cross-validation fold."""
    is_current: bool
    """Whether the flow is already arranged this way."""

    @property
    def size(self) -> int:
        return len(self.arrangement.members)


def all_options(
    matrix: ScoreMatrix, price: Price, current: dict[Arrangement, Usage]
) -> list[Option]:
    """Return the options, cheapest first.

    If the flow is a plain vote or cascade, `current` maps its arrangement to its measured usage.
    """
    options = []
    for arrangement in dict.fromkeys([*_arrangements(matrix, price), *current]):
        scores, usage = matrix.simulate(arrangement)
        usage = current.get(arrangement, usage)
        sums = np.array([scores[fold::FOLDS].sum() for fold in range(FOLDS)])
        score, is_current = float(scores.mean()), arrangement in current
        options.append(Option(arrangement, score, usage, price(usage), sums, is_current))
    return sorted(
        options, key=lambda each: (each.price, -each.score, each.size, not each.is_current)
    )


def worth_listing(options: Sequence[Option]) -> list[Option]:
    """Return each single branch, and each other option that beats all that cost no more."""
    to_beat = accumulate((each.score for each in options), max, initial=-math.inf)
    return [o for o, best in zip(options, to_beat, strict=False) if o.size == 1 or o.score > best]


def choose(options: Sequence[Option], matrix: ScoreMatrix, tolerance: float) -> Option:
    """Return the cheapest option within `tolerance` of the best. `options` are cheapest first.

    The best of hundreds of combinations is partly the luckiest. So it is cross-validated, and what
    it loses that way is taken off the score of every combination. A combination raises the score to
    reach only if it beats the simpler options by more than chance.
    """
    single, combined = _best_of(options, size=1), [each for each in options if each.size > 1]
    target, bias = single.score - tolerance, 0.0
    if combined:
        held_out = _held_out_scores(combined, matrix)
        bias = max(each.score for each in combined) - float(held_out.mean())
        leaders = (_best_of(options, size) for size in count(1))
        simplest = next(
            o for o in leaders if not beats(held_out, matrix.simulate(o.arrangement)[0])
        )
        if simplest.size > 1:
            target = max(target, min(float(held_out.mean()) - tolerance, simplest.score - bias))
    listed = worth_listing(options)
    enough = [each for each in listed if each.score - bias * (each.size > 1) >= target - 1e-9]
    cheap = [each for each in enough if each.price <= enough[0].price * SIMILAR_PRICE_RATIO]
    return min(cheap, key=lambda each: (each.size, not each.is_current))


def explain_choice(
    chosen: Option,
    options: Sequence[Option],
    matrix: ScoreMatrix,
    tolerance: float,
    *,
    is_priced: bool,
) -> str:
    """Return the reason for a recommendation, in a sentence that claims only what cases show."""
    best = _best_of(options, size=1)
    (name,), scores = best.arrangement.branches, matrix.simulate(chosen.arrangement)[0]
    if chosen is best:
        rivals = [each for each in matrix.names if each != name]
        pairs = len(matrix.names) * len(rivals)
        tied = [each for each in rivals if not beats(scores, matrix.scores[each], among=pairs)]
        why_alone = "no vote or cascade is sure to be worth its cost"
        if any(each.score >= best.score and each.price < best.price for each in options):
            why_alone = "the cheaper options that do as well here may only have been lucky"
        if not tied:
            return f"It beats every other branch by more than chance, and {why_alone}."
        shown = tied if len(tied) <= MAX_NAMES else [f"{len(tied)} other branches"]
        return f"These cases cannot tell it from {join_names(shown)}, and {why_alone}."
    baseline = f"the best branch, {name} ({percent(best.score)})"
    spending = "cost" if is_priced else "calls"
    share = f", at {_format_ratio(chosen.price / best.price)} its {spending}" if best.price else ""
    if beats(scores, matrix.scores[name], among=len(options) - len(matrix.names)):
        return f"It beats {baseline}, by more than chance{share}."
    if chosen.score >= best.score:
        return f"It does as well here as {baseline}{share}."
    return f"It is within {points(tolerance)} of {baseline}{share}."


def percent(share: float) -> str:
    """Format a share from 0 to 1 as a percentage."""
    return f"{share:.1%}"


def points(share: float) -> str:
    """Format a difference of two shares in percentage points."""
    shown = f"{share * 100:.1f}".removesuffix(".0")
    return f"{shown} point{'s' * (shown != '1')}"


def join_names(names: Sequence[str]) -> str:
    """Join names as in "a, b and c"."""
    return f"{', '.join(names[:-1])} and {names[-1]}" if names[1:] else "".join(names)


def _arrangements(matrix: ScoreMatrix, price: Price) -> Iterator[Arrangement]:
    """Yield the arrangements to try.

    With up to 9 branches, that is all of them. With more, it is the small ones, and the votes of
    the best branches.
    """
    yield from (Arrangement((name,)) for name in matrix.names)
    best = sorted(matrix.names, key=lambda name: -matrix.scores[name].mean())
    cheapest = sorted(best[BEST_TO_COMBINE:], key=lambda name: price(matrix.usage[name]))
    pool = _as_declared(matrix, best[:BEST_TO_COMBINE] + cheapest[:CHEAPEST_TO_COMBINE])
    largest_vote = len(pool) if matrix.can_vote else 0
    for size in _sizes(3, largest_vote, lambda size: math.comb(len(pool), size)):
        yield from map(Arrangement, combinations(pool, size))
    for size in range(3, largest_vote + 1, 2):
        yield Arrangement(_as_declared(matrix, best[:size]))
    for size in _sizes(2, len(pool), lambda size: size * math.comb(len(pool), size)):
        for members in combinations(pool, size):
            for arbiter in members:
                yield Arrangement(tuple(each for each in members if each != arbiter), arbiter)


def _sizes(smallest: int, largest: int, count: Callable[[int], int]) -> list[int]:
    """Return the sizes to try, while the `count` of their arrangements stays within the limit."""
    sizes = range(smallest, largest + 1)
    so_far = accumulate(map(count, sizes))
    return [size for size, total in zip(sizes, so_far, strict=True) if total <= MAX_OF_A_KIND]


def _as_declared(matrix: ScoreMatrix, names: Sequence[str]) -> tuple[str, ...]:
    return tuple(name for name in matrix.names if name in names)


def _best_of(options: Sequence[Option], size: int) -> Option:
    """Return the option with the best score among those of at most `size` branches."""
    return max((each for each in options if each.size <= size), key=lambda each: each.score)


def _held_out_scores(options: Sequence[Option], matrix: ScoreMatrix) -> Scores:
    """Return each case's score under the option that does best on the other folds."""
    sums = np.array([each.fold_sums for each in options])
    picks = (sums.sum(axis=1, keepdims=True) - sums).argmax(axis=0)
    scores = np.zeros(len(matrix.scores[matrix.names[0]]))
    for fold, pick in enumerate(picks):
        scores[fold::FOLDS] = matrix.simulate(options[pick].arrangement)[0][fold::FOLDS]
    return scores


def _format_ratio(ratio: float) -> str:
    return f"{ratio:.0%} of" if ratio < 1.5 else f"{ratio:.1f} times"
