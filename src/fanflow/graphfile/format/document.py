"""Parses YAML text into plain data, and keeps the line number of every value.

Every scalar stays a string, so that a node may be named `no`. The fields decide what is a number.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import yaml

from fanflow.errors import InvalidGraph, Problem

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 32
# For these two limits, an alias counts as its full expansion.
MAX_VALUES = 100_000
MAX_CHARACTERS = 4 * MAX_BYTES

INVALID_FILE = "INVALID_FILE"
NULLS = ("", "~", "null", "Null", "NULL")
TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "seq", "map")}

# Syntax mistakes that are hard to see, and that the YAML parser's own message does not explain.
NO_BREAK_SPACE = ("has a no-break space (U+00A0)", "replace it with a plain space")
SYNTAX_MISTAKES = (
    (r"^[ -]*\t", "is indented with a tab", "use spaces"),
    (r"^[ -]*\xa0|:\xa0", *NO_BREAK_SPACE),
    (r"^```", "is a Markdown fence", "remove it"),
)

Where = Sequence[str | int]
"""The keys and indexes that lead to a value, such as `("nodes", 2, "id")`."""


@dataclass(frozen=True)
class _Item:
    value: "str | list[_Item] | dict[str, _Item] | None"
    line: int


class Document:
    """A parsed YAML file.

    Creating one raises InvalidGraph if the text is not YAML, repeats a key or exceeds a limit.
    """

    def __init__(self, text: str, name: str) -> None:
        self.name = name
        self._root = _Parser(text, name).parse()

    def data(self) -> Any:
        """Return a new copy of the data, with aliases and merge keys expanded."""
        return _to_data(self._root)

    def line(self, *where: str | int) -> int:
        """Return the line number of a value, or of its nearest parent if the value is missing."""
        item = self._root
        for step in where:
            if isinstance(item.value, dict) and step in item.value:
                item = item.value[str(step)]
            elif isinstance(item.value, list) and isinstance(step, int):
                item = item.value[step]
            else:
                break
        return item.line

    def at(self, *where: str | int) -> str:
        """Return the `file:line` of a value."""
        return f"{self.name}:{self.line(*where)}"


def too_large(name: str) -> InvalidGraph:
    """Return the error for a file that exceeds MAX_BYTES."""
    hint = "shorten its prompts, or split it into several graphs"
    return InvalidGraph([Problem(INVALID_FILE, "the file is over 1 MiB", hint, f"{name}:1")])


def _to_data(item: _Item) -> Any:
    if isinstance(item.value, list):
        return [_to_data(each) for each in item.value]
    if isinstance(item.value, dict):
        return {key: _to_data(each) for key, each in item.value.items()}
    return item.value


@dataclass(frozen=True)
class _Anchor:
    """An anchored value and its size, which each alias to it adds to the totals."""

    item: _Item
    values: int
    characters: int
    height: int


class _Parser:
    """Builds the document from YAML events, so that it can stop as soon as a limit is exceeded."""

    def __init__(self, text: str, name: str) -> None:
        self._text = text
        self._name = name
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        self._events: Iterator[Any] = yaml.parse(text, Loader=loader)
        self._anchors: dict[str, _Anchor] = {}
        self._duplicate_keys: list[Problem] = []
        self._values = self._characters = self._deepest = 0

    def parse(self) -> _Item:
        if len(self._text.encode()) > MAX_BYTES:
            raise too_large(self._name)
        try:
            starts = (event for event in self._events if isinstance(event, yaml.NodeEvent))
            roots = [root for event in starts if (root := self._item(event, 0)).value is not None]
        except yaml.MarkedYAMLError as error:
            raise self._bad_syntax(error) from None
        except yaml.reader.ReaderError as error:
            line = self._text.count("\n", 0, self._text.find(chr(error.character))) + 1
            message = f"the file holds the control character U+{error.character:04X}"
            raise self._error(message, "remove it, and save the file as UTF-8", line) from None
        if len(roots) > 1:
            hint = "keep one graph in each file"
            raise self._error("a second YAML document starts here", hint, roots[1].line)
        if self._duplicate_keys:
            raise InvalidGraph(self._duplicate_keys)
        return roots[0] if roots else _Item(None, 1)

    def _item(self, event: Any, depth: int) -> _Item:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), depth, line)
        if event.tag and event.tag not in TAGS:
            hint = "put text that starts with ! in quotes"
            raise self._error(f"the YAML tag {event.tag} is not allowed", hint, line)
        if not event.anchor:
            return _Item(self._value(event, depth, line), line)
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = depth
        item = _Item(self._value(event, depth, line), line)
        size = (self._values - values, self._characters - characters, self._deepest - depth)
        self._anchors[event.anchor] = _Anchor(item, *size)
        self._deepest = max(deepest, self._deepest)
        return item

    def _alias(self, name: str, depth: int, line: int) -> _Item:
        if not (anchor := self._anchors.get(name)):
            hint = f"define &{name} above, or put text that starts with * in quotes"
            message = f"the alias *{name} is used before &{name} is fully defined"
            raise self._error(message, hint, line)
        self._count(anchor.values, anchor.characters, depth + anchor.height, line)
        return replace(anchor.item, line=line)

    def _value(self, event: Any, depth: int, line: int) -> Any:
        self._count(1, len(getattr(event, "value", "")), depth, line)
        if isinstance(event, yaml.SequenceStartEvent):
            return list(self._children(depth))
        if isinstance(event, yaml.MappingStartEvent):
            return self._mapping(self._children(depth))
        return None if event.value in NULLS and not (event.style or event.tag) else event.value

    def _children(self, depth: int) -> Iterator[_Item]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._item(event, depth + 1)

    def _mapping(self, items: Iterator[_Item]) -> dict[str, _Item]:
        own: dict[str, _Item] = {}
        for key, item in zip(items, items, strict=True):
            if not isinstance(key.value, str):
                hint = "put text that starts with { or [ in quotes"
                raise self._error("a key must be plain text", hint, key.line)
            if key.value.startswith("\xa0") or ":\xa0" in key.value:
                fault, hint = NO_BREAK_SPACE
                raise self._error(f"this line {fault}", hint, key.line)
            if first := own.get(key.value):
                message = f'the key "{key.value}" is repeated, from line {first.line}'
                self._duplicate_keys += self._error(message, "keep one of them", key.line).problems
            own.setdefault(key.value, _Item(item.value, key.line))
        merged = own.pop("<<", None)
        return {**self._inherited(merged), **own} if merged else own

    def _inherited(self, merged: _Item) -> dict[str, _Item]:
        entries: dict[str, _Item] = {}
        for source in reversed(merged.value) if isinstance(merged.value, list) else [merged]:
            if not isinstance(source.value, dict):
                raise self._error("<< needs a mapping", "write `<<: *anchor`", source.line)
            entries |= source.value
        return entries

    def _count(self, values: int, characters: int, depth: int, line: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            message = f"the file is nested more than {MAX_DEPTH} levels deep"
            raise self._error(message, "check its brackets and indentation", line)
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            message = f"the file expands to more than {MAX_VALUES:,} values, or 4 MiB of text"
            raise self._error(message, "use fewer aliases, or split the graph", line)

    def _bad_syntax(self, error: yaml.MarkedYAMLError) -> InvalidGraph:
        lines = self._text.splitlines()
        number = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(lines))
        start = error.context_mark.line + 1 if error.context_mark else number
        for (pattern, fault, hint), near in product(SYNTAX_MISTAKES, (number, number - 1, start)):
            if 0 < near <= len(lines) and re.search(pattern, lines[near - 1]):
                return self._error(f"this line {fault}", hint, near)
        message = f"this is not valid YAML: {error.problem}"
        if error.context and error.context_mark:
            message += f" ({error.context} from line {error.context_mark.line + 1})"
        hint = 'check the indentation and brackets, and put text that holds ": " in quotes'
        return self._error(message, hint, number)

    def _error(self, message: str, hint: str, line: int) -> InvalidGraph:
        return InvalidGraph([Problem(INVALID_FILE, message, hint, f"{self._name}:{line}")])
