"""An Agent's `output` type: the JSON Schema that the model is shown, and validation against it."""

import json
import operator
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from typing import Any, NamedTuple

import typing_extensions
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from fanflow.errors import FlowError, closest_match

ANSWER_TOOL = "final_answer"  # The name of the schema, or of the tool, that a model answers with.
MAX_ERRORS_SHOWN = 5

_WRAPPER_FIELD = "answer"
_DEFINITIONS = ["$defs", "definitions"]
# With any of these keywords, an object may have fields that its `properties` do not list.
_MORE_FIELDS = {"patternProperties", "allOf", "anyOf", "oneOf", "if", "dependentSchemas"}

_Validator = Callable[[Any], Any]


class SchemaMismatch(FlowError):
    """A model's answer does not match its schema."""

    code = "INVALID_REPLY"


class OutputType:
    """The schema and validator for a Python type or a JSON Schema.

    Providers accept only an object schema, so any other type is wrapped in an object of one field.
    """

    def __init__(self, given: object) -> None:
        if isinstance(given, Mapping):
            schema, self._validate = _from_schema(given)
        else:
            schema, self._validate = _from_type(given)
        self._is_wrapped = schema.get("type") != "object" or "properties" not in schema
        if self._is_wrapped:
            shared = {key: schema.pop(key) for key in _DEFINITIONS if key in schema}
            fields = {"properties": {_WRAPPER_FIELD: schema}, "required": [_WRAPPER_FIELD]}
            schema = {"type": "object", **fields, **shared}
        self.schema = {"description": "Your final answer.", **schema, "title": ANSWER_TOOL}

    @property
    def instruction(self) -> str:
        """The system instruction that asks for an answer in this schema."""
        shown = {key: value for key, value in self.schema.items() if key != "title"}
        schema = json.dumps(shown, ensure_ascii=False)
        return f"Give your final answer as a JSON object that fits this schema:\n{schema}"

    def validate(self, value: object, *, allows_remarks: bool = False) -> Any:
        """Return the validated value as plain JSON, or raise SchemaMismatch.

        With `allows_remarks`, an object that omits a field may still have a remark of its own.
        """
        if self._is_wrapped and not (isinstance(value, dict) and self._is_wrapper(value)):
            value = {_WRAPPER_FIELD: value}
        answer: Any = value
        valid = self._validate(answer[_WRAPPER_FIELD] if self._is_wrapped else answer)
        unknown = _misplaced_keys(value, self.schema, self.schema, ())
        if misplaced := [each for each in unknown if not (allows_remarks and each.is_remark)]:
            raise _mismatch((each.path, each.reason) for each in misplaced)
        return valid

    def _is_wrapper(self, value: Mapping[str, Any]) -> bool:
        """Return whether an object holds the answer, as opposed to being the answer."""
        wrapped = self.schema["properties"][_WRAPPER_FIELD]
        options = [_resolved(each, self.schema) for each in _options_of(wrapped) or [wrapped]]
        takes_objects = any("object" in each.get("type", "object") for each in options)
        return _WRAPPER_FIELD in value and not (takes_objects and len(value) > 1)


class _UnknownKey(NamedTuple):
    path: tuple[object, ...]
    reason: str
    is_remark: bool
    """Whether it is a text or number beside real fields, with a name unlike any omitted one's."""


def _misplaced_keys(
    value: object, schema: Any, root: Mapping[str, Any], path: tuple[object, ...]
) -> Iterator[_UnknownKey]:
    """Yield each unknown key of an object that also omits a field.

    The key may hold what that field should. Validation would ignore it, and use the default.
    """
    if not isinstance(schema, Mapping) or not isinstance(value, dict | list):
        return
    schema = _resolved(schema, root)
    kind = "object" if isinstance(value, dict) else "array"
    if options := [each for each in _options_of(schema) if each.get("type", kind) == kind]:
        yield from min(([*_misplaced_keys(value, each, root, path)] for each in options), key=len)
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _misplaced_keys(item, schema.get("items"), root, (*path, index))
        return
    fields, others = schema.get("properties", {}), schema.get("additionalProperties")
    omitted = [name for name in fields if name not in value]
    expects_more = schema.keys() & _MORE_FIELDS or (others is True and value.keys() & fields)
    for key, each in value.items():
        if key in fields or isinstance(others, Mapping):
            yield from _misplaced_keys(each, fields.get(key, others), root, (*path, key))
        elif omitted and not expects_more:
            is_misspelt = closest_match(key.lower(), map(str.lower, omitted))
            is_remark = type(each) in (str, int, float) and len(omitted) < len(fields)
            reason = f"there is no such field (left out: {', '.join(omitted)})"
            yield _UnknownKey((*path, key), reason, is_remark and not is_misspelt)


def _resolved(schema: Mapping[str, Any], root: Mapping[str, Any]) -> Any:
    if not (reference := schema.get("$ref")):
        return schema
    group, _, name = reference.removeprefix("#/").partition("/")
    return root if reference == "#" else root.get(group, {}).get(name, {})


def _options_of(schema: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    options = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    return [each for each in options if isinstance(each, Mapping)]


def _from_type(given: object) -> tuple[dict[str, Any], _Validator]:
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(_for_pydantic(given))
        schema = adapter.json_schema()
    except RecursionError:
        raise _bad_output_type("a recursive TypedDict must come from typing_extensions") from None
    except (PydanticUserError, NameError, TypeError) as error:
        raise _bad_output_type(str(error).splitlines()[0]) from None

    def validate(value: object) -> Any:
        try:
            valid = adapter.validate_json(json.dumps(value, default=str))
        except ValidationError as error:
            raise _mismatch((each["loc"], each["msg"]) for each in error.errors()) from None
        return json.loads(adapter.dump_json(valid, by_alias=True))

    root = schema.pop("$ref", "").removeprefix("#/$defs/")  # A recursive type's root is a `$ref`.
    return (schema["$defs"][root] | schema if root else schema), validate


def _from_schema(given: Mapping[str, Any]) -> tuple[dict[str, Any], _Validator]:
    schema = dict(given)
    validate = schema_validator(dict(given), _bad_output_type)
    if not schema.keys() & {"type", "properties", "enum", "anyOf", "oneOf", "allOf", "$ref"}:
        raise _bad_output_type("the JSON Schema has no `type`, so any answer would match it")
    return ({"type": "object"} if "properties" in schema else {}) | schema, validate


def schema_validator(schema: dict[str, Any], bad_schema: Callable[[str], Exception]) -> _Validator:
    """Return a function that returns a value if it fits a JSON Schema, or raises SchemaMismatch.

    `bad_schema` makes the error for a fault in the schema itself, given the reason.
    """
    from jsonschema import SchemaError, validators  # Takes 0.1 s to import.
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    if not isinstance(schema.get("$schema", ""), str):
        raise bad_schema("its `$schema` is not a URL")
    kind = validators.validator_for(schema)
    try:
        kind.check_schema(schema)
    except SchemaError as error:
        raise bad_schema(f"at {error.json_path}, {error.message}") from None
    except RecursionError:
        raise bad_schema("it is nested too deeply") from None
    # Without a registry, the validator would fetch a remote `$ref`.
    validator = kind(schema, registry=Registry())

    def validate(value: Any) -> Any:
        try:
            errors = [(each.path, each.message) for each in validator.iter_errors(value)]
        except Unresolvable as error:
            raise bad_schema(f"its `$ref` to {error.ref} is not in the schema") from None
        except RecursionError:
            raise bad_schema("a `$ref` leads back to itself") from None
        if errors:
            raise _mismatch(errors)
        return value

    return validate


def _for_pydantic(kind: Any) -> Any:
    """Replace each `typing.TypedDict` in a type with an equal one from typing_extensions.

    Before Python 3.12, pydantic accepts only the latter.
    """
    if typing.is_typeddict(kind) and not hasattr(kind, "__type_params__"):
        hints = typing.get_type_hints(kind, include_extras=True)
        fields = {name: _for_pydantic(hint) for name, hint in hints.items()}
        fields |= {name: typing.NotRequired[fields[name]] for name in kind.__optional_keys__}
        converted = typing.cast(Any, typing_extensions.TypedDict)(kind.__name__, fields)
        converted.__doc__ = kind.__doc__
        return converted
    parts = tuple(map(_for_pydantic, typing.get_args(kind)))
    if parts == typing.get_args(kind):
        return kind
    if (origin := typing.get_origin(kind)) is types.UnionType:
        return reduce(operator.or_, parts)
    return origin[parts if parts[1:] else parts[0]]


def _mismatch(errors: Iterable[tuple[Iterable[object], str]]) -> SchemaMismatch:
    lines = [": ".join(filter(None, (".".join(map(str, at)), why[:200]))) for at, why in errors]
    return SchemaMismatch("; ".join(lines[:MAX_ERRORS_SHOWN]))


def _bad_output_type(why: str) -> FlowError:
    hint = "give a pydantic model, a dataclass, a TypedDict or a JSON Schema"
    return FlowError(f"the Agent's `output` cannot be used: {why}", code="BAD_SETTING", hint=hint)
