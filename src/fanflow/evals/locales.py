"""Reads the numbers and dates in a column of answers, as a spreadsheet in any locale saves them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Literal
from unicodedata import normalize

MAX_CELL_LENGTH = 40  # No date or number is longer.

DecimalMark = Literal[".", ","]
DateOrder = Literal["%d %m", "%m %d"]

_GROUPED = {
    ",": re.compile(r"-?[1-9]\d{0,2}(\.\d{3})+(,\d+)?"),
    ".": re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?"),
}
_EITHER_WAY = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_MIDNIGHT = r"(?:[ T]0?0:00(?::00)?)?"
_DATE = re.compile(rf"(\d\d?)([/.-])(\d\d?)\2(\d\d(?:\d\d)?){_MIDNIGHT}")
_YEAR_FIRST = re.compile(rf"(\d{{4}})([/.-]) ?(\d\d?)\2 ?(\d\d?)\.?{_MIDNIGHT}")
_MONTH_NAMED = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
# As in 12 500,5 or 12'500, with a minus sign before or after it, or brackets in its place.
_SPACED = r"\d{1,3}(?:[ '’]\d{3})+(?:[.,]\d+)?|\d[\d.,]*"
_ACCOUNTING = re.compile(rf"(-?)({_SPACED})(-?)|(\()\$?({_SPACED})\)")


def plain_spelling(cell: str, order: DateOrder | None) -> str | None:
    """Return a date as 2024-03-05, or a number as -1234, if the cell is one that can be read."""
    if len(cell) > MAX_CELL_LENGTH:
        return None
    if len(dates := iso_dates(cell, order)) == 1:
        return dates.pop()
    if not (number := _ACCOUNTING.fullmatch(normalize("NFKC", cell))):
        return None
    sign = "-" if number[1] or number[3] or number[4] else ""
    return sign + re.sub("[ '’]", "", number[2] or number[5])


def decimal_mark_of(cells: Iterable[str]) -> DecimalMark | None:
    """Return the decimal mark that a column's numbers show, or None if they show none or both."""
    plain = [each for each in cells if not _EITHER_WAY.fullmatch(each)]
    marks: list[DecimalMark] = [
        mark
        for mark in (".", ",")
        if any(_GROUPED[mark].fullmatch(e) or re.fullmatch(rf"-?\d+[{mark}]\d+", e) for e in plain)
    ]
    return marks[0] if len(marks) == 1 else None


def is_ambiguous_number(cell: str) -> bool:
    """Return whether a cell's one mark may be decimal or set off thousands, as in 12.500."""
    return bool(_EITHER_WAY.fullmatch(cell))


def plain_number(cell: str, mark: DecimalMark) -> str:
    """Return a number that is written with this decimal mark as 1234.5. Other text stays."""
    if mark == "," and (_GROUPED[mark].fullmatch(cell) or is_ambiguous_number(cell)):
        return cell.replace(".", "").replace(",", ".")
    return cell


def date_order_of(cells: Iterable[str]) -> DateOrder | None:
    """Return the order of day and month that a column's dates show, or None."""
    dates = [date for date in map(_DATE.fullmatch, cells) if date]
    is_day_first = any(int(date[1]) > 12 or date[2] == "." for date in dates)
    is_month_first = any(int(date[3]) > 12 for date in dates)
    return None if is_day_first == is_month_first else "%d %m" if is_day_first else "%m %d"


def iso_dates(cell: str, order: DateOrder | None) -> set[str]:
    """Return the dates that a cell may mean, as in 2024-03-05: none, one, or with no order, two."""
    texts = []
    if date := _YEAR_FIRST.fullmatch(cell):
        texts = [(f"{date[3]} {date[4]} {date[1]}", "%m %d %Y")]
    elif date := _DATE.fullmatch(cell):
        year, orders = "%Y" if date[4][2:] else "%y", [order] if order else ["%d %m", "%m %d"]
        texts = [(f"{date[1]} {date[3]} {date[4]}", f"{each} {year}") for each in orders]
    elif re.fullmatch(r"\w{1,9}\W{1,2}\w{1,9}\W{1,2}\d{2,4}", cell):
        texts = [(re.sub(r"\W+", " ", cell), each) for each in _MONTH_NAMED]
    dates = set()
    for text, pattern in texts:
        with suppress(ValueError):
            dates.add(datetime.strptime(text, pattern).date().isoformat())
    return dates
