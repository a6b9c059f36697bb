"""Confidence intervals and significance tests, on arrays with one score for each case."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

Scores = NDArray[np.float64]

ALPHA = 0.05
CONFIDENCE = 1 - ALPHA
POWER = 0.8
_Z = stats.norm.isf(ALPHA / 2)


def interval_of(scores: Scores) -> tuple[float, float]:
    """Return the 95% interval of the mean: Wilson's for 0 and 1, and Student's for other grades."""
    if _are_binary(scores) or not scores.std():
        test = stats.binomtest(round(scores.sum()), len(scores))
        low, high = test.proportion_ci(1 - ALPHA, method="wilson")
    else:
        ends = stats.t.interval(1 - ALPHA, len(scores) - 1, scores.mean(), stats.sem(scores))
        low, high = map(float, ends)
    return max(float(low), 0), min(float(high), 1)


def beats(one: Scores, other: Scores, *, among: int = 1) -> bool:
    """Return whether `one` scores higher than `other` by more than chance, on the same cases.

    The test is McNemar's exact test, or the paired t-test for grades. If `one` was picked as the
    best of several, `among` is their number, for a Bonferroni correction.
    """
    gains = one - other
    differing = gains[gains != 0]
    if not gains.mean() > 0:
        return False
    if np.ptp(abs(differing)) < 1e-9:
        wins = int((differing > 0).sum())
        p_value = stats.binomtest(wins, len(differing), alternative="greater").pvalue
    else:
        p_value = float(stats.ttest_1samp(gains, 0, alternative="greater").pvalue)
    return bool(p_value < ALPHA / max(among, 2))  # At least 2, as the test is two-sided.


def are_equivalent(one: Scores, other: Scores, tolerance: float) -> bool:
    """Return whether the cases show that the two mean scores differ by at most `tolerance`."""
    gains = one - other
    return bool(abs(gains.mean()) + _Z * math.sqrt(_variance_of(gains) / len(gains)) <= tolerance)


def cases_needed(one: Scores, other: Scores, min_gap: float) -> int:
    """Return about how many cases would detect the observed gap, with 80% power.

    A gap smaller than `min_gap` is taken to be that large.
    """
    gains = one - other
    gap = max(abs(gains.mean()), min_gap)
    needed = (_Z + stats.norm.ppf(POWER)) ** 2 * _variance_of(gains) / gap**2
    return int(float(f"{max(needed, 2 * len(gains)):.2g}"))


def standard_error(scores: Scores) -> float:
    """Return the standard error of the mean."""
    return float(scores.std()) / math.sqrt(len(scores))


def upper_bound(hits: float, cases: int, among: int) -> float:
    """Return the most that a share can be, with 95% confidence, if `hits` of the cases have it.

    This is Clopper and Pearson's exact bound. `among` is the number of shares that are bounded,
    for a Bonferroni correction, so that all their bounds hold together.
    """
    return float(special.betainccinv(hits + 1, cases - hits, ALPHA / among)) if hits < cases else 1


def cases_to_bound(share: float, limit: float, among: int) -> int | None:
    """Return about how many cases would bound a share by `limit`, if it stayed as it is."""
    sizes = (size * 10**power for power in range(4) for size in range(10, 100))  # Up to 99,000.
    return next((size for size in sizes if upper_bound(share * size, size, among) <= limit), None)


def _variance_of(gains: Scores) -> float:
    """Return the variance with one win and one loss added, as a few equal scores prove little."""
    return float(np.var([*gains, 1, -1]))


def _are_binary(scores: Scores) -> bool:
    return bool(np.isin(scores, (0, 1)).all())
