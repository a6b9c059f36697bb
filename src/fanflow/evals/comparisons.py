"""The built-in scores, which compare an answer with the expected one."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unicodedata import normalize

from fanflow.merges.ballots import ABSENT, Path
from fanflow.merges.equality import comparable, is_number, plain_text
from fanflow.merges.final_answer import final_answer, marked_answer
from fanflow.rows import parsed_cell

Comparison = Callable[[object, object], bool]

_NUMBER_IN_TEXT = re.compile(r"(?:[a-z]|(?<!\w)(?<!\.)[-.])?\d+(?:,\d{3}(?!\d))*(?:\.\d+)*")
_INNER_MARK = re.compile(r"\d[.,]\d")


def grade(compare: Comparison, answer: object, expected: object) -> float:
    """Return an answer's score: for an expected object, the share of its fields that are right.

    An expected list holds the right answers, unless the answer is a list too.
    """
    if fields := field_grades(compare, answer, expected):
        return sum(fields.values()) / len(fields)
    options = expected if compare is exact else parsed_cell(expected)
    if isinstance(options, list) and not isinstance(_value_in(answer), list):
        # In a text cell, a list of numbers is more likely one answer, such as a program's output.
        is_several = options is expected or all(isinstance(each, str) for each in options)
        if is_several and any(compare(answer, each) for each in options):
            return 1
    return float(compare(answer, expected) or compare(_value_in(answer), options))


def field_grades(compare: Comparison, answer: object, expected: object) -> dict[Path, bool]:
    """Return whether each field is right, or nothing if no object is expected."""
    record = parsed_cell(expected)
    if not (record and isinstance(record, dict)):
        return {}
    given, grades = _value_in(answer), {}
    for path, wanted in _leaves(record, ()):
        value = _field(given, path) if isinstance(given, dict) or compare is not contains else given
        is_rightly_absent = wanted is None and isinstance(given, dict)
        grades[path] = is_rightly_absent if value is ABSENT else compare(value, wanted)
    return grades


def match(answer: object, expected: object) -> bool:
    """Return whether two answers are equal as ballots are, whole or by their final answers."""
    return bool(
        _readings(answer, comparable, final_answer) & _readings(expected, comparable, final_answer)
    )


def exact(answer: object, expected: object) -> bool:
    """Return whether two texts, or the answers that they mark, are the same with their case."""
    if not (isinstance(answer, str) and isinstance(expected, str)):
        return match(answer, expected)
    return bool(_readings(answer, _nfc, marked_answer) & _readings(expected, _nfc, marked_answer))


def contains(answer: object, expected: object) -> bool:
    """Return whether the answer holds the expected text, other than inside a word or a number."""
    text, wanted = as_text(answer), as_text(expected)
    wanted = marked_answer(wanted) or wanted
    if is_number(number := comparable(wanted)):
        return number in map(comparable, _NUMBER_IN_TEXT.findall(plain_text(text)))
    if re.fullmatch("[A-Z]", wanted):  # "A" and "I" are words too, if a word follows.
        is_word = r"(?!['’]| [a-z])" if wanted in "AI" else ""
        return bool(re.search(rf"(?<![A-Za-z\d]){wanted}(?![A-Za-z\d]){is_word}", text))
    text, wanted = f"  {plain_text(text)}  ", plain_text(wanted)
    return any(
        not (_splits(text, found.start()) or _splits(text, found.end()))
        for found in re.finditer(re.escape(wanted), text)
    )


def as_text(value: object) -> str:
    """Return a text as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _readings(
    value: object, spelling: Callable[[Any], str], find: Callable[[str], str]
) -> set[str]:
    found = find(value) if isinstance(value, str) else ""
    return {spelling(value), spelling(found or value)}


def _nfc(text: str) -> str:
    return normalize("NFC", text.strip())


def _value_in(answer: object) -> object:
    """Return the list or object that a text answer gives, or else the answer."""
    texts = (answer.strip(), final_answer(answer)) if isinstance(answer, str) else ()
    return next((each for each in map(parsed_cell, texts) if not isinstance(each, str)), answer)


def _leaves(value: object, path: Path) -> Iterator[tuple[Path, object]]:
    if value and isinstance(value, dict):
        for name, each in value.items():
            yield from _leaves(each, (*path, name))
    else:
        yield path, value


def _field(record: object, path: Path) -> object:
    for name in path:
        fields = record if isinstance(record, Mapping) else {}
        record = next((v for k, v in fields.items() if plain_text(k) == plain_text(name)), ABSENT)
    return record


def _splits(text: str, at: int) -> bool:
    """Return whether a place is inside a word or a number. Scripts with no case may lack spaces."""
    is_in_word = all(
        each.isdigit() or each.lower() != each.upper() for each in text[at - 1 : at + 1]
    )
    return is_in_word or bool(_INNER_MARK.search(text, at - 2, at + 2))


COMPARISONS: Mapping[str, Comparison] = {"match": match, "exact": exact, "contains": contains}
