"""Helpers for templates: quoting users' text, and laying code out as ruff would."""

import re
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


def pythons(texts: Iterable[str]) -> list[str]:
    """Return each text as a Python string literal."""
    return [*map(python, texts)]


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
    return line if fits(line) else "\n".join(margin + each for each in lines)


def assignment(name: str, value: str) -> str:
    """Return `name = value`, with the value on a line of its own only if that makes it fit."""
    line, alone = f"{name} = {value}", f"    {value}"
    return f"{name} = (\n{alone}\n)" if fits(alone) and not fits(line) else line


def long_string(name: str, text: str, ending: str = "") -> str:
    """Return `name = "text" ending`, with a long text as several literals, one on each line."""
    ending = ending and f" {ending}"
    if fits(line := f"{name} = {python(text)}{ending}"):
        return line
    pieces = [""]
    for word in re.findall(r"\S*\s*", text):
        is_full = pieces[-1] and not fits(f"    {python(pieces[-1] + word)}{ending}")
        pieces[-1:] = [pieces[-1], word] if is_full else [pieces[-1] + word]
    if not pieces[1:]:
        return assignment(name, python(text) + ending)
    literals = "".join(f"    {python(each)}\n" for each in pieces).removesuffix("\n")
    return f"{name} = (\n{literals}{ending}\n)"


def shell_text(text: str) -> str:
    """Return text as one word of a shell command, in double quotes if they keep it as it is."""
    return shell(text) if re.search(r'["$`\\!]', text) else f'"{text}"'


def fits(line: str) -> bool:
    """Return whether text is one line that ruff would leave as it is."""
    return "\n" not in line and cell_len(line) <= LINE_LENGTH


def _escaped(character: str) -> str:
    if character in '"\\\n\t\r':
        return repr(character)[1:-1].replace('"', '\\"')
    if character.isprintable():
        return character
    return f"\\u{ord(character):04x}" if ord(character) < 0x10000 else f"\\U{ord(character):08x}"
