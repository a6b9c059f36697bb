"""Adding and removing lines and list items in source text. Each removal undoes its addition."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_NEWLINE = re.compile(r"\r?\n")
_LINE_END = re.compile(r"\r?\n|\Z")
_REST_OF_LINE = re.compile(r"[ \t]*,?[ \t]*(#.*)?(\r?\n|\Z)")
_UP_TO_COMMA = re.compile(r"(?:\s|#.*\n)*,")


class Span(NamedTuple):
    """A range of character offsets in a text. `end` is exclusive."""

    start: int
    end: int


def splice(text: str, start: int, end: int, new: str = "") -> str:
    """Replace `text[start:end]` with `new`, whose lines get the line ending used nearby."""
    newline = _NEWLINE.search(text, start) or _NEWLINE.search(text)
    return text[:start] + new.replace("\n", newline[0] if newline else "\n") + text[end:]


def line_start(text: str, position: int) -> int:
    """Return the offset at which the line that holds `position` starts."""
    return text.rfind("\n", 0, position) + 1


def line_prefix(text: str, position: int) -> str:
    """Return the text from the start of the line up to `position`."""
    return text[line_start(text, position) : position]


def line_above(text: str, position: int) -> str:
    """Return the line above the one that holds `position`, stripped."""
    return line_prefix(text, max(line_start(text, position) - 1, 0)).strip()


def ends_line(text: str, position: int) -> bool:
    """Whether at most a comma and a comment follow `position` on its line."""
    return bool(_REST_OF_LINE.match(text, position))


def stands_alone(text: str, span: Span) -> bool:
    """Whether a span has its lines to itself, apart from a comma and a comment."""
    return not line_prefix(text, span.start).strip() and ends_line(text, span.end)


def add_lines(text: str, position: int, lines: str) -> str:
    """Insert lines below the line that holds `position`."""
    end = next(_LINE_END.finditer(text, position)).start()
    return splice(text, end, end, "\n" + lines.removesuffix("\n"))


def drop_lines(text: str, span: Span, *, blanks: int = 0) -> str:
    """Remove a span's lines, with their trailing comment and up to `blanks` blank lines above."""
    start = line_start(text, span.start)
    for _ in range(blanks):
        if start and not line_above(text, start):
            start = line_start(text, start - 1)
    if end := text.find("\n", span.end) + 1:
        return splice(text, start, end)
    return text[:start].removesuffix("\n").removesuffix("\r")


def add_item(text: str, items: Sequence[Span], index: int, item: str) -> str:
    """Insert an item into a non-empty, comma-separated list, laid out like its neighbour."""
    neighbour = items[max(index - 1, 0)]
    margin = line_prefix(text, neighbour.start)
    alone = stands_alone(text, neighbour)
    if index == 0:
        gap = f"\n{margin}" if alone else " "
        return splice(text, neighbour.start, neighbour.start, f"{item},{gap}")
    if not alone:
        return splice(text, neighbour.end, neighbour.end, f", {item}")
    if text[neighbour.end :].lstrip(" \t").startswith(","):
        return add_lines(text, neighbour.end, f"{margin}{item},")
    return splice(add_lines(text, neighbour.end, margin + item), neighbour.end, neighbour.end, ",")


def drop_item(text: str, items: Sequence[Span], index: int) -> str:
    """Remove a list item and one comma: the one after it on its line, or else the one before."""
    item = items[index]
    previous = items[index - 1].end if index else None
    if previous is not None and "\n" not in text[previous : item.start]:
        return splice(text, previous, item.end)
    comma = re.compile(r"[ \t]*,[ \t]*").match(text, item.end)
    if stands_alone(text, item):
        text = drop_lines(text, item)
    else:
        text = splice(text, item.start, comma.end() if comma else item.end)
    if not comma and previous is not None and (spare := _UP_TO_COMMA.match(text, previous)):
        return splice(text, spare.end() - 1, spare.end())
    return text
