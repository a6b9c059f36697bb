"""Picks the option to recommend, and says why: by score, or by agreement with a reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from fanflow.evals.options import Option, worth_listing
from fanflow.evals.phrases import join_names, percent, points, share_of
from fanflow.evals.statistics import (
    CONFIDENCE,
    Scores,
    beats,
    cases_to_bound,
    standard_error,
    upper_bound,
)

FOLDS = 10
SIMILAR_PRICE_RATIO = 1.1
MAX_NAMES = 3


@dataclass(frozen=True)
class Advice:
    """The recommended option, and the reason for it."""

    option: Option
    why: str
    difference_at_most: float | None = None
    """With a reference, the upper bound on the share of inputs on which it answers otherwise."""

    @property
    def headline(self) -> str:
        """The sentence that names the option."""
        option = self.option
        now = ", as the flow is now" * bool(option.is_current and option.arrangement)
        score = f", for {percent(option.score)}" * (self.difference_at_most is None)
        return f"Recommended: {option.description}{now}{score}."


def by_score(options: Sequence[Option], tolerance: float) -> Advice:
    """Recommend the cheapest option within `tolerance` of the best. `options` are cheapest first.

    The best of hundreds of combinations is partly the luckiest. So one counts as the best only if,
    cross-validated, it beats the simpler options by more than chance. And each is taken to score
    one standard error less than it did.
    """
    combined = [each for each in options if not _is_prespecified(each)]
    leader = _best_of(options, size=1)
    target = leader.score - tolerance
    if combined:
        held_out = _held_out_scores(combined)
        leaders = (_best_of(options, size) for size in count(1))
        leader = next(each for each in leaders if not beats(held_out, each.scores))
        if leader.size > 1:
            target = max(target, min(float(held_out.mean()) - tolerance, leader.score))
    floor = next(each for each in options if each.is_current).score - tolerance

    def is_enough(option: Option) -> bool:
        doubt = 0 if _is_prespecified(option) else standard_error(option.scores - leader.scores)
        return min(option.score - doubt - target, option.score - floor) >= -1e-9

    listed = {*worth_listing(options), leader}
    chosen = _simplest_of_the_cheapest([o for o in options if o in listed and is_enough(o)])
    return Advice(chosen, _why_by_score(chosen, options, tolerance))


def by_agreement(options: Sequence[Option], reference: Option, max_difference: float) -> Advice:
    """Recommend the cheapest option that is shown to answer like the reference, or else that."""
    name, tried = _name_of(reference), len(options) - 1
    cheaper = [each for each in options if each.cost < reference.cost]
    bounds = {each: upper_bound(_differences(each), len(each.scores), tried) for each in cheaper}
    if shown := [each for each in cheaper if bounds[each] <= max_difference]:
        chosen = next((o for o in shown if o.is_current and o.cost <= shown[0].cost), shown[0])
        why = (
            f"On at most {_exact(max_difference)} of inputs like these it will answer otherwise "
            f"than {name}, with {CONFIDENCE:.0%} confidence, at "
            f"{share_of(chosen.cost / reference.cost)} the cost. "
            f"That is agreement, not truth: it repeats the mistakes of {name}."
        )
        return Advice(chosen, why, bounds[chosen])
    if not cheaper:
        return Advice(reference, "No other option costs less.", 0)
    closest, limit = min(cheaper, key=_differences), _exact(max_difference)
    why = f"Nothing cheaper can be shown to differ from it on at most {limit} of inputs. "
    why += f"The closest, {closest.description}, differs on {percent(1 - closest.score)} here, so "
    if needed := cases_to_bound(1 - closest.score, max_difference, tried):
        return Advice(reference, f"{why}about {needed:,} inputs might show it.", 0)
    return Advice(reference, f"{why}more inputs are unlikely to change that.", 0)


def _differences(option: Option) -> int:
    return int((option.scores < 1).sum())


def _exact(share: float) -> str:
    return f"{share * 100:g}%"


def _is_prespecified(option: Option) -> bool:
    """Return whether an option was fixed before the cases were seen, so has no selection bias."""
    return option.size == 1 or option.is_current


def _simplest_of_the_cheapest(options: Sequence[Option]) -> Option:
    cheap = [each for each in options if each.cost <= options[0].cost * SIMILAR_PRICE_RATIO]
    return min(cheap, key=lambda each: (each.size, not each.is_current))


def _why_by_score(chosen: Option, options: Sequence[Option], tolerance: float) -> str:
    """Return the reason for a recommendation, in a sentence that claims only what cases show."""
    best, singles = _best_of(options, size=1), [each for each in options if each.size == 1]
    if chosen is best:
        rivals, pairs = (
            [each for each in singles if each is not best],
            len(singles) ** 2 - len(singles),
        )
        tied = [
            _name_of(each) for each in rivals if not beats(best.scores, each.scores, among=pairs)
        ]
        why_alone = "no vote or cascade is sure to be worth its cost"
        if any(each.score >= best.score and each.cost < best.cost for each in options):
            why_alone = "the cheaper options that do as well here may only have been lucky"
        if not tied:
            return f"It beats every other branch by more than chance, and {why_alone}."
        shown = tied if len(tied) <= MAX_NAMES else [f"{len(tied)} other branches"]
        return f"These cases cannot tell it from {join_names(shown)}, and {why_alone}."
    baseline = f"the best branch, {_name_of(best)} ({percent(best.score)})"
    share = f", at {share_of(chosen.cost / best.cost)} its cost" if best.cost else ""
    if beats(chosen.scores, best.scores, among=1 if chosen.is_current else len(options)):
        return f"It beats {baseline}, by more than chance{share}."
    if chosen.score >= best.score:
        return f"It does at least as well here as {baseline}{share}."
    return f"It is within {points(tolerance)} of {baseline}{share}."


def _name_of(single: Option) -> str:
    return single.description.removesuffix(" alone")


def _best_of(options: Sequence[Option], size: int) -> Option:
    """Return the option with the best score among those of at most `size` branches."""
    return max((each for each in options if each.size <= size), key=lambda each: each.score)


def _held_out_scores(options: Sequence[Option]) -> Scores:
    """Return each case's score under the option that does best on the other folds."""
    scores = np.stack([each.scores for each in options])
    totals, held_out = scores.sum(axis=1), np.zeros(scores.shape[1])
    for fold in range(FOLDS):
        in_fold = scores[:, fold::FOLDS]
        held_out[fold::FOLDS] = in_fold[(totals - in_fold.sum(axis=1)).argmax()]
    return held_out
