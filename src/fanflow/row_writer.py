"""Writes rows as JSON Lines, or as CSV that a spreadsheet opens rightly and safely."""

import csv
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from pathlib import Path

ROW_SUFFIXES = (".csv", ".tsv", ".jsonl")

# Spreadsheets in East Asia also take the full-width forms of these signs.
_FORMULA = re.compile(r"\s*[-=+@\uff0d\uff1d\uff0b\uff20]")
_NEGATIVE_NUMBER = re.compile(r"-[\d.,]*(\d[eE][-+]?\d+)?%?")


def write_rows(
    path: Path,
    columns: Sequence[str],
    rows: Iterable[Mapping[str, object]],
    *,
    delimiter: str = ",",
) -> None:
    """Write the rows one at a time, in the format of the path's suffix. It may raise OSError.

    CSV has the `columns`, and JSON Lines each row's own keys. A .tsv file always has tabs. With
    semicolons, floats get a decimal comma, as the spreadsheets that use semicolons expect.
    """
    suffix = path.suffix.lower()
    # Without a BOM, Excel reads a file in the system's legacy encoding.
    encoding = "utf-8" if suffix == ".jsonl" else "utf-8-sig"
    with path.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
        if suffix == ".jsonl":
            file.writelines(f"{_json(row)}\n" for row in rows)
            return
        writer = csv.writer(file, delimiter="\t" if suffix == ".tsv" else delimiter)
        mark = "," if writer.dialect.delimiter == ";" else "."
        writer.writerow(_cell(name, mark) for name in columns)
        writer.writerows([_cell(row.get(name), mark) for name in columns] for row in rows)


def _cell(value: object, decimal_mark: str) -> str:
    """Return a value as a cell. An apostrophe goes before a text that would run as a formula."""
    if isinstance(value, float):
        return format(Decimal(str(value)), "f").replace(".", decimal_mark)
    if not isinstance(value, str):
        return "" if value is None else _json(value)
    is_formula = _FORMULA.match(value) and not _NEGATIVE_NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
