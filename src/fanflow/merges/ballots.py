"""Reads the ballot that a branch casts: from its text, a field of its data, or a function."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from fanflow.errors import FlowError
from fanflow.graph.results import BranchResult
from fanflow.merges.choices import choice_in
from fanflow.merges.equality import comparable, plain_text
from fanflow.merges.final_answer import final_answer
from fanflow.merges.vote_result import ballot_json
from fanflow.state.json_values import to_jsonable

MAX_CACHED_LENGTH = 20_000

Key = str | Sequence[str] | Callable[[BranchResult], Any] | None
Path = tuple[str, ...]

ABSENT: Any = object()
"""The value of a field that an object does not have."""

_OBJECT = "\0object"


@dataclass(frozen=True, slots=True)
class Ballot:
    """A value that a branch votes for. Two ballots agree if their `identity` is the same."""

    value: Any
    identity: str
    original: object = None
    """What a `key` function returned, before it was converted to JSON types."""

    @property
    def has_fields(self) -> bool:
        """Whether this is an object, whose fields are each voted on. All such ballots agree."""
        return self.identity == _OBJECT

    @property
    def whole_identity(self) -> str:
        """The identity by which objects too agree only if they are equal."""
        return comparable(self.value) if self.has_fields else self.identity


def ballot_of(result: BranchResult, key: Key, choices: tuple[str, ...] | None) -> Ballot | None:
    """Return a branch's ballot, or None if it is empty. Raise if the branch has none to cast."""
    data = result.output.get("output_data")
    if callable(key):
        value = key(result)
    elif isinstance(key, str):
        if (value := _field(data, key)) is ABSENT:
            raise FlowError(f'its data has no "{key}"')
    elif key:
        return field_ballot(_projection(to_jsonable(data), key))
    elif data is not None and _is_json_of(result.text, data):
        value = _only_value(data) if choices else data
        if isinstance(value, Mapping):
            return field_ballot(to_jsonable(value))
    else:
        read = _cached_text_ballot if len(result.text) <= MAX_CACHED_LENGTH else text_ballot
        return read(result.text, choices)
    if value is None or (isinstance(value, str) and not value):
        return None
    if choices:
        return text_ballot(value if isinstance(value, str) else ballot_json(value), choices)
    if callable(key):
        return Ballot(to_jsonable(value), ballot_json(to_jsonable(value)), value)
    value = to_jsonable(value)
    return _normalized(value) if isinstance(value, str) else Ballot(value, comparable(value))


def as_earlier(ballot: Ballot, earlier: Iterable[Ballot]) -> Ballot:
    """Return the earlier ballot whose original equals this one's, as two sets may, or this one."""
    kind = type(ballot.original)
    if kind in (type(None), str):
        return ballot
    return next(
        (e for e in earlier if type(e.original) is kind and e.original == ballot.original), ballot
    )


def text_ballot(text: str, choices: tuple[str, ...] | None) -> Ballot | None:
    """Return the ballot in a reply, or None if it is empty. Raise if it gives no choice."""
    if not choices:
        return _normalized(final_answer(text))
    if choice := choice_in(text, choices):
        return Ballot(choice, comparable(choice))
    raise FlowError("it gave none of the choices")


def field_ballot(value: Any) -> Ballot:
    """Return the ballot for one value in a record. A null counts, and so does a missing field."""
    if isinstance(value, dict):
        return Ballot(value, _OBJECT)
    return Ballot(value, "\0absent" if value is ABSENT else comparable(value))


def value_at(record: object, path: Sequence[str]) -> Any:
    """Return the value at a path in nested objects, or ABSENT."""
    for name in path:
        record = record.get(name, ABSENT) if isinstance(record, Mapping) else ABSENT
    return record


def record_of(values: Mapping[Path, Any]) -> dict[str, Any]:
    """Return the nested object that has these values, without the ones that are ABSENT."""
    record: dict[str, Any] = {}
    for (*parents, name), value in values.items():
        inner = record
        for parent in parents:
            inner = inner.setdefault(parent, {})
        if value is not ABSENT:
            inner[name] = value
    return record


# A join counts all the ballots again each time that a branch ends.
_cached_text_ballot = lru_cache(maxsize=1024)(text_ballot)


def _normalized(text: str) -> Ballot | None:
    identity = comparable(text)
    value = plain_text(text) if identity.startswith(("[", "{")) else identity
    return Ballot(value, identity) if identity else None


def _is_json_of(text: str, data: object) -> bool:
    """Return whether an answer is typed. An agent's data may instead only go with its text."""
    with suppress(ValueError, RecursionError):
        return not text or json.loads(text) == to_jsonable(data)
    return False


def _only_value(data: Any) -> Any:
    if not isinstance(data, Mapping):
        return data
    return next(iter(data.values())) if len(data) == 1 else ballot_json(data)


def _path(data: object, key: str) -> Path:
    return (key,) if isinstance(data, Mapping) and key in data else tuple(key.split("."))


def _field(data: object, key: str) -> Any:
    return value_at(data, _path(data, key))


def _projection(data: object, keys: Sequence[str]) -> dict[str, Any]:
    values = {_path(data, key): _field(data, key) for key in keys}
    if all(each is ABSENT for each in values.values()):
        raise FlowError(f'its data has no "{keys[0]}"')
    return record_of({path: each for path, each in values.items() if each is not ABSENT})
