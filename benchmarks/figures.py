"""Measures contenders side by side, and formats a result as a row of the table."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Figure:
    """A measurement with its baseline. `at_most` is the target for their ratio."""

    work: str
    unit: str
    measured: float
    baseline: float
    baseline_name: str
    at_most: float | None = None

    @property
    def ratio(self) -> float:
        return self.measured / self.baseline

    @property
    def missed(self) -> bool:
        return self.at_most is not None and self.ratio > self.at_most

    def __str__(self) -> str:
        target = f"at most {self.at_most:g}" if self.at_most else "none"
        cells = (
            self.work,
            self._shown(self.measured),
            f"{self.baseline_name}: {self._shown(self.baseline)}",
            f"{self.ratio:.3g}",
            f"{target}, MISSED" if self.missed else target,
        )
        return f"| {' | '.join(cells)} |"

    def _shown(self, value: float) -> str:
        return f"{value:,.0f} {self.unit}" if value >= 100 else f"{value:.3g} {self.unit}"


def medians(rounds: int, *contenders: Callable[[], float]) -> list[float]:
    """Return each contender's median. They take turns, so that a slow spell affects all alike."""
    for contender in contenders:
        contender()  # The first call is a warm-up.
    samples = [[contender() for contender in contenders] for _ in range(rounds)]
    return [median(column) for column in zip(*samples, strict=True)]
