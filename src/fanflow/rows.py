"""Reads a file of inputs, in CSV or JSON Lines, one row at a time.

CSV is read as spreadsheets save it: with a BOM, any common delimiter, a title above the header, or
empty rows. Column names are compared without case or outer space.
"""

import ast
import csv
import json
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, ClassVar, TextIO

from fanflow.errors import FlowError, UsageError, did_you_mean

MAX_TITLE_LINES = 20
MAX_CELL_LENGTH = 2**24
DELIMITERS = ",;\t"


@dataclass(frozen=True, slots=True)
class Row:
    """One row of a file, with the number of the line on which it starts."""

    line: int
    values: dict[str, Any]
    """The values by `column_key`. Text has no outer space."""
    delimiter: str | None = None
    """The file's delimiter, or None for JSON Lines."""
    written: dict[str, Any] = field(default_factory=dict, compare=False)
    """The names and values as the file has them. A repeated name is numbered, as in `note (2)`."""


@dataclass(frozen=True)
class RowFile:
    """A .csv, .tsv or .jsonl file with one input in each row.

    `name` is the path as the user typed it, for messages. A subclass may set the error code, and
    the word that messages use for a row.
    """

    error_code: ClassVar[str] = "BAD_ROWS"
    noun: ClassVar[str] = "row"

    path: Path
    name: str
    input_column: str = "input"

    @property
    def unique_columns(self) -> Sequence[str]:
        """The columns that a CSV header must not have twice."""
        return [self.input_column]

    def rows(self) -> Generator[Row, None, None]:
        """Yield the rows that are not empty. Raise a FlowError at the first that is malformed."""
        readers = {".csv": self._csv_rows, ".tsv": self._csv_rows, ".jsonl": self._jsonl_rows}
        if not (reader := readers.get(self.path.suffix.lower())):
            hint = f"save the {self.noun}s as CSV, or as JSON Lines with one object on each line"
            raise UsageError(f"{self.name} is neither a .csv nor a .jsonl file", hint=hint)
        try:
            with self.path.open(encoding="utf-8-sig") as file:
                yield from reader(file)
        except OSError as error:
            problem = f"cannot read the {self.noun}s: {error.strerror}"
            raise self.error(problem, "check the path") from None
        except UnicodeError:
            raise self.error("the file is not UTF-8", "save it as UTF-8, or CSV UTF-8") from None

    def require_column(self, column: str, keys: Sequence[str], flag: str, line: int = 1) -> None:
        """Raise a FlowError unless `column` is among `keys`. `flag` is the option that names it."""
        if column_key(column) not in keys:
            hint = did_you_mean(column_key(column), keys) or f"it has {quote_columns(keys)}."
            raise self.error(f'there is no column "{column}"', f"{hint} Name it with {flag}", line)

    def error(self, problem: str, hint: str, line: int | None = None) -> FlowError:
        """Return an error that points to this file, or to one of its lines."""
        at = f"{self.name}:{line}" if line else self.name
        return FlowError(problem, code=self.error_code, hint=hint, at=at)

    def _jsonl_rows(self, file: TextIO) -> Iterator[Row]:
        hint = 'write one object on each line, as in {"input": "2 + 2?", "expected": "4"}'
        for line, text in enumerate(file, start=1):
            if not text.strip():
                continue
            try:
                fields = json.loads(text.rstrip(), parse_constant=lambda _: None)
            except (ValueError, RecursionError) as error:
                column = f", at column {error.colno}" if hasattr(error, "colno") else ""
                raise self.error(f"this line is not JSON{column}", hint, line) from None
            if not isinstance(fields, dict):
                raise self.error("this line is not a JSON object", hint, line)
            values = {column_key(name): _stripped(each) for name, each in fields.items()}
            yield Row(line, values, written=fields)

    def _csv_rows(self, file: TextIO) -> Iterator[Row]:
        top = list(islice(file, MAX_TITLE_LINES))
        start, delimiter = self._find_header(top)
        records = self._csv_records(chain(top[start:], file), delimiter, start)
        line, names = next(records, (1, []))
        if header := [column_key(each) for each in names]:
            self._check_header(header, line)
        names = _numbered(names)
        for line, record in records:
            cells = [each.strip() for each in record]
            if any(cells[len(header) :]):
                problem = f"this row has {len(cells)} cells, and the header has {len(header)}"
                hint = f'put "quotes" around a text that holds {delimiter!r}'
                raise self.error(problem, hint, line)
            values = dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
            # Spreadsheets save empty columns with no name, which are no part of the table.
            columns = zip_longest(header, names, record[: len(header)], fillvalue="")
            written = {name: cell for key, name, cell in columns if key or cell}
            yield Row(line, values, delimiter, written)

    def _find_header(self, lines: Sequence[str]) -> tuple[int, str]:
        """Return the index and delimiter of the first line that names the input column.

        If no line does, the first line that is not empty is taken as the header.
        """
        candidates = [
            (index, max(DELIMITERS, key=line.count), line)
            for index, line in enumerate(lines)
            if line.strip(f" \n{DELIMITERS}")
        ]
        for index, delimiter, line in candidates:
            keys = (column_key(each.strip(' \n"')) for each in line.split(delimiter))
            if column_key(self.input_column) in keys:
                return index, delimiter
        return candidates[0][:2] if candidates else (0, ",")

    def _check_header(self, header: Sequence[str], line: int) -> None:
        self.require_column(self.input_column, header, "--input-column", line)
        for key in map(column_key, self.unique_columns):
            if header.count(key) > 1:
                raise self.error(f'two columns are named "{key}"', "rename one", line)

    def _csv_records(
        self, lines: Iterator[str], delimiter: str, skipped_lines: int
    ) -> Iterator[tuple[int, list[str]]]:
        """Yield the line number and the cells of each record that is not empty."""
        csv.field_size_limit(MAX_CELL_LENGTH)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        line = skipped_lines + 1
        try:
            for record in reader:
                if any(map(str.strip, record)):
                    yield line, record
                line = skipped_lines + reader.line_num + 1
        except csv.Error as error:
            hint = 'close each "quoted" text where its cell ends, and double any " inside it'
            raise self.error(f"this row is not CSV: {error}", hint, line) from None


def column_key(column: str) -> str:
    """Return a column's name as it is compared: without case or outer space."""
    return column.strip().casefold()


def parsed_cell(value: object) -> Any:
    """Return the list or object that a text holds, as JSON or as Python prints it, or the value."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return json.loads(json.dumps(parse(value)))
    return value


def quote_columns(names: Sequence[str]) -> str:
    """Return the first few column names, quoted and shortened for a message."""
    return ", ".join(json.dumps(each[:30], ensure_ascii=False) for each in names[:12])


def _numbered(names: Sequence[str]) -> list[str]:
    distinct: dict[str, None] = {}
    copies = Counter[str]()
    for name in names:
        unique = name
        while unique in distinct:
            copies[name] += 1
            unique = f"{name} ({copies[name] + 1})"
        distinct[unique] = None
    return list(distinct)


def _stripped(value: object) -> object:
    return value.strip() if isinstance(value, str) else value
