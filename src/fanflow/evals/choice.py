"""Which option to recommend.

The best of hundreds is partly the luckiest. So the best combination is judged on cases that had no
part in picking it, and what it loses there is taken off the score of every combination. One
that does not beat a simpler option by more than chance sets no bar for it.
"""

from collections.abc import Sequence
from itertools import count

import numpy as np

from fanflow.evals.options import FOLDS, Option, worth_listing
from fanflow.evals.score_matrix import Panel
from fanflow.evals.statistics import Scores, beats

ABOUT_AS_CHEAP = 1.1


def choose(options: Sequence[Option], panel: Panel, tolerance: float) -> Option:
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


def _held_out(options: Sequence[Option], panel: Panel) -> Scores:
    """Each case's score by the option that does best on the other nine tenths."""
    sums = np.array([each.fold_sums for each in options])
    picks = (sums.sum(axis=1, keepdims=True) - sums).argmax(axis=0)
    scores = np.zeros(len(panel.scores[panel.names[0]]))
    for fold, pick in enumerate(picks):
        scores[fold::FOLDS] = panel.played(options[pick].arrangement)[0][fold::FOLDS]
    return scores
