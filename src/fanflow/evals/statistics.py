"""What the cases can tell, and what they cannot. Scores are arrays, with an entry a case."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Scores = NDArray[np.float64]

RISK = 0.05
POWER = 0.8
_Z = stats.norm.isf(RISK / 2)


def interval_of(scores: Scores) -> tuple[float, float]:
    """Of their mean, at 95%: Wilson's for right and wrong, and Student's for grades between."""
    if _are_whole(scores) or not scores.std():
        test = stats.binomtest(round(scores.sum()), len(scores))
        low, high = test.proportion_ci(1 - RISK, method="wilson")
    else:
        ends = stats.t.interval(1 - RISK, len(scores) - 1, scores.mean(), stats.sem(scores))
        low, high = map(float, ends)
    return max(float(low), 0), min(float(high), 1)


def beats(one: Scores, other: Scores, *, among: int = 1) -> bool:
    """By more than chance, case by case. `among` is how many `one` was picked from, as the best.

    The test is McNemar's exact one, or for grades the paired t-test.
    """
    gains = one - other
    differing = gains[gains != 0]
    if not gains.mean() > 0:
        return False
    if np.ptp(abs(differing)) < 1e-9:
        wins = int((differing > 0).sum())
        chance = stats.binomtest(wins, len(differing), alternative="greater").pvalue
    else:
        chance = float(stats.ttest_1samp(gains, 0, alternative="greater").pvalue)
    return bool(chance < RISK / max(among, 2))  # Half of the risk is the other side's.


def are_alike(one: Scores, other: Scores, tolerance: float) -> bool:
    """Whether the cases show that their scores are no further apart than this."""
    gains = one - other
    return bool(abs(gains.mean()) + _Z * math.sqrt(_variance_of(gains) / len(gains)) <= tolerance)


def cases_to_tell(one: Scores, other: Scores, least_gap: float) -> int:
    """About how many would show the gap that is seen, or this one, four times in five."""
    gains = one - other
    gap = max(abs(gains.mean()), least_gap)
    needed = (_Z + stats.norm.ppf(POWER)) ** 2 * _variance_of(gains) / gap**2
    return int(float(f"{max(needed, 2 * len(gains)):.2g}"))


def _variance_of(gains: Scores) -> float:
    """With a win and a loss added, as a few cases that all agree prove little."""
    return float(np.var([*gains, 1, -1]))


def _are_whole(scores: Scores) -> bool:
    return bool(np.isin(scores, (0, 1)).all())
