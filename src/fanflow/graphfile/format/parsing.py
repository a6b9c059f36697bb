"""Converts a YAML document to typed fields, and words each validation error in the file's terms."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from fanflow.errors import InvalidGraph, Problem
from fanflow.graphfile.format.compiled import without_version
from fanflow.graphfile.format.document import INVALID_FILE, Document, Where
from fanflow.graphfile.format.fields import CUSTOM_ERROR, MAX_NODES, GraphFile, Section
from fanflow.graphfile.format.hints import Suggester

MAX_QUOTE_LENGTH = 60
EXPECTED_BY_ERROR_TYPE = {
    "string": "text",
    "int": "a whole number",
    "float": "a number",
    "finite": "a number",
    "bool": "true or false",
    "list": "a list",
    "dict": "a mapping",
    "model": "a mapping",
}
HINTS = {
    "text": "put it in quotes",
    "a list": "write it as [one, two], or with a dash before each item",
    "a mapping": "write it as {field: value}, or with one indented field on each line",
}


@dataclass(frozen=True)
class ParsedFile:
    """A file's fields, and the problems found in parsing them.

    The fields named in `invalid_fields` were dropped, and have their default values in `file`.
    """

    file: GraphFile
    problems: list[Problem]
    invalid_fields: set[str]


def parse(document: Document) -> ParsedFile:
    """Parse a document's fields. Raise InvalidGraph if too little is valid to check the rest."""
    data = without_version(_graph_data(document), document)
    try:
        return ParsedFile(_validated(data, document), [], set())
    except ValidationError as invalid:
        errors = invalid.errors(include_url=False)
    suggester = Suggester()
    problems = [_problem(error, data, document, suggester) for error in errors]
    invalid_fields = {field for error in errors for field in _discard(data, error)}
    with suppress(ValidationError):
        return ParsedFile(_validated(data, document), problems, invalid_fields)
    raise InvalidGraph(problems)


def _validated(data: dict[str, Any], document: Document) -> GraphFile:
    file = GraphFile.model_validate(data)
    branches = sum(len(group.branches) for group in file.parallel_groups)
    for count, things, at in (
        (len(file.nodes), "nodes", document.at("nodes")),
        (branches, "branches", document.at("parallel_groups")),
    ):
        if count > MAX_NODES:
            message = f"the graph has {count:,} {things}, and the limit is {MAX_NODES:,}"
            raise InvalidGraph([Problem(INVALID_FILE, message, "split it into several graphs", at)])
    return file


def _graph_data(document: Document) -> dict[str, Any]:
    data = document.data()
    if not isinstance(data, dict):
        message = "the file is empty" if data is None else f"the file holds {_value_text(data)}"
        hint = "a graph is a mapping with `id`, `nodes` and `edges`"
        raise InvalidGraph([Problem(INVALID_FILE, message, hint, document.at())])
    return {key: value for key, value in data.items() if not key.startswith("x-")}


def _problem(error: ErrorDetails, data: Any, document: Document, suggester: Suggester) -> Problem:
    where = [step for step in error["loc"] if step != "[key]"]
    at, field = document.at(*where), str(where[-1])
    if error["type"] == "extra_forbidden":
        *_, (_, section) = _sections(where)
        known = [info.alias or name for name, info in section.model_fields.items()]
        hint = suggester.hint(field, known, f"the fields here are {', '.join(known)}")
        message = f"{_field_text(where[:-1], data)} has the unknown field {_value_text(field)}"
        return Problem("UNKNOWN_FIELD", f"{message}, which is ignored", hint, at, "warning")
    if error["type"] == "missing":
        message = f"{_field_text(where[:-1], data)} has no `{field}`"
        return Problem(INVALID_FILE, message, f"add `{field}`, with a value", at)
    expected, hint = _expectation(error, suggester)
    message = f"{_field_text(where, data)} must be {expected}, not {_value_text(error['input'])}"
    return Problem(INVALID_FILE, message, hint, at)


def _expectation(error: ErrorDetails, suggester: Suggester) -> tuple[str, str]:
    """Return a description of the value that was expected, and a hint."""
    context = error.get("ctx", {})
    if error["type"] == CUSTOM_ERROR:
        return context["expected"], context["hint"]
    if error["type"] == "literal_error":
        choices = re.findall(r"'(\w+)'", context["expected"])
        hint = suggester.hint(str(error["input"])[:MAX_QUOTE_LENGTH].lower(), choices, "choose one")
        return f"one of {', '.join(choices)}", hint
    if error["loc"][-1] in ("from", "to") and isinstance(error["input"], list):
        return "one name", "write an edge for each"
    expected = EXPECTED_BY_ERROR_TYPE.get(error["type"].partition("_")[0])
    expected = expected or error["msg"].removeprefix("Input should be ")
    return expected, HINTS.get(expected, f"give a value that is {expected}")


def _field_text(where: Where, data: Any) -> str:
    """Name a field for a message, as in: `runner.mode` of node "draft"."""
    owner = None
    if len(where) > 1 and isinstance(where[1], int):
        noun = {"nodes": "node", "edges": "edge"}.get(str(where[0]), "group")
        item = data[where[0]][where[1]]
        name = item.get("id") if isinstance(item, dict) else None
        owner = f"{noun} {_value_text(name) if isinstance(name, str) else where[1] + 1}"
        where = where[2:]
    field = ".".join(step for step in where if isinstance(step, str))
    item = "an item in " if where and isinstance(where[-1], int) else ""
    return " of ".join(filter(None, [field and f"{item}`{field}`", owner])) or "the graph"


def _value_text(value: object) -> str:
    if isinstance(value, str):
        text = value if len(value) <= MAX_QUOTE_LENGTH else f"{value[:MAX_QUOTE_LENGTH]}…"
        return f'"{text}"' if text.isprintable() else ascii(text)
    return "empty" if value is None else "a list" if isinstance(value, list) else "a mapping"


def _sections(where: Where) -> Iterator[tuple[int, type[Section]]]:
    """For each step of a path that is a field, yield its index and the Section that has it."""
    kind: Any = GraphFile
    for index, step in enumerate(where):
        if isinstance(kind, type) and issubclass(kind, Section):
            yield index, kind
            field = kind.model_fields.get(str(step))
            kind = field and field.annotation
            if type(None) in get_args(kind):
                kind = get_args(kind)[0]
        elif arguments := get_args(kind):  # A list's items, or a mapping's values.
            kind = arguments[-1]


def _discard(data: Any, error: ErrorDetails) -> set[str]:
    """Delete an invalid field from `data`, so that the others can still be checked.

    Returns the names to add to `ParsedFile.invalid_fields`.
    """
    where = error["loc"]
    if error["type"] == "extra_forbidden":
        last, invalid_fields = len(where) - 1, set()
    else:
        last = max(index for index, _ in _sections(where))
        invalid_fields = {str(where[last])}
        if where[0] == "state_schema":  # Drop the whole key: its type and merge go together.
            last, invalid_fields = min(1, len(where) - 1), {"state_schema"}
    with suppress(KeyError):  # The field is missing, or was dropped with another invalid one.
        for step in where[:last]:
            data = data[step]
        del data[where[last]]
    return invalid_fields
