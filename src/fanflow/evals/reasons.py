"""The recommendation's reason, in a sentence that claims no more than the cases show."""

from collections.abc import Sequence

from fanflow.evals.choice import best_of
from fanflow.evals.findings import listed, percent, points
from fanflow.evals.options import Option
from fanflow.evals.score_matrix import Panel
from fanflow.evals.statistics import beats

MOST_NAMES = 3


def why(
    chosen: Option, options: Sequence[Option], panel: Panel, tolerance: float, *, is_priced: bool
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
        shown = level if len(level) <= MOST_NAMES else [f"{len(level)} other branches"]
        return f"These cases cannot tell it from {listed(shown)}, and {why_alone}."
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
