"""Helpers for templates: quoting users' text, and laying code out as ruff would."""

import shlex
from collections.abc import Iterable

from rich.cells import cell_len

from fanflow.graph.model import END, START, label

LINE_LENGTH = 100


def python(text: str) -> str:
    """Return text as a Python string literal, in the quotes that need fewer escapes."""
    quote = "'" if text.count('"') > text.count("'") else '"'
    body = "".join(f"\\{each}" if each == quote else repr(each)[1:-1] for each in text)
    return f"{quote}{body}{quote}"


def double_quoted(text: str) -> str:
    """Return text as a double-quoted string that is valid in both TOML and YAML."""
    return f'"{"".join(map(_escaped, text))}"'


def shell(text: str) -> str:
    """Return text as one word of a shell command."""
    return shlex.quote(text)


def number(value: float) -> str:
    """Return a number as a literal, as ruff formats it and without a needless `.0`."""
    return repr(value).removesuffix(".0").replace("e+", "e")


def node(name: str) -> str:
    """Return a node's name as a Python argument: a string, or the constant START or END."""
    return label(name) if name in (START, END) else python(name)


def wrapped(indent: int, opening: str, items: Iterable[str], closing: str = ")") -> str:
    """Return a bracketed list on one line if it fits, and otherwise with one item on each line."""
    margin, items = " " * indent, [item for item in items if item]
    line = f"{margin}{opening}{', '.join(items)}{closing}"
    lines = [opening, *(f"    {item}," for item in items), closing]
    return line if _fits(line) else "\n".join(margin + each for each in lines)


def assignment(name: str, value: str) -> str:
    """Return `name = value`, with the value on a line of its own only if that makes it fit."""
    line, alone = f"{name} = {value}", f"    {value}"
    return f"{name} = (\n{alone}\n)" if _fits(alone) and not _fits(line) else line


def _fits(line: str) -> bool:
    return "\n" not in line and cell_len(line) <= LINE_LENGTH


def _escaped(character: str) -> str:
    if character in '"\\\n\t\r':
        return repr(character)[1:-1].replace('"', '\\"')
    if character.isprintable():
        return character
    return f"\\u{ord(character):04x}" if ord(character) < 0x10000 else f"\\U{ord(character):08x}"
