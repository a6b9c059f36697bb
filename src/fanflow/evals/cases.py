"""Reads and checks the cases of `flow eval`, so that a bad one is found before any call is made."""

import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any

from fanflow.rows import Row, RowFile, column_key, quote_columns

MAX_CASES = 100_000

_AMBIGUOUS_NUMBER = re.compile(r"-?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True, slots=True)
class Case:
    """One input for the flow, with its expected answer or None."""

    id: str
    input: str | dict[str, Any]
    """A question, or the request's data for a flow that takes no text."""
    expected: Any
    line: int
    row: Mapping[str, Any]

    def as_dict(self) -> dict[str, Any]:
        """Return the case as a user's scoring function receives it."""
        return {**self.row, "id": self.id, "input": self.input, "expected": self.expected}


@dataclass(frozen=True)
class CaseFile(RowFile):
    """A file of cases. The column of expected answers is optional unless it is named."""

    error_code = "BAD_CASES"
    noun = "case"

    expected_column: str | None = None

    @property
    def unique_columns(self) -> Sequence[str]:
        return [self.input_column, self._expected_key]

    def read(self) -> list[Case]:
        """Return all the cases. Raise a FlowError at the first problem."""
        with closing(self.rows()) as all_rows:
            rows = [self._unambiguous(row) for row in islice(all_rows, MAX_CASES + 1)]
        if not rows:
            raise self.error("there are no cases", "write one in each row, under the header")
        if len(rows) > MAX_CASES:
            raise self.error(f"there are more than {MAX_CASES:,} cases", "use a sample of them")
        keys = list(dict.fromkeys(key for row in rows for key in row.values))
        self.require_column(self.input_column, keys, "--input-column")
        if self.expected_column:
            self.require_column(self.expected_column, keys, "--expected-column")
        return [self._case(number, row) for number, row in enumerate(rows, start=1)]

    def check_expected(self, cases: Sequence[Case], *, is_needed: bool) -> str | None:
        """Check that every case has an expected answer, or, unless `is_needed`, that none has.

        Return a warning if none has, and another column may hold the answers.
        """
        lacking = [case for case in cases if case.expected is None]
        if lacking and (is_needed or len(lacking) < len(cases)):
            more = f", nor have {len(lacking) - 1:,} more" if lacking[1:] else ""
            problem = f'this case has no "{self._expected_key}"{more}'
            hint = "fill it in or delete the case, or name the column with --expected-column"
            raise self.error(problem, hint, lacking[0].line)
        known = ("", "id", column_key(self.input_column), self._expected_key)
        if lacking and (others := [key for key in cases[0].row if key not in known]):
            return f"if the answers are in {quote_columns(others)}, name it with --expected-column"
        return None

    @property
    def _expected_key(self) -> str:
        return column_key(self.expected_column or "expected")

    def _unambiguous(self, row: Row) -> Row:
        """Refuse an answer such as 1,250 in a semicolon file, where a comma may be decimal."""
        number = row.values.get(self._expected_key, "")
        if row.delimiter == ";" and _AMBIGUOUS_NUMBER.fullmatch(number):
            hint = f"write {number.replace(',', '')} or {number.replace(',', '.')}"
            raise self.error(f"{number} can be read as two numbers", hint, row.line)
        return row

    def _case(self, number: int, row: Row) -> Case:
        given_id, expected = row.values.get("id"), row.values.get(self._expected_key)
        return Case(
            id=str(number if given_id in (None, "") else given_id),
            input=self.input_of(row),
            expected=None if expected == "" else expected,
            line=row.line,
            row=row.values,
        )
