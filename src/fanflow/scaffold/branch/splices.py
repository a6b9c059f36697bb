"""Adding and dropping lines and list items, in Python, TOML or YAML. Each drop undoes its add."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_NEWLINE = re.compile(r"\r?\n")
_LINE_END = re.compile(r"\r?\n|\Z")
_REST_OF_LINE = re.compile(r"[ \t]*,?[ \t]*(#.*)?(\r?\n|\Z)")
_UP_TO_COMMA = re.compile(r"(?:\s|#.*\n)*,")


class Span(NamedTuple):
    start: int
    end: int


def splice(text: str, start: int, end: int, new: str = "") -> str:
    """New lines end as their neighbour does."""
    newline = _NEWLINE.search(text, start) or _NEWLINE.search(text)
    return text[:start] + new.replace("\n", newline[0] if newline else "\n") + text[end:]


def line_start(text: str, position: int) -> int:
    return text.rfind("\n", 0, position) + 1


def before(text: str, position: int) -> str:
    """What its line has before this position."""
    return text[line_start(text, position) : position]


def line_above(text: str, position: int) -> str:
    return before(text, max(line_start(text, position) - 1, 0)).strip()


def ends_line(text: str, position: int) -> bool:
    return bool(_REST_OF_LINE.match(text, position))


def stands_alone(text: str, span: Span) -> bool:
    return not before(text, span.start).strip() and ends_line(text, span.end)


def add_lines(text: str, position: int, lines: str) -> str:
    """Below the line that holds this position."""
    end = next(_LINE_END.finditer(text, position)).start()
    return splice(text, end, end, "\n" + lines.removesuffix("\n"))


def drop_lines(text: str, span: Span, *, blanks: int = 0) -> str:
    """Whole lines, with the comment at their end and up to so many blank lines above."""
    start = line_start(text, span.start)
    for _ in range(blanks):
        if start and not line_above(text, start):
            start = line_start(text, start - 1)
    if end := text.find("\n", span.end) + 1:
        return splice(text, start, end)
    return text[:start].removesuffix("\n").removesuffix("\r")


def add_item(text: str, items: Sequence[Span], index: int, item: str) -> str:
    """Into a list with commas, which must not be empty. It is laid out like its neighbour."""
    neighbour = items[max(index - 1, 0)]
    margin = before(text, neighbour.start)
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
    """With one comma: that after it on its line, or else that before it."""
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
