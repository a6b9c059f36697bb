"""What templates use to keep users' text as text, and to lay code out as ruff would."""

import shlex
from collections.abc import Iterable

from rich.cells import cell_len

from fanflow.graph.model import END, START, label

LINE_LENGTH = 100


def python(text: str) -> str:
    """A Python string, in the quotes that need fewer escapes."""
    quote = "'" if text.count('"') > text.count("'") else '"'
    body = "".join(f"\\{each}" if each == quote else repr(each)[1:-1] for each in text)
    return f"{quote}{body}{quote}"


def quoted(text: str) -> str:
    """A string for TOML or YAML, which agree on these escapes."""
    return f'"{"".join(map(_escaped, text))}"'


def shell(text: str) -> str:
    return shlex.quote(text)


def number(value: float) -> str:
    return repr(value).removesuffix(".0").replace("e+", "e")


def node(name: str) -> str:
    """A node's name as an argument. The two ends of a graph have constants."""
    return label(name) if name in (START, END) else python(name)


def wrapped(indent: int, opening: str, items: Iterable[str], closing: str = ")") -> str:
    """Brackets on one line if that fits, and otherwise with an item on each."""
    margin, items = " " * indent, [item for item in items if item]
    line = f"{margin}{opening}{', '.join(items)}{closing}"
    lines = [opening, *(f"    {item}," for item in items), closing]
    return line if _fits(line) else "\n".join(margin + each for each in lines)


def assignment(name: str, value: str) -> str:
    """The value moves to a line of its own only if that makes it fit."""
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
