"""The calls, tokens and dollars that were used, and their totals for a node, branch or run."""

from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self


@dataclass(frozen=True)
class Usage:
    """A number of calls, with their tokens and cost.

    `cost` is in US dollars. It sums the costs that are known, and is None if none is.
    """

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    unpriced_calls: int = field(default=0, kw_only=True, compare=False)
    """The number of calls that `cost` leaves out. It is 0 when `cost` is None."""

    @property
    def has_unknown_cost(self) -> bool:
        """Whether the cost of any of its calls is unknown."""
        return bool(self.unpriced_calls or (self.calls and self.cost is None))

    def __add__(self, other: "Usage") -> "Usage":
        if self is NO_USAGE:
            return other
        known = [each.cost for each in (self, other) if each.cost is not None]
        unpriced = sum(e.calls if e.cost is None else e.unpriced_calls for e in (self, other))
        return Usage(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            round(sum(known), 12) if known else None,  # Unrounded, 0.1 + 0.2 shows 17 digits.
            unpriced_calls=unpriced if known else 0,
        )

    def __str__(self) -> str:
        words = [_format_calls(self.calls)]
        if self.input_tokens or self.output_tokens:
            words.append(f"{self.input_tokens:,} tokens in, {self.output_tokens:,} out")
        if self.cost is None:
            return ", ".join([*words, "cost unknown"])
        rest = (
            f" and {_format_calls(self.unpriced_calls)} of unknown cost"
            if self.unpriced_calls
            else ""
        )
        return ", ".join([*words, f"{dollars(self.cost)}{rest}"])


NO_USAGE = Usage()
UNKNOWN_CALL = Usage(calls=1)


def total(usages: Iterable[Usage]) -> Usage:
    """Return the sum of some usages."""
    return sum(usages, NO_USAGE)


def as_fields(usage: Usage) -> dict[str, Any]:
    """Return a usage as it is stored and shown in JSON. `Usage(**fields)` reads it back."""
    return {name: each for name, each in vars(usage).items() if each or name != "unpriced_calls"}


def as_report(by_node: Mapping[str, Usage]) -> dict[str, Any]:
    """Return the fields of a run's total usage, with each node's under `nodes`."""
    nodes = {node: as_fields(by_node[node]) for node in sorted(by_node)}
    return {**as_fields(total(by_node.values())), "nodes": nodes}


def span_attributes(usage: Usage) -> dict[str, float]:
    """Return the OpenTelemetry attributes for the parts of a usage that are known."""
    known = {
        "gen_ai.usage.input_tokens": usage.input_tokens or None,
        "gen_ai.usage.output_tokens": usage.output_tokens or None,
        "fanflow.usage.calls": usage.calls or None,
        "fanflow.usage.cost": usage.cost,
        "fanflow.usage.unpriced_calls": usage.unpriced_calls or None,
    }
    return {name: value for name, value in known.items() if value is not None}


class Meter:
    """Adds up the usage of the calls inside its `with` block, from any thread.

    `on_add` is called with the usage of each.
    """

    def __init__(self, on_add: Callable[[Usage], None] | None = None) -> None:
        self._usages: list[Usage] = []
        self._on_add = on_add

    @classmethod
    def within_current(cls) -> Self:
        """Return a meter whose counts are also added to the current meter, if there is one."""
        outer = current_meter.get()
        return cls(outer.add if outer else None)

    def __enter__(self) -> Self:
        self._token = current_meter.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        current_meter.reset(self._token)

    def add(self, usage: Usage) -> None:
        self._usages.append(usage)
        if self._on_add:
            self._on_add(usage)

    @property
    def total(self) -> Usage:
        return total(self._usages)


current_meter: ContextVar[Meter | None] = ContextVar("current_meter", default=None)


def dollars(cost: float) -> str:
    """Format a cost with at least two significant digits, as a call may cost far under a cent."""
    places = next((places for places in range(2, 9) if cost >= 10 ** (1 - places)), 9)
    return f"${cost:,.{places if cost else 2}f}"


def _format_calls(calls: int) -> str:
    return f"{calls:,} call{'s' * (calls != 1)}"
