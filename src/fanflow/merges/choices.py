"""Finds which of a fixed set of choices a reply gives, as opposed to only mentions."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from fanflow.merges.equality import comparable
from fanflow.merges.final_answer import RETRACTION, final_answer, marked_answer

MAX_LINE_LENGTH = 400  # A choice is at the start of its line, or ends a short one.

_DECORATION = re.compile(r"""[*`"“”«»]|</?\w++>|(?<!\w)[_'‘]|[_'’](?!\w)|^\s*+(?:[#•]++|[>-]\s)""")
_FULL_WIDTH = str.maketrans({"：": ":", "，": ",", "、": ",", "（": " (", "）": ")"})
_BEFORE = r"\s*+(?:(?:option|choice)\s)?[(\[]?"
# What may follow a choice. These must not match within "3.5", "1,000", "e.g." or "bug-free".
_GLOSS = re.compile(
    r"\s*+$|[)\]!。]|[,;:](?!\d)|\.(?!\d|\w\.)|\s(?:[(-]|because\b|is\scorrect\b)|\s?[–—]"
)
_DENIAL = re.compile(r"(?<=\w\w):\s(?:no|false|n/a|not applicable)\s*+(?:$|[.,;(])")
_CONJUNCTION = re.compile(r"(?:[,;:/–—]|(?<!\S)-\s|\b(?:and|or|but|maybe)\s)(?:\s?(?:and|or)\s)?")
_LABEL = re.compile(
    r"\(?\w[).]\s|[^:]{1,80}:"
    r"|.{0,200}\bthe\s(?:(?:correct|best)\s(?:option|choice)|category|label)\sis\s"
)
_STATEMENT = re.compile(r".{0,200}\b(?:is|as)\s(?:an?\s)?")
_DOUBT = re.compile(
    r"\b(?:not|no|never|nor|neither|cannot|if|whether|unless|either|except|unlikely)\b"
    r"|n['’]t\b"
)


def choice_in(text: str, choices: tuple[str, ...]) -> str | None:
    """Return the choice that a reply gives, as it is spelt in `choices`, or None.

    That is its marked answer, a field of its JSON, or else its first or last line. The choice may
    have a label before it, as in "Category: refund", and a gloss after it, as in "B) continuous".
    """
    reader = _reader_of(choices)
    if marked := marked_answer(text):
        lines = marked.splitlines()
        article = re.sub(r"^(?:an?|the) (?=\w\w)", "", lines[0])
        if given := reader.read(lines[0]) or reader.read(article):
            is_listed = given[1] and lines[1:] and reader.read(lines[1])
            return None if is_listed else given[0]
    else:
        text = final_answer(text)
        with suppress(ValueError, RecursionError):
            if isinstance(record := json.loads(text), dict):
                return reader.read_record(record)
    lines = [line for line in RETRACTION.split(text)[-1].splitlines() if line.strip()]
    ends = [each for each in map(reader.read, lines[:1] + lines[-1:]) if each]
    plain = {choice for choice, has_gloss in ends if not has_gloss}
    if plain or not ends:
        return plain.pop() if len(plain) == 1 else None
    # A reply that goes through the choices one by one has several such lines.
    glossed = {each[0] for each in map(reader.read, lines) if each}
    return glossed.pop() if len(glossed) == 1 else None


class _LineReader:
    """Reads the choice that one line gives."""

    def __init__(self, choices: Sequence[str]) -> None:
        self._choices = sorted(choices, key=len, reverse=True)
        self._by_value = {comparable(each): each for each in choices}
        spellings = (re.split(r"[\s_-]+", _plain(each).removesuffix(".")) for each in self._choices)
        # A choice such as "***" is all decoration, and is found only by its value.
        groups = "|".join(f"({'[ _-]'.join(map(re.escape, e)) or '(?!)'})" for e in spellings)
        self._choice = re.compile(rf"{_BEFORE}(?:{groups})(?!\w)")

    def read(self, line: str) -> tuple[str, bool] | None:
        """Return the line's choice and whether a gloss follows it, or None."""
        if choice := self._by_value.get(comparable(line[:MAX_LINE_LENGTH])):
            return choice, False
        line = _plain(line[:MAX_LINE_LENGTH])
        if given := self._at_start(line):
            return given
        label, statement = _LABEL.match(line), _STATEMENT.match(line)
        is_label = label and not (_DOUBT.search(label[0]) or self._at_start(label[0]))
        if label and is_label and (given := self._at_start(line[label.end() :])):
            return given
        if statement and not _DOUBT.search(statement[0]):  # As in "The sentiment is positive."
            rest = line[statement.end() :]
            given = self._at_start(rest)
            # A letter on its own may be a variable.
            return given if given and not given[1] and rest.rstrip(".")[1:] else None
        return None

    def read_record(self, record: dict[str, object]) -> str | None:
        """Return the one choice that is the value of a field, or None."""
        given = {self._by_value.get(comparable(each)) for each in record.values()} - {None}
        return given.pop() if len(given) == 1 else None

    def _at_start(self, text: str) -> tuple[str, bool] | None:
        found = self._choice.match(text)
        if not (found and found.lastindex and _GLOSS.match(text, found.end())):
            return None
        if _DENIAL.match(text, found.end()) or self._offers_another(found):
            return None
        return self._choices[found.lastindex - 1], bool(text[found.end() :].strip(" )].!。"))

    def _offers_another(self, first: re.Match[str]) -> bool:
        """Return whether a choice's gloss gives a second one, as in "refund, or maybe bug"."""
        gloss = first.string[first.end() :].lstrip(" )]")
        for more in _CONJUNCTION.finditer(gloss):
            second = self._choice.match(gloss, more.end())
            if not (second and second.lastindex) or second.lastindex == first.lastindex:
                continue
            rest = gloss[second.end() :]
            # Further on, a bare letter is part of the choice's own text, as in "B) 60 km/h".
            is_text = more.start() and re.fullmatch("[a-z]", second[0].strip()) and rest[:1] != ")"
            if not is_text and (_GLOSS.match(rest) or _CONJUNCTION.match(rest.lstrip())):
                return True
        return False


@lru_cache(maxsize=64)
def _reader_of(choices: tuple[str, ...]) -> _LineReader:
    return _LineReader(choices)


def _plain(line: str) -> str:
    return _DECORATION.sub("", line.translate(_FULL_WIDTH)).strip().casefold()
