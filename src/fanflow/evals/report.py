"""The findings as one page, which loads nothing and runs no script.

Score against cost, as positions for the page to draw.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from fanflow.evals.findings import (
    Findings,
    Row,
    branch_rows,
    columns_of,
    flow_row,
    option_rows,
    summary_of,
)
from fanflow.evals.runner import ABSTAINS, CaseResult
from fanflow.evals.scoring import answer_as_text
from fanflow.usage import dollars

MAX_CASES_SHOWN = 500


def page_of(found: Findings, measured: Sequence[CaseResult], title: str) -> str:
    marks = [
        *((row, "branch", row.name) for row in branch_rows(found)),
        (flow_row(found), "flow", "the flow"),
        *((row, "option", str(number)) for number, row in enumerate(option_rows(found), start=1)),
    ]
    compared = [name for name, each in found.branches.items() if each.p50_seconds is not None]
    notable = sorted((each for each in measured if _is_notable(each, compared)), key=_urgency)
    pages = Environment(
        loader=PackageLoader("fanflow.evals", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["as_text"] = answer_as_text
    return pages.get_template("report.html.jinja").render(
        title=title,
        found=found,
        summary=summary_of(found),
        marks=marks,
        columns=columns_of([row for row, *_ in marks]),
        frame={
            "WIDTH": WIDTH,
            "HEIGHT": HEIGHT,
            "LEFT": LEFT,
            "RIGHT": RIGHT,
            "TOP": TOP,
            "BOTTOM": BOTTOM,
        },
        plot=plot_of(marks, is_priced=found.is_priced and found.flow.usage.cost is not None),
        compared=compared,
        cases=notable[:MAX_CASES_SHOWN],
        notable=len(notable),
    )


def _is_notable(measured: CaseResult, compared: Sequence[str]) -> bool:
    """Something failed, the flow is wrong, or the branches differ."""
    ballots = {measured.branches[name].ballot for name in compared if name in measured.branches}
    return not all(_urgency(measured)) or len(ballots) > 1 or ABSTAINS in ballots


def _urgency(measured: CaseResult) -> tuple[bool, ...]:
    """Sorted by this, failures come first, and then wrong answers."""
    all_answered = all(each.error is None for each in measured.branches.values())
    return measured.flow.error is None, all_answered, measured.flow.score in (None, 1)


WIDTH, HEIGHT = 860, 420
LEFT, RIGHT, TOP, BOTTOM = 60, 30, 20, 50
LINE, LETTER, GAP = 14, 7, 9  # The room that a label takes.


@dataclass(frozen=True)
class Point:
    row: Row
    kind: str
    label: str
    x: float
    y: float
    low: float
    high: float
    label_x: float
    label_y: float


@dataclass(frozen=True)
class Plot:
    points: list[Point]
    unit: str
    across: dict[float, str]
    up: dict[float, str]
    """These two are the ticks, by position."""


def plot_of(marks: list[tuple[Row, str, str]], *, is_priced: bool) -> Plot | None:
    """Each mark is a row, its kind and its label."""
    if not (marks := [mark for mark in marks if mark[0].interval]):
        return None
    prices = [row.usage.cost or 0 if is_priced else row.usage.calls for row, *_ in marks]
    x_of, x_ticks = _price_axis(prices)
    least = min(math.floor(row.interval[0] * 20) for row, *_ in marks if row.interval)
    most = max(math.ceil(row.interval[1] * 20) for row, *_ in marks if row.interval)

    def y_of(score: float) -> float:
        return round(TOP + (HEIGHT - TOP - BOTTOM) * (most - score * 20) / max(most - least, 1), 1)

    points: list[Point] = []
    spots = [(x_of(price), y_of(m[0].score or 0)) for m, price in zip(marks, prices, strict=True)]
    for (row, kind, label), (x, y) in zip(marks, spots, strict=True):
        low, high = map(y_of, row.interval or ())
        label_at = _free_spot(len(label) * LETTER, x, y, spots, points)
        points.append(Point(row, kind, label, x, y, low, high, *label_at))
    ticks = range(least, most + 1, 1 if most - least <= 10 else 2)
    return Plot(
        points,
        "cost" if is_priced else "calls",
        {x_of(each): dollars(each) if is_priced else f"{each:,.0f}" for each in x_ticks},
        {y_of(each / 20): f"{each / 20:.0%}" for each in ticks},
    )


def _price_axis(prices: list[float]) -> tuple[Callable[[float], float], list[float]]:
    """Logarithmic, as models differ a hundredfold. What is free sits at its left end."""
    paid = [each for each in prices if each] or [1]
    low, high = min(paid) / (1.3 if all(prices) else 3), max(paid) * 1.3

    def x_of(price: float) -> float:
        share = math.log(max(price, low) / low, high / low)
        return round(LEFT + (WIDTH - LEFT - RIGHT) * share, 1)

    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
    steps = (1, 2, 5) if high / low < 1000 else (1,)
    round_ones = [step * 10.0**power for power in powers for step in steps]
    return x_of, [each for each in round_ones if low <= each <= high] or [paid[0]]


def _free_spot(
    width: float, x: float, y: float, spots: list[tuple[float, float]], placed: list[Point]
) -> tuple[float, float]:
    """To the right of its point unless another is there, and below any label that is in the way."""
    is_taken = any(0 < there - x < width + GAP and abs(up - y) < GAP for there, up in spots)
    is_left = x + GAP + width > WIDTH or (is_taken and x - GAP - width > LEFT)
    left = x - GAP - width if is_left else x + GAP
    beside = (p for p in placed if -width < left - p.label_x < len(p.label) * LETTER)
    y += 4
    for taken in sorted(each.label_y for each in beside):
        y = taken + LINE if abs(y - taken) < LINE else y
    return left, y
