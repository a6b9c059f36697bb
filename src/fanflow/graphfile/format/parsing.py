"""From a document to typed fields, saying in the file's own words what does not fit."""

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
from fanflow.graphfile.format.fields import MAX_NODES, GraphFile, Section
from fanflow.graphfile.format.hints import Guesser

MAX_QUOTE_LENGTH = 60
WANTED = {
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
class Parsed:
    """`unread` names the fields that were faulty, and so are at their defaults in `file`."""

    file: GraphFile
    problems: list[Problem]
    unread: set[str]


def parse(document: Document) -> Parsed:
    """Raises InvalidGraph where too little can be read to check the rest."""
    data = without_version(_graph_data(document), document)
    try:
        return Parsed(_validated(data, document), [], set())
    except ValidationError as error:
        faults = error.errors(include_url=False)
    guesser = Guesser()
    problems = [_problem(fault, data, document, guesser) for fault in faults]
    unread = {field for fault in faults for field in _discard(data, fault)}
    with suppress(ValidationError):
        return Parsed(_validated(data, document), problems, unread)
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
            raise InvalidGraph([Problem(INVALID_FILE, message, "split it into several", at)])
    return file


def _graph_data(document: Document) -> dict[str, Any]:
    data = document.data()
    if not isinstance(data, dict):
        message = "the file is empty" if data is None else f"the file holds {_shown(data)}"
        hint = "a graph is a mapping with `id`, `nodes` and `edges`"
        raise InvalidGraph([Problem(INVALID_FILE, message, hint, document.at())])
    return {key: value for key, value in data.items() if not key.startswith("x-")}


def _problem(fault: ErrorDetails, data: Any, document: Document, guesser: Guesser) -> Problem:
    where = [step for step in fault["loc"] if step != "[key]"]
    at, field = document.at(*where), str(where[-1])
    if fault["type"] == "extra_forbidden":
        *_, (_, section) = _sections(where)
        known = [info.alias or name for name, info in section.model_fields.items()]
        hint = guesser.hint(field, known, f"the fields here are {', '.join(known)}")
        message = f"{_subject(where[:-1], data)} has the unknown field {_shown(field)}"
        return Problem("UNKNOWN_FIELD", f"{message}, which is ignored", hint, at, "warning")
    if fault["type"] == "missing":
        message = f"{_subject(where[:-1], data)} has no `{field}`"
        return Problem(INVALID_FILE, message, f"add `{field}`, with a value", at)
    wanted, hint = _wanted(fault, guesser)
    message = f"{_subject(where, data)} must be {wanted}, not {_shown(fault['input'])}"
    return Problem(INVALID_FILE, message, hint, at)


def _wanted(fault: ErrorDetails, guesser: Guesser) -> tuple[str, str]:
    """What a value should have been, and the fix."""
    context = fault.get("ctx", {})
    if fault["type"] == "ours":
        return context["wanted"], context["hint"]
    if fault["type"] == "literal_error":
        choices = re.findall(r"'(\w+)'", context["expected"])
        hint = guesser.hint(str(fault["input"])[:MAX_QUOTE_LENGTH].lower(), choices, "choose one")
        return f"one of {', '.join(choices)}", hint
    if fault["loc"][-1] in ("from", "to") and isinstance(fault["input"], list):
        return "one name", "write an edge for each"
    wanted = WANTED.get(fault["type"].partition("_")[0])
    wanted = wanted or fault["msg"].removeprefix("Input should be ")
    return wanted, HINTS.get(wanted, f"give a value that is {wanted}")


def _subject(where: Where, data: Any) -> str:
    """Such as: `runner.mode` of node "draft"."""
    owner = None
    if len(where) > 1 and isinstance(where[1], int):
        noun = {"nodes": "node", "edges": "edge"}.get(str(where[0]), "group")
        item = data[where[0]][where[1]]
        name = item.get("id") if isinstance(item, dict) else None
        owner = f"{noun} {_shown(name) if isinstance(name, str) else where[1] + 1}"
        where = where[2:]
    field = ".".join(step for step in where if isinstance(step, str))
    item = "an item in " if where and isinstance(where[-1], int) else ""
    return " of ".join(filter(None, [field and f"{item}`{field}`", owner])) or "the graph"


def _shown(value: object) -> str:
    if isinstance(value, str):
        text = value if len(value) <= MAX_QUOTE_LENGTH else f"{value[:MAX_QUOTE_LENGTH]}…"
        return f'"{text}"' if text.isprintable() else ascii(text)
    return "empty" if value is None else "a list" if isinstance(value, list) else "a mapping"


def _sections(where: Where) -> Iterator[tuple[int, type[Section]]]:
    """Each step of a path that is a field, and the section that it is a field of."""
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


def _discard(data: Any, fault: ErrorDetails) -> set[str]:
    """Drop a faulty field, so that the others can still be checked. Gives its name."""
    where = fault["loc"]
    if fault["type"] == "extra_forbidden":
        last, unread = len(where) - 1, set()
    else:
        last = max(index for index, _ in _sections(where))
        unread = {str(where[last])}
        if where[0] == "state_schema":  # A key's type and merge mean nothing apart.
            last, unread = min(1, len(where) - 1), {"state_schema"}
    with suppress(KeyError):  # It is missing, or went with another faulty field.
        for step in where[:last]:
            data = data[step]
        del data[where[last]]
    return unread
