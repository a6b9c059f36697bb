"""How a figure is taken, and shown."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Figure:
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
    """Take each in turn, so that a change in the machine's speed falls on all alike."""
    for contender in contenders:
        contender()  # To warm up.
    samples = [[contender() for contender in contenders] for _ in range(rounds)]
    return [median(column) for column in zip(*samples, strict=True)]
