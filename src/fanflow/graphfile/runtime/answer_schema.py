"""The schema of a node's answer: asking a model for it, validating it, and formatting it as text.

The schemas and texts here are sent to models, so changing them invalidates recorded replies.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError, WithJsonSchema

from fanflow.calls.models.output_type import ANSWER_TOOL, SchemaMismatch
from fanflow.graphfile.format.fields import StateKey, StateType

NOT_AN_OBJECT = "it is not a JSON object"

# A list accepts any item, but its schema asks for strings: otherwise small models invent objects.
_ITEM = WithJsonSchema({"type": "string"})
TYPES: dict[StateType, TypeAdapter[Any]] = {
    "string": TypeAdapter(str),
    "integer": TypeAdapter(int),
    "float": TypeAdapter(FiniteFloat),
    "list": TypeAdapter(list[Annotated[Any, _ITEM]]),
    "dict": TypeAdapter(dict[str, Any]),
}


@dataclass(frozen=True)
class AnswerSchema:
    """The keys that a node's answer must have, and their types.

    The `count_keys` are not asked for: each is set to the length of the list `counted_list`.
    """

    fields: Mapping[str, TypeAdapter[Any]]
    counted_list: str = ""
    count_keys: Sequence[str] = ()

    def json_schema(self) -> dict[str, Any]:
        """Return the JSON Schema that the model is asked to follow."""
        return {
            "title": ANSWER_TOOL,
            "description": "Your final answer.",
            "type": "object",
            "properties": {name: adapter.json_schema() for name, adapter in self.fields.items()},
            "required": list(self.fields),
        }

    def validate(self, reply: object, *, partial: bool = False) -> dict[str, Any]:
        """Return a reply's validated values, with the counts added, or raise SchemaMismatch.

        With `partial`, keys may be missing.
        """
        if not isinstance(reply, Mapping):
            raise SchemaMismatch(NOT_AN_OBJECT)
        values, errors = {}, []
        for name, adapter in self.fields.items():
            try:
                if name in reply:
                    values[name] = adapter.validate_python(reply[name])
                elif not partial:
                    errors.append(f'"{name}" is missing')
            except ValidationError as error:
                errors.append(f'"{name}" {error.errors()[0]["msg"].removeprefix("Input ")}')
        if errors:
            raise SchemaMismatch("; ".join(errors))
        if self.counted_list in values:
            values |= dict.fromkeys(self.count_keys, len(values[self.counted_list]))
        return values

    def text_of(self, values: Mapping[str, Any]) -> str:
        """Format the values as the answer that the next node reads.

        If exactly one value is not a number, the text is that value alone.
        """
        given = {name: values[name] for name in self.fields if name in values}
        texts = [value for value in given.values() if not isinstance(value, int | float)]
        if len(texts) == 1:
            return value_as_text(texts[0])
        return "\n\n".join(f"{name}:\n{value_as_text(value)}" for name, value in given.items())


def answer_schema_for(keys: Sequence[str], schema: Mapping[str, StateKey]) -> AnswerSchema:
    """Return the schema of the answer of a node that writes these state keys."""
    lists = [key for key in keys if schema[key].type == "list"]
    count_keys = [key for key in keys if schema[key].type == "integer" and key.endswith("_count")]
    if len(lists) != 1:
        return AnswerSchema({key: TYPES[schema[key].type] for key in keys})
    fields = {key: TYPES[schema[key].type] for key in keys if key not in count_keys}
    return AnswerSchema(fields, lists[0], count_keys)


def verdict_fields(routes: Sequence[str]) -> dict[str, TypeAdapter[Any]]:
    """Return the fields of a judge's answer.

    The reason comes first, so that the model reasons before it scores.
    """
    route: Any = Literal[tuple(routes)]
    return {
        "reason": TYPES["string"],
        "suggestions": TypeAdapter(list[str]),
        "score": TypeAdapter(Annotated[float, Field(ge=0, le=1)]),
        "route": TypeAdapter(route),
    }


def value_as_text(value: object) -> str:
    """Format a state value for a prompt: a list as bullet points, and other data as JSON."""
    if value is None or value == []:
        return "(none)"
    if isinstance(value, list):
        return "\n".join(f"- {_inline(item)}" for item in value)
    return _inline(value)


def _inline(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
