"""What calls have used, and adding that up for a node, a branch and a run."""

from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self


@dataclass(frozen=True)
class Usage:
    """`cost` is in US dollars. It sums the costs that are known, and is None if none is."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    unpriced_calls: int = field(default=0, kw_only=True, compare=False)
    """The calls that `cost` leaves out, where it is not None."""

    def __add__(self, other: "Usage") -> "Usage":
        if self is NO_USAGE:
            return other
        known = [each.cost for each in (self, other) if each.cost is not None]
        unpriced = sum(e.calls if e.cost is None else e.unpriced_calls for e in (self, other))
        return Usage(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            round(sum(known), 12) if known else None,  # Or 0.1 and 0.2 would show 17 digits.
            unpriced_calls=unpriced if known else 0,
        )

    def __str__(self) -> str:
        words = [_counted(self.calls)]
        if self.input_tokens or self.output_tokens:
            words.append(f"{self.input_tokens:,} tokens in, {self.output_tokens:,} out")
        if self.cost is None:
            return ", ".join([*words, "cost unknown"])
        rest = (
            f" and {_counted(self.unpriced_calls)} of unknown cost" if self.unpriced_calls else ""
        )
        return ", ".join([*words, f"{dollars(self.cost)}{rest}"])


NO_USAGE = Usage()
UNKNOWN_CALL = Usage(calls=1)


def total(usages: Iterable[Usage]) -> Usage:
    return sum(usages, NO_USAGE)


def as_fields(usage: Usage) -> dict[str, Any]:
    """As it is stored, and as JSON shows it. `Usage(**fields)` reads it back."""
    return {name: each for name, each in vars(usage).items() if each or name != "unpriced_calls"}


def as_report(by_node: Mapping[str, Usage]) -> dict[str, Any]:
    nodes = {node: as_fields(by_node[node]) for node in sorted(by_node)}
    return {**as_fields(total(by_node.values())), "nodes": nodes}


def span_attributes(usage: Usage) -> dict[str, float]:
    known = {
        "gen_ai.usage.input_tokens": usage.input_tokens or None,
        "gen_ai.usage.output_tokens": usage.output_tokens or None,
        "fanflow.usage.calls": usage.calls or None,
        "fanflow.usage.cost": usage.cost,
        "fanflow.usage.unpriced_calls": usage.unpriced_calls or None,
    }
    return {name: value for name, value in known.items() if value is not None}


class Meter:
    """Inside `with`, it counts every call, from any thread, and tells `onward` of each."""

    def __init__(self, onward: Callable[[Usage], None] | None = None) -> None:
        self._counted: list[Usage] = []
        self._onward = onward

    @classmethod
    def within_current(cls) -> Self:
        outer = current_meter.get()
        return cls(outer.add if outer else None)

    def __enter__(self) -> Self:
        self._token = current_meter.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        current_meter.reset(self._token)

    def add(self, usage: Usage) -> None:
        self._counted.append(usage)
        if self._onward:
            self._onward(usage)

    @property
    def total(self) -> Usage:
        return total(self._counted)


current_meter: ContextVar[Meter | None] = ContextVar("current_meter", default=None)


def _counted(calls: int) -> str:
    return f"{calls:,} call{'s' * (calls != 1)}"


def dollars(cost: float) -> str:
    """With two digits that count, as one call may cost a thousandth of a cent."""
    places = next((places for places in range(2, 9) if cost >= 10 ** (1 - places)), 9)
    return f"${cost:,.{places if cost else 2}f}"
