"""Adding and removing items in a YAML file's lists and mappings, and changing no other text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import getitem
from textwrap import dedent, indent
from typing import Any

import yaml
from yaml import events

from fanflow.errors import InvalidGraph
from fanflow.graphfile.format.document import Document, Where
from fanflow.scaffold.branch import splices
from fanflow.scaffold.branch.splices import Span
from fanflow.scaffold.changes import CannotEdit


@dataclass(frozen=True)
class _Value:
    """A YAML value's position in the text, with those of its items."""

    span: Span
    items: "dict[str | int, tuple[Span, _Value]]"
    """The items, by key or index. An item's span includes its key or its dash."""
    is_flow_style: bool = False


@dataclass(frozen=True)
class Edit:
    """Remove the item at `where`, or if `lines` are given in block style, add them after it."""

    where: Where
    lines: str | None = None


# Cached, as the file's copy in `.fanflow.json` gets the same edits, and usually has the same text.
@lru_cache(maxsize=16)
def edited(text: str, name: str, edits: tuple[Edit, ...]) -> str:
    """Return the text after the edits.

    The data is compared after each edit, because an anchor could make it change more than was
    meant. If so, CannotEdit is raised.
    """
    document, root = Document(text, name), _root(text)
    expected = document.data()

    def cannot_edit(where: Where) -> CannotEdit:
        message = f"`{field_of(where)}` cannot be edited safely: see its anchors and layout"
        return CannotEdit(message, at=document.at(*where))

    placed = []
    for edit in edits:
        if not (parent := _container_of(root, edit.where)):
            raise cannot_edit(edit.where[:-1])
        placed.append((parent.items[edit.where[-1]][0].end, -len(edit.where), edit, parent))
    # Edit from the end of the file, so that the remaining offsets stay valid.
    for *_, edit, parent in sorted(placed, key=lambda each: each[:2], reverse=True):
        text = _apply_to_text(text, parent, edit)
        _apply_to_data(expected, edit)
        if _data(text) != expected:
            raise cannot_edit(edit.where[:-1])
    return text


def field_of(where: Where) -> str:
    """Return the last key on a path, skipping list indexes."""
    return [step for step in where if isinstance(step, str)][-1]


def _apply_to_text(text: str, parent: _Value, edit: Edit) -> str:
    spans = [span for span, _ in parent.items.values()]
    index = list(parent.items).index(edit.where[-1])
    if edit.lines and parent.is_flow_style:
        return splices.add_item(text, spans, index + 1, _as_flow_style(dedent(edit.lines)))
    if edit.lines:
        return _add_below(text, spans[index], dedent(edit.lines))
    if parent.is_flow_style:
        return splices.drop_item(text, spans, index)
    return splices.drop_lines(text, spans[index], blanks=int("\n" in text[slice(*spans[index])]))


def _apply_to_data(data: Any, edit: Edit) -> None:
    *outer, last = edit.where
    container = reduce(getitem, outer, data)
    if not edit.lines:
        del container[last]
    elif isinstance(last, int):
        container.insert(last + 1, *_data(edit.lines))
    else:
        container.update(_data(edit.lines))


def _data(text: str) -> Any:
    try:
        return Document(text, "").data()
    except InvalidGraph:
        return None


def _root(text: str) -> _Value:
    """Parse the positions in a file. Text that PyYAML rejects has no items."""
    try:
        stream = yaml.parse(text, yaml.BaseLoader)
        return _read(text, next(e for e in stream if isinstance(e, events.NodeEvent)), stream)
    except yaml.YAMLError:
        return _Value(Span(0, 0), {})


def _container_of(value: _Value, where: Where) -> _Value | None:
    """Return the list or mapping that an item is written in, or None if it comes from an alias."""
    if where[0] not in value.items:
        return None
    return _container_of(value.items[where[0]][1], where[1:]) if where[1:] else value


def _read(text: str, event: Any, stream: Iterator[Any]) -> _Value:
    start = event.start_mark.index
    if not isinstance(event, events.CollectionStartEvent):
        return _Value(Span(start, start + len(text[start : event.end_mark.index].rstrip())), {})
    inner = []
    while not isinstance(following := next(stream), events.CollectionEndEvent):
        inner.append((following, _read(text, following, stream)))
    closing: Any = following
    items: dict[str | int, tuple[Span, _Value]] = {}
    if isinstance(event, events.MappingStartEvent):
        for (key, name), (_, value) in zip(inner[::2], inner[1::2], strict=True):
            # The parser may place an empty value several lines further on.
            is_empty = value.span.start == value.span.end
            end = name.span.end + len(":") if is_empty else value.span.end
            items[getattr(key, "value", len(items))] = Span(name.span.start, end), value
    else:
        for index, (_, value) in enumerate(inner):
            first = value.span.start if event.flow_style else text.rfind("-", 0, value.span.start)
            items[index] = Span(first, value.span.end), value
    end = closing.end_mark.index if event.flow_style else max(s.end for s, _ in items.values())
    return _Value(Span(start, end), items, bool(event.flow_style))


def _as_flow_style(item: str) -> str:
    """Rewrite a block-style item in flow style. Each of its fields must be on one line."""
    lines = [line.strip() for line in item.removeprefix("- ").splitlines()]
    return lines[0] if len(lines) == 1 else f"{{{', '.join(lines)}}}"


def _add_below(text: str, neighbour: Span, item: str) -> str:
    """Add an item below its neighbour and any comments indented under it, with the same spacing."""
    margin = " " * len(splices.line_prefix(text, neighbour.start))
    comments = re.compile(rf"(.*(\s*\n{margin} +#[^\r\n]*)+)?")
    end = next(comments.finditer(text, neighbour.end)).end()
    is_spaced = "\n" in item.strip() and not splices.line_above(text, neighbour.start)
    return splices.add_lines(text, end, "\n" * is_spaced + indent(item, margin))
