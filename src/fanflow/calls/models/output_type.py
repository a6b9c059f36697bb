"""The type of an Agent's `output`: the schema that a model is shown, and its answer's check."""

import json
import operator
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any

import typing_extensions
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from fanflow.errors import FlowError

ANSWER = "final_answer"  # The name under which a model is shown a schema.
MAX_FAULTS = 5

_WRAPPER = "answer"
_DEFINITIONS = ["$defs", "definitions"]


class SchemaMismatch(FlowError):
    """A reply does not fit its schema."""

    code = "INVALID_REPLY"


class OutputType:
    """Providers take only an object, so any other type is asked for as the one field of one."""

    def __init__(self, given: object) -> None:
        schema, self._check = _of_schema(given) if isinstance(given, Mapping) else _of_type(given)
        self._is_wrapped = schema.get("type") != "object" or "properties" not in schema
        if self._is_wrapped:
            shared = {key: schema.pop(key) for key in _DEFINITIONS if key in schema}
            fields = {"properties": {_WRAPPER: schema}, "required": [_WRAPPER]}
            schema = {"type": "object", **fields, **shared}
        self.schema = {"description": "Your final answer.", **schema, "title": ANSWER}

    @property
    def instruction(self) -> str:
        shown = {key: value for key, value in self.schema.items() if key != "title"}
        schema = json.dumps(shown, ensure_ascii=False)
        return f"Give your final answer as a JSON object that fits this schema:\n{schema}"

    def fit(self, value: object) -> Any:
        """The value, validated, as plain JSON. Raises Misfit."""
        if value is None:
            raise SchemaMismatch("it is not JSON")
        if self._is_wrapped and isinstance(value, dict) and value.keys() == {_WRAPPER}:
            value = value[_WRAPPER]
        return self._check(value)


Check = Callable[[Any], Any]


def _of_type(given: object) -> tuple[dict[str, Any], Check]:
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(_describable(given))
        schema = adapter.json_schema()
    except RecursionError:
        raise _unusable("a TypedDict that holds itself must be typing_extensions'") from None
    except (PydanticUserError, NameError, TypeError) as error:
        raise _unusable(str(error).splitlines()[0]) from None

    def check(value: object) -> Any:
        try:
            valid = adapter.validate_json(json.dumps(value, default=str))
        except ValidationError as error:
            raise _misfit((each["loc"], each["msg"]) for each in error.errors()) from None
        return json.loads(adapter.dump_json(valid, by_alias=True))

    root = schema.pop("$ref", "").removeprefix("#/$defs/")  # That of a type that holds itself.
    return (schema["$defs"][root] | schema if root else schema), check


def _of_schema(given: Mapping[str, Any]) -> tuple[dict[str, Any], Check]:
    from jsonschema import SchemaError, validators  # A tenth of a second.
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    schema = dict(given)
    kind = validators.validator_for(schema)
    try:
        kind.check_schema(schema)
    except SchemaError as error:
        raise _unusable(f"at {error.json_path}, {error.message}") from None
    if not schema.keys() & {"type", "properties", "enum", "anyOf", "oneOf", "allOf", "$ref"}:
        raise _unusable("as a JSON Schema it has no `type`, and so anything would fit")
    validator = kind(schema, registry=Registry())  # With none, it would fetch a remote `$ref`.

    def check(value: Any) -> Any:
        try:
            faults = [(each.path, each.message) for each in validator.iter_errors(value)]
        except Unresolvable as error:
            raise _unusable(f"its `$ref` to {error.ref} leads nowhere in it") from None
        if faults:
            raise _misfit(faults)
        return value

    return ({"type": "object"} if "properties" in schema else {}) | schema, check


def _describable(kind: Any) -> Any:
    """Before Python 3.12, pydantic takes only the TypedDict of typing_extensions."""
    if typing.is_typeddict(kind) and not hasattr(kind, "__type_params__"):
        hints = typing.get_type_hints(kind, include_extras=True)
        fields = {name: _describable(hint) for name, hint in hints.items()}
        fields |= {name: typing.NotRequired[fields[name]] for name in kind.__optional_keys__}
        twin = typing.cast(Any, typing_extensions.TypedDict)(kind.__name__, fields)
        twin.__doc__ = kind.__doc__
        return twin
    parts = tuple(map(_describable, typing.get_args(kind)))
    if parts == typing.get_args(kind):
        return kind
    if (origin := typing.get_origin(kind)) is types.UnionType:
        return reduce(operator.or_, parts)
    return origin[parts if parts[1:] else parts[0]]


def _misfit(faults: Iterable[tuple[Iterable[object], str]]) -> SchemaMismatch:
    lines = [": ".join(filter(None, (".".join(map(str, at)), why[:200]))) for at, why in faults]
    return SchemaMismatch("; ".join(lines[:MAX_FAULTS]))


def _unusable(why: str) -> FlowError:
    hint = "give a pydantic model, a dataclass, a TypedDict or a JSON Schema"
    return FlowError(f"the Agent's `output` cannot be used: {why}", code="BAD_SETTING", hint=hint)
