"""Renders the findings as one HTML page, which loads nothing and runs no script."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from fanflow.evals.comparisons import as_text
from fanflow.evals.evaluator import ABSTAINS, CaseResult
from fanflow.evals.findings import (
    Findings,
    TableRow,
    branch_rows,
    columns_of,
    flow_row,
    option_rows,
    summary_of,
)
from fanflow.evals.recommendation import percent
from fanflow.usage import dollars

MAX_CASES_SHOWN = 500

# The plot's size and margins, and the spacing of its labels, in pixels.
WIDTH, HEIGHT = 860, 420
LEFT, RIGHT, TOP, BOTTOM = 60, 30, 20, 50
LINE_HEIGHT, LETTER_WIDTH, GAP = 14, 7, 9


@dataclass(frozen=True)
class Point:
    """A row's position in the plot, with the ends of its interval and the place of its label."""

    row: TableRow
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
    """Score against cost or calls. The ticks map a position to its label."""

    points: list[Point]
    unit: str
    x_ticks: dict[float, str]
    y_ticks: dict[float, str]


def render_report(findings: Findings, results: Sequence[CaseResult], title: str) -> str:
    """Return the HTML of the report."""
    marks = [
        *((row, "branch", row.name) for row in branch_rows(findings)),
        (flow_row(findings), "flow", "the flow"),
        *(
            (row, "option", str(number))
            for number, row in enumerate(option_rows(findings), start=1)
        ),
    ]
    compared = [name for name, each in findings.branches.items() if each.p50_seconds is not None]
    notable = sorted((each for each in results if _is_notable(each, compared)), key=_sort_key)
    templates = Environment(
        loader=PackageLoader("fanflow.evals", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(as_text=as_text, percent=percent)
    return templates.get_template("report.html.jinja").render(
        title=title,
        findings=findings,
        summary=summary_of(findings),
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
        plot=_plot(marks, is_priced=findings.is_priced and findings.flow.usage.cost is not None),
        compared=compared,
        cases=notable[:MAX_CASES_SHOWN],
        notable=len(notable),
    )


def _plot(marks: list[tuple[TableRow, str, str]], *, is_priced: bool) -> Plot | None:
    """Lay out the marks, each a row with its kind and label. Return None if none has a score."""
    if not (marks := [mark for mark in marks if mark[0].interval]):
        return None
    prices = [row.usage.cost or 0 if is_priced else row.usage.calls for row, *_ in marks]
    x_of, x_ticks = _price_axis(prices)
    lowest = min(math.floor(row.interval[0] * 20) for row, *_ in marks if row.interval)
    highest = max(math.ceil(row.interval[1] * 20) for row, *_ in marks if row.interval)

    def y_of(score: float) -> float:
        return round(
            TOP + (HEIGHT - TOP - BOTTOM) * (highest - score * 20) / max(highest - lowest, 1), 1
        )

    points: list[Point] = []
    spots = [(x_of(price), y_of(m[0].score or 0)) for m, price in zip(marks, prices, strict=True)]
    for (row, kind, label), (x, y) in zip(marks, spots, strict=True):
        low, high = map(y_of, row.interval or ())
        label_at = _label_position(len(label) * LETTER_WIDTH, x, y, spots, points)
        points.append(Point(row, kind, label, x, y, low, high, *label_at))
    ticks = range(lowest, highest + 1, 1 if highest - lowest <= 10 else 2)
    return Plot(
        points,
        "cost" if is_priced else "calls",
        {x_of(each): dollars(each) if is_priced else f"{each:,.0f}" for each in x_ticks},
        {y_of(each / 20): f"{each / 20:.0%}" for each in ticks},
    )


def _is_notable(result: CaseResult, compared: Sequence[str]) -> bool:
    """Return whether something failed, the flow was wrong, or the branches differ."""
    ballots = {result.branches[name].ballot for name in compared if name in result.branches}
    return not all(_sort_key(result)) or len(ballots) > 1 or ABSTAINS in ballots


def _sort_key(result: CaseResult) -> tuple[bool, ...]:
    """Return a sort key that puts failures first, and then wrong answers."""
    all_answered = all(each.error is None for each in result.branches.values())
    return result.flow.error is None, all_answered, result.flow.score in (None, 1)


def _price_axis(prices: list[float]) -> tuple[Callable[[float], float], list[float]]:
    """Return a function from a price to its x position, and the prices that get a tick.

    The axis is logarithmic, as models differ a hundredfold. A price of 0 is at its left end.
    """
    paid = [each for each in prices if each] or [1]
    low, high = min(paid) / (1.3 if all(prices) else 3), max(paid) * 1.3

    def x_of(price: float) -> float:
        share = math.log(max(price, low) / low, high / low)
        return round(LEFT + (WIDTH - LEFT - RIGHT) * share, 1)

    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
    steps = (1, 2, 5) if high / low < 1000 else (1,)
    round_prices = [step * 10.0**power for power in powers for step in steps]
    return x_of, [each for each in round_prices if low <= each <= high] or [paid[0]]


def _label_position(
    width: float, x: float, y: float, spots: list[tuple[float, float]], placed: list[Point]
) -> tuple[float, float]:
    """Place a label right of its point, or left if that is taken, and below any label it hits."""
    is_taken = any(
        0 < other_x - x < width + GAP and abs(other_y - y) < GAP for other_x, other_y in spots
    )
    is_left = x + GAP + width > WIDTH or (is_taken and x - GAP - width > LEFT)
    left = x - GAP - width if is_left else x + GAP
    beside = (p for p in placed if -width < left - p.label_x < len(p.label) * LETTER_WIDTH)
    y += 4
    for taken in sorted(each.label_y for each in beside):
        y = taken + LINE_HEIGHT if abs(y - taken) < LINE_HEIGHT else y
    return left, y
