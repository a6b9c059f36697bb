"""Adding and dropping the items of a YAML file's lists and mappings, and nothing else."""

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
from fanflow.scaffold.branch.draft import Unsure
from fanflow.scaffold.branch.splices import Span


@dataclass(frozen=True)
class _Value:
    span: Span
    items: "dict[str | int, tuple[Span, _Value]]"
    """By key or index. An item's span includes its key or its dash."""
    in_brackets: bool = False


@dataclass(frozen=True)
class Edit:
    """Drop the item that is `where`, or else add `lines` after it, written as in a block."""

    where: Where
    lines: str | None = None


@lru_cache(maxsize=16)  # The record gets the same edits, and most often has the same text.
def edited(text: str, name: str, edits: tuple[Edit, ...]) -> str:
    """Each edit is read back, as through an anchor it could change more than was meant."""
    document, root = Document(text, name), _root(text)
    expected = document.data()

    def unsure(where: Where) -> Unsure:
        message = f"`{field_of(where)}` cannot be edited safely: see its anchors and layout"
        return Unsure(message, at=document.at(*where))

    placed = []
    for edit in edits:
        if not (parent := _holder(root, edit.where)):
            raise unsure(edit.where[:-1])
        placed.append((parent.items[edit.where[-1]][0].end, -len(edit.where), edit, parent))
    # From the end up, so that each place still to come is where it was found.
    for *_, edit, parent in sorted(placed, key=lambda each: each[:2], reverse=True):
        text = _in_text(text, parent, edit)
        _in_data(expected, edit)
        if _data(text) != expected:
            raise unsure(edit.where[:-1])
    return text


def _in_text(text: str, parent: _Value, edit: Edit) -> str:
    spans = [span for span, _ in parent.items.values()]
    index = list(parent.items).index(edit.where[-1])
    if edit.lines and parent.in_brackets:
        return splices.add_item(text, spans, index + 1, _for_brackets(dedent(edit.lines)))
    if edit.lines:
        return _add_below(text, spans[index], dedent(edit.lines))
    if parent.in_brackets:
        return splices.drop_item(text, spans, index)
    return splices.drop_lines(text, spans[index], blanks=int("\n" in text[slice(*spans[index])]))


def _in_data(data: Any, edit: Edit) -> None:
    *outer, last = edit.where
    holder = reduce(getitem, outer, data)
    if not edit.lines:
        del holder[last]
    elif isinstance(last, int):
        holder.insert(last + 1, *_data(edit.lines))
    else:
        holder.update(_data(edit.lines))


def _data(text: str) -> Any:
    try:
        return Document(text, "").data()
    except InvalidGraph:
        return None


def _root(text: str) -> _Value:
    """With no items, where PyYAML alone is stricter than the format's own reader."""
    try:
        stream = yaml.parse(text, yaml.BaseLoader)
        return _read(text, next(e for e in stream if isinstance(e, events.NodeEvent)), stream)
    except yaml.YAMLError:
        return _Value(Span(0, 0), {})


def _holder(value: _Value, where: Where) -> _Value | None:
    """The list or mapping in which an item is written. None where it comes through an alias."""
    if where[0] not in value.items:
        return None
    return _holder(value.items[where[0]][1], where[1:]) if where[1:] else value


def field_of(where: Where) -> str:
    return [step for step in where if isinstance(step, str)][-1]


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
            is_empty = value.span.start == value.span.end  # Its mark may be lines further on.
            end = name.span.end + len(":") if is_empty else value.span.end
            items[getattr(key, "value", len(items))] = Span(name.span.start, end), value
    else:
        for index, (_, value) in enumerate(inner):
            first = value.span.start if event.flow_style else text.rfind("-", 0, value.span.start)
            items[index] = Span(first, value.span.end), value
    end = closing.end_mark.index if event.flow_style else max(s.end for s, _ in items.values())
    return _Value(Span(start, end), items, bool(event.flow_style))


def _for_brackets(item: str) -> str:
    """A node's fields have a line each, and none is itself a block."""
    lines = [line.strip() for line in item.removeprefix("- ").splitlines()]
    return lines[0] if len(lines) == 1 else f"{{{', '.join(lines)}}}"


def _add_below(text: str, neighbour: Span, item: str) -> str:
    """After the comments that are indented under it, and spaced as it is."""
    margin = " " * len(splices.before(text, neighbour.start))
    comments = re.compile(rf"(.*(\s*\n{margin} +#[^\r\n]*)+)?")
    end = next(comments.finditer(text, neighbour.end)).end()
    is_spaced = "\n" in item.strip() and not splices.line_above(text, neighbour.start)
    return splices.add_lines(text, end, "\n" * is_spaced + indent(item, margin))
