"""Lays out the report's plot of score against cost."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from fanflow.evals.findings import TableRow
from fanflow.usage import dollars

# The plot's size and margins, and the sizes of its labels, in pixels.
WIDTH, HEIGHT = 860, 420
LEFT, RIGHT, TOP, BOTTOM = 60, 30, 20, 50
LINE_HEIGHT, LETTER_WIDTH, RADIUS = 14, 7, 5
FREE_WIDTH = 70  # A log scale has no place for 0, so what is free gets a column of its own.
MAX_LABEL_LENGTH = 24


class Mark(NamedTuple):
    """A row of the table, with its kind and its label in the plot."""

    row: TableRow
    kind: str
    label: str


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def overlaps(self, other: "Box") -> bool:
        is_beside = self.right <= other.left or other.right <= self.left
        return not (is_beside or self.bottom <= other.top or other.bottom <= self.top)

    def nearest_to(self, x: float, y: float) -> tuple[float, float]:
        return min(max(x, self.left), self.right), min(max(y, self.top), self.bottom)


@dataclass(frozen=True)
class Point:
    """A mark's position, with the ends of its interval and the box of its label."""

    mark: Mark
    text: str
    x: float
    y: float
    low: float
    high: float
    box: Box


@dataclass(frozen=True)
class Plot:
    """Score against cost or calls. The ticks map a position to its label."""

    points: list[Point]
    unit: str
    x_ticks: dict[float, str]
    y_ticks: dict[float, str]
    frame: ClassVar = Box(LEFT, TOP, WIDTH - RIGHT, HEIGHT - BOTTOM)
    size: ClassVar = (WIDTH, HEIGHT)


def plot_of(marks: Sequence[Mark], *, is_priced: bool) -> Plot | None:
    """Lay out the marks that have a score, or return None if none has."""
    if not (intervals := [mark.row.interval for mark in marks if mark.row.interval]):
        return None
    marks = [mark for mark in marks if mark.row.interval]
    prices = [row.usage.cost or 0 if is_priced else row.usage.calls for row, *_ in marks]
    x_of, x_ticks = _price_axis(prices)
    lowest = min(math.floor(low * 20) for low, _ in intervals)
    highest = max(math.ceil(high * 20) for _, high in intervals)

    def y_of(score: float) -> float:
        share = (highest - score * 20) / max(highest - lowest, 1)
        return round(TOP + (HEIGHT - TOP - BOTTOM) * share, 1)

    spots = [(x_of(price), y_of(m.row.score or 0)) for m, price in zip(marks, prices, strict=True)]
    taken = [Box(x - RADIUS, y - RADIUS, x + RADIUS, y + RADIUS) for x, y in spots]
    points = []
    for mark, (x, y), (low, high) in zip(marks, spots, intervals, strict=True):
        text = mark.label[:MAX_LABEL_LENGTH] + "…" * (len(mark.label) > MAX_LABEL_LENGTH)
        boxes = [*_label_boxes(x, y, len(text) * LETTER_WIDTH + 2)]
        taken.append(next((b for b in boxes if not any(map(b.overlaps, taken))), boxes[0]))
        points.append(Point(mark, text, x, y, y_of(low), y_of(high), taken[-1]))
    ticks = range(lowest, highest + 1, 1 if highest - lowest <= 10 else 2)
    return Plot(
        points,
        "cost" if is_priced else "calls",
        {x_of(each): _tick_label(each, is_priced=is_priced) for each in x_ticks},
        {y_of(each / 20): f"{each / 20:.0%}" for each in ticks},
    )


def _tick_label(price: float, *, is_priced: bool) -> str:
    return (dollars(price) if price else "free") if is_priced else f"{price:,.0f}"


def _price_axis(prices: list[float]) -> tuple[Callable[[float], float], list[float]]:
    """Return a function from a price to its x position, and the prices that get a tick.

    The axis is logarithmic, as models differ a hundredfold.
    """
    paid, free = [each for each in prices if each], [] if all(prices) else [0.0]
    low, high = min(paid, default=1) / 1.3, max(paid, default=1) * 1.3
    start = LEFT + FREE_WIDTH * len(free)

    def x_of(price: float) -> float:
        if not price:
            return LEFT + FREE_WIDTH / 4
        return round(start + (WIDTH - RIGHT - start) * math.log(price / low, high / low), 1)

    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
    steps = (1, 2, 5) if high / low < 1000 else (1,)
    round_prices = [step * 10.0**power for power in powers for step in steps]
    in_range = [each for each in round_prices if paid and low <= each <= high]
    return x_of, [*free, *(in_range or paid[:1])]


def _label_boxes(x: float, y: float, width: float) -> Iterator[Box]:
    """Yield the places for a point's label that are inside the plot, nearest first."""
    for distance in range(14, 200, 12):
        for degrees in (0, 180, -40, 40, -140, 140, -75, 75, -105, 105):
            angle = math.radians(degrees)
            edge, middle = x + distance * math.cos(angle), y + distance * math.sin(angle)
            left, top = (
                round(edge if abs(degrees) < 90 else edge - width),
                round(middle - LINE_HEIGHT / 2),
            )
            if LEFT <= left <= WIDTH - width and 0 <= top <= HEIGHT - BOTTOM - LINE_HEIGHT:
                yield Box(left, top, left + width, top + LINE_HEIGHT)
