"""Reading the cases from CSV or JSON Lines. All that is wrong is found before any call is made."""

import csv
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from fanflow.errors import FlowError, UsageError, did_you_mean

MAX_CASES = 100_000
MAX_TITLE_LINES = 20
MAX_CELL_LENGTH = 2**24
DELIMITERS = ",;\t"

_TWO_WAYS_TO_READ = re.compile(r"-?[1-9]\d{0,2},\d{3}")

Rows = Iterator[tuple[int, dict[str, Any]]]
"""Each with its line. The keys are as `_name` gives them."""


@dataclass(frozen=True, slots=True)
class Case:
    id: str
    input: str | dict[str, Any]
    """A question, or the data of a flow that takes none."""
    expected: Any
    line: int
    row: Mapping[str, Any]

    def as_dict(self) -> dict[str, Any]:
        return {**self.row, "id": self.id, "input": self.input, "expected": self.expected}


@dataclass(frozen=True)
class CaseFile:
    """An `expected_column` that is given must be there. `name` is the path as it was typed."""

    path: Path
    name: str
    input_column: str = "input"
    expected_column: str | None = None

    def read(self) -> list[Case]:
        readers = {".csv": self._csv, ".tsv": self._csv, ".jsonl": self._jsonl}
        if not (reader := readers.get(self.path.suffix.lower())):
            hint = "save them as CSV, or as JSON Lines with one object to a line"
            raise UsageError(f"{self.name} is neither a .csv nor a .jsonl file", hint=hint)
        try:
            with self.path.open(encoding="utf-8-sig") as file:
                rows = list(islice(reader(file), MAX_CASES + 1))
        except OSError as error:
            raise self.error(f"cannot read the cases: {error.strerror}", "check the path") from None
        except UnicodeError:
            raise self.error("the file is not UTF-8", "save it as UTF-8, or CSV UTF-8") from None
        if not rows:
            raise self.error("there are no cases", "write one to a row, under the header")
        if len(rows) > MAX_CASES:
            raise self.error(f"there are more than {MAX_CASES:,} cases", "use a sample of them")
        columns = list(dict.fromkeys(name for _, row in rows for name in row))
        self._require(self.input_column, columns, "--input-column", 1)
        if self.expected_column:
            self._require(self.expected_column, columns, "--expected-column", 1)
        return [self._case(number, *each) for number, each in enumerate(rows, start=1)]

    def check_expected(self, cases: Sequence[Case], *, is_needed: bool) -> str | None:
        """All must have an answer, or none. Gives a warning if the column may have another name."""
        lacking = [case for case in cases if case.expected is None]
        if lacking and (is_needed or len(lacking) < len(cases)):
            more = f", nor have {len(lacking) - 1:,} more" if lacking[1:] else ""
            problem = f'this case has no "{self.expected_name}"{more}'
            hint = "fill it in or delete the case, or name the column with --expected-column"
            raise self.error(problem, hint, lacking[0].line)
        known = ("", "id", _name(self.input_column), self.expected_name)
        if lacking and (others := [name for name in cases[0].row if name not in known]):
            return f"if the answers are in {_columns(others)}, name it with --expected-column"
        return None

    def error(self, problem: str, hint: str, line: int | None = None) -> FlowError:
        at = f"{self.name}:{line}" if line else self.name
        return FlowError(problem, code="BAD_CASES", hint=hint, at=at)

    @property
    def expected_name(self) -> str:
        return _name(self.expected_column or "expected")

    def _require(self, column: str, columns: Sequence[str], flag: str, line: int) -> None:
        if _name(column) not in columns:
            hint = did_you_mean(_name(column), columns) or f"it has {_columns(columns)}."
            raise self.error(f'there is no column "{column}"', f"{hint} Name it with {flag}", line)

    def _case(self, number: int, line: int, row: dict[str, Any]) -> Case:
        given, label = row.get(_name(self.input_column)), row.get("id")
        if type(given) in (int, float):
            given = str(given)
        if not (given and isinstance(given, str | dict)):
            problem = f'this case has no text as its "{self.input_column}"'
            raise self.error(problem, "fill it in, or delete the case", line)
        expected = row.get(self.expected_name)
        label = number if label in (None, "") else label
        return Case(str(label), given, None if expected == "" else expected, line, row)

    def _jsonl(self, file: TextIO) -> Rows:
        hint = 'write one object to a line, as in {"input": "2 + 2?", "expected": "4"}'
        for line, text in enumerate(file, start=1):
            if not text.strip():
                continue
            try:
                row = json.loads(text.rstrip(), parse_constant=lambda _: None)
            except (ValueError, RecursionError) as error:
                column = f", at column {error.colno}" if hasattr(error, "colno") else ""
                raise self.error(f"this line is not JSON{column}", hint, line) from None
            if not isinstance(row, dict):
                raise self.error("this line is not a JSON object", hint, line)
            yield line, {_name(k): v.strip() if isinstance(v, str) else v for k, v in row.items()}

    def _csv(self, file: TextIO) -> Rows:
        top = list(islice(file, MAX_TITLE_LINES))
        start, delimiter = self._header_among(top)
        rows = self._cells(chain(top[start:], file), delimiter, start)
        line, written = next(rows, (1, []))
        header = [_name(each) for each in written]
        if header:
            self._require(self.input_column, header, "--input-column", line)
        for name in (_name(self.input_column), self.expected_name):
            if header.count(name) > 1:
                raise self.error(f'two columns are named "{name}"', "rename one", line)
        for line, cells in rows:
            if any(cells[len(header) :]):
                problem = f"this row has {len(cells)} cells, and the header has {len(header)}"
                hint = f'put "quotes" around a text that holds {delimiter!r}'
                raise self.error(problem, hint, line)
            row = dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
            # Where semicolons part the cells, a comma is usually the decimal mark.
            if delimiter == ";" and _TWO_WAYS_TO_READ.fullmatch(row.get(self.expected_name, "")):
                number = row[self.expected_name]
                hint = f"write {number.replace(',', '')} or {number.replace(',', '.')}"
                raise self.error(f"{number} can be read as two numbers", hint, line)
            yield line, row

    def _header_among(self, lines: Sequence[str]) -> tuple[int, str]:
        """Its index, below any title, and its delimiter. Failing that, the first line's."""
        ways = [
            (index, max(DELIMITERS, key=line.count), line)
            for index, line in enumerate(lines)
            if line.strip(f" \n{DELIMITERS}")
        ]
        for index, delimiter, line in ways:
            names = (_name(each.strip(' \n"')) for each in line.split(delimiter))
            if _name(self.input_column) in names:
                return index, delimiter
        return ways[0][:2] if ways else (0, ",")

    def _cells(
        self, lines: Iterator[str], delimiter: str, skipped: int
    ) -> Iterator[tuple[int, list[str]]]:
        csv.field_size_limit(MAX_CELL_LENGTH)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        line = skipped + 1
        try:
            for written in reader:
                if any(cells := [each.strip() for each in written]):
                    yield line, cells
                line = skipped + reader.line_num + 1
        except csv.Error as error:
            hint = 'close each "quoted" text where its cell ends, and double any " inside it'
            raise self.error(f"this row is not CSV: {error}", hint, line) from None


def _columns(names: Sequence[str]) -> str:
    return ", ".join(json.dumps(each[:30], ensure_ascii=False) for each in names[:12])


def _name(column: str) -> str:
    return column.strip().casefold()
