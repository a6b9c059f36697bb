"""The typed values that a node gives: asking for them, checking them, and showing them as text."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError, WithJsonSchema

from fanflow.calls.models.output_type import ANSWER, SchemaMismatch
from fanflow.graphfile.format.fields import StateKey, StateType

# Any item is accepted, but texts are asked for: left free, a small model invents long objects.
_ITEM = WithJsonSchema({"type": "string"})
TYPES: dict[StateType, TypeAdapter[Any]] = {
    "string": TypeAdapter(str),
    "integer": TypeAdapter(int),
    "float": TypeAdapter(FiniteFloat),
    "list": TypeAdapter(list[Annotated[Any, _ITEM]]),
    "dict": TypeAdapter(dict[str, Any]),
}


@dataclass(frozen=True)
class Form:
    """The keys that a node must fill in. Each of `counts` is the length of the list `counted`."""

    fields: Mapping[str, TypeAdapter[Any]]
    counted: str = ""
    counts: Sequence[str] = ()

    def json_schema(self) -> dict[str, Any]:
        return {
            "title": ANSWER,
            "description": "Your final answer.",
            "type": "object",
            "properties": {name: kind.json_schema() for name, kind in self.fields.items()},
            "required": list(self.fields),
        }

    def filled(self, reply: object, *, partly: bool = False) -> dict[str, Any]:
        """A reply's values, with the counts added. Raises Misfit."""
        if not isinstance(reply, Mapping):
            raise SchemaMismatch("it is not a JSON object")
        values, faults = {}, []
        for name, kind in self.fields.items():
            try:
                if name in reply:
                    values[name] = kind.validate_python(reply[name])
                elif not partly:
                    faults.append(f'"{name}" is missing')
            except ValidationError as error:
                faults.append(f'"{name}" {error.errors()[0]["msg"].removeprefix("Input ")}')
        if faults:
            raise SchemaMismatch("; ".join(faults))
        if self.counted in values:
            values |= dict.fromkeys(self.counts, len(values[self.counted]))
        return values

    def text_of(self, values: Mapping[str, Any]) -> str:
        """The values as the answer that the next node reads. Numbers do not clutter a lone text."""
        given = {name: values[name] for name in self.fields if name in values}
        texts = [value for value in given.values() if not isinstance(value, int | float)]
        if len(texts) == 1:
            return value_as_text(texts[0])
        return "\n\n".join(f"{name}:\n{value_as_text(value)}" for name, value in given.items())


def form_for(keys: Sequence[str], schema: Mapping[str, StateKey]) -> Form:
    lists = [key for key in keys if schema[key].type == "list"]
    counts = [key for key in keys if schema[key].type == "integer" and key.endswith("_count")]
    if len(lists) != 1:
        return Form({key: TYPES[schema[key].type] for key in keys})
    fields = {key: TYPES[schema[key].type] for key in keys if key not in counts}
    return Form(fields, lists[0], counts)


def verdict_fields(routes: Sequence[str]) -> dict[str, TypeAdapter[Any]]:
    """The reason comes first, so that a model has thought before it scores."""
    route: Any = Literal[tuple(routes)]
    return {
        "reason": TYPES["string"],
        "suggestions": TypeAdapter(list[str]),
        "score": TypeAdapter(Annotated[float, Field(ge=0, le=1)]),
        "route": TypeAdapter(route),
    }


def value_as_text(value: object) -> str:
    if value is None or value == []:
        return "(none)"
    if isinstance(value, list):
        return "\n".join(f"- {_inline(item)}" for item in value)
    return _inline(value)


def _inline(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
