"""Sample replies, which fit whatever type or choices the call and its vote expect."""

import math
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from fanflow.calls.models.agent import Agent
from fanflow.calls.request import Request
from fanflow.merges.ballots import record_of
from fanflow.merges.vote import Vote

MAX_OPTIONAL_DEPTH = 4  # Below it, whatever may be left out is, so that a recursive type ends.

Schema = Mapping[str, Any]

_FORMATS: Mapping[str, Callable[[int], str]] = {
    "date": lambda n: str(date(2020, 1, 1) + timedelta(n)),
    "date-time": lambda n: f"{date(2020, 1, 1) + timedelta(n)}T00:00:00Z",
    "time": lambda n: f"00:{n % 60:02}:00",
    "duration": lambda n: f"P{n}D",
    "email": lambda n: f"sample{n}@example.com",
    "uri": lambda n: f"https://example.com/{n}",
    "uuid": lambda n: str(uuid.UUID(int=n, version=4)),
}


@dataclass(frozen=True)
class Sample:
    """A fake's reply that fits an Agent's `output` type. Samples of different numbers differ.

    In a `FakeFlow`, it also fits the vote's `choices` and `key`.
    """

    number: int


@dataclass
class Sampler:
    """Turns samples into replies, for a flow that may have a vote."""

    vote: Vote | None = None
    schema: Schema | None = None
    """The type in which the voting models answer. Agents are given it too, so that they agree."""

    def reply(self, sample: Sample, request: Request) -> object:
        """Return the text or the data with which to answer a request."""
        choices = self.vote.choices if self.vote else None
        is_model = isinstance(request.callee, Agent)
        if schema := request.output_type if is_model else self.schema:
            return {"output_data": _Values(sample.number, choices, schema).of(schema)}
        text, key = _text(sample.number, choices), self.vote.key if self.vote else None
        if is_model or not key or callable(key):
            return text
        names = [key] if isinstance(key, str) else key
        return {"output_data": record_of({tuple(name.split(".")): text for name in names})}


@dataclass(frozen=True)
class _Values:
    """Makes the values of one sample, for the parts of the JSON Schema `root`."""

    number: int
    choices: Sequence[str] | None
    root: Schema

    def of(self, schema: Any, depth: int = 0) -> Any:
        schema, is_deep = schema if isinstance(schema, Mapping) else {}, depth > MAX_OPTIONAL_DEPTH
        if reference := schema.get("$ref"):
            target: Any = self.root
            for name in reference.split("/")[1:]:
                target = target[name]
            return self.of(target, depth)
        if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
            return self.of(min(options, key=lambda e: (e.get("type") == "null") != is_deep), depth)
        if allowed := schema.get("enum") or [each for each in [schema.get("const")] if each]:
            text = _text(self.number, self.choices)
            return text if text in allowed else allowed[(self.number - 1) % len(allowed)]
        kinds = schema.get("type", "object" if "properties" in schema else "string")
        match kinds if isinstance(kinds, str) else kinds[0]:
            case "object":
                fields = schema.get("properties", {})
                names = schema.get("required", ()) if is_deep else fields
                return {name: self.of(fields.get(name), depth + 1) for name in names}
            case "array":
                count = schema.get("minItems", int(not is_deep))
                items = schema.get("prefixItems") or [schema.get("items")] * count
                return [self.of(each, depth + 1) for each in items]
            case "integer" | "number" as kind:
                return self._number(schema, is_whole=kind == "integer")
            case "boolean":
                return self.number % 2 == 1
            case "null":
                return None
        return self._string(schema)

    def _number(self, schema: Schema, *, is_whole: bool) -> float:
        step = 1 if is_whole else 0.125
        low = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf) + step)
        high = schema.get("maximum", schema.get("exclusiveMaximum", math.inf) - step)
        if low <= 1 and high >= self.number:
            return self.number
        offset = self.number * step % (high - low + step)
        return float(low + offset if low > -math.inf else high - offset)

    def _string(self, schema: Schema) -> str:
        if examples := schema.get("examples"):
            return str(examples[(self.number - 1) % len(examples)])
        if (name := schema.get("format", "")) in _FORMATS:
            return _FORMATS[name](self.number)
        text = _text(self.number, self.choices)
        return text.ljust(schema.get("minLength", 0), "0")[: schema.get("maxLength")]


def _text(number: int, choices: Sequence[str] | None) -> str:
    # Digits suit a vote's `key` function whether it reads a text or a number.
    return choices[(number - 1) % len(choices)] if choices else str(1001 * number)
