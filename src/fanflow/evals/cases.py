"""Reads and checks the cases of `flow eval`, so that a bad one is found before any call is made."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from fanflow.evals import locales
from fanflow.row_inputs import InputFile, RowInput
from fanflow.rows import Row, column_key, quote_columns

MAX_CASES = 100_000


@dataclass(frozen=True, slots=True)
class Case:
    """One request for the flow, with its expected answer or None."""

    id: str
    request: RowInput
    expected: Any
    line: int
    row: Mapping[str, Any]
    plain: str | None = None
    """An expected date or number in its plain spelling, which is right too."""

    @property
    def input(self) -> str | dict[str, Any]:
        """The question with any chat before it, or the request's data if it has no text."""
        text, chat = self.request.text, self.request.chat
        return chat.as_text_with(text) if chat else text or self.request.data or ""

    @property
    def request_key(self) -> str:
        """A text that is the same for cases that ask the same, whatever their spacing."""
        request = self.request
        return repr((request.text.split(), request.data, request.files, request.chat))

    def as_dict(self) -> dict[str, Any]:
        """Return the case as a user's scoring function receives it."""
        return {**self.row, "id": self.id, "input": self.input, "expected": self.expected}


@dataclass(frozen=True)
class CaseFile(InputFile):
    """A file of cases. The column of expected answers is optional unless it is named."""

    error_code = "BAD_CASES"
    noun = "case"

    expected_column: str | None = None

    @property
    def unique_columns(self) -> Sequence[str]:
        return [*self.sent_columns, self._expected_key]

    def read(self) -> list[Case]:
        """Return all the cases. Raise a FlowError at the first problem."""
        with closing(self.rows()) as all_rows:
            rows = list(islice(all_rows, MAX_CASES + 1))
        if not rows:
            raise self.error("there are no cases", "write one in each row, under the header")
        if len(rows) > MAX_CASES:
            raise self.error(f"there are more than {MAX_CASES:,} cases", "use a sample of them")
        keys = list(dict.fromkeys(key for row in rows for key in row.values))
        self.require_sent_columns(keys)
        if self.expected_column:
            self.require_column(self.expected_column, keys, "--expected-column")
        cases = [self._case(number, row) for number, row in enumerate(rows, start=1)]
        return _with_plain_spellings(
            self._with_plain_numbers(cases) if rows[0].delimiter == ";" else cases
        )

    def check_expected(self, cases: Sequence[Case]) -> None:
        """Check that every case has an expected answer, or that none has."""
        lacking = [case for case in cases if case.expected is None]
        if 0 < len(lacking) < len(cases):
            more = f", nor have {len(lacking) - 1:,} more" if lacking[1:] else ""
            problem = f'this case has no "{self._expected_key}"{more}'
            hint = "fill it in or delete the case, or name the column with --expected-column"
            raise self.error(problem, hint, lacking[0].line)

    def remarks(self, cases: Sequence[Case]) -> Iterator[str]:
        """Yield what the user should know before paying: what is unused, or may be misread."""
        used = ("", "id", *self.unique_columns)
        unused = dict.fromkeys(
            k for case in cases for k, v in case.row.items() if k not in used and v
        )
        if unused:
            flags = "--data-column NAME sends one"
            if cases[0].expected is None:
                flags += ", and if one holds the answers, name it with --expected-column"
            yield f"the flow is not sent the columns {quote_columns([*unused])}: {flags}"
        for case in cases:
            if (cell := case.row.get(self._expected_key)) not in (case.expected, "", None):
                yield f"{cell} is read as {case.expected}, as the file has semicolons"
                break
        for case in cases:
            if not case.plain and len(dates := locales.iso_dates(str(case.expected), None)) > 1:
                yield (
                    f"the date {case.expected} at {self.name}:{case.line} is compared as text, "
                    f"as it may be {' or '.join(sorted(dates))}: write it as one of those"
                )
                break

    @property
    def _expected_key(self) -> str:
        return column_key(self.expected_column or "expected")

    def _case(self, number: int, row: Row) -> Case:
        given_id, expected = row.values.get("id"), row.values.get(self._expected_key)
        request = self.input_of(row)
        return Case(
            id=str(number if given_id in (None, "") else given_id),
            request=request,
            expected=request.last_reply if expected in (None, "") else expected,
            line=row.line,
            row=row.values,
        )

    def _with_plain_numbers(self, cases: list[Case]) -> list[Case]:
        """Read the answers of a semicolon file, as spreadsheets save with a decimal comma."""
        mark = locales.decimal_mark_of(case.expected or "" for case in cases)
        for case in () if mark else cases:
            if "," in (number := case.expected or "") and locales.is_ambiguous_number(number):
                hint = f"write {number.replace(',', '')} or {number.replace(',', '.')}0"
                raise self.error(f"{number} can be read as two numbers", hint, case.line)
        return [
            replace(
                case, expected=case.expected and locales.plain_number(case.expected, mark or ",")
            )
            for case in cases
        ]


def distinct(cases: Sequence[Case]) -> list[Case]:
    """Return the first case with each request. A repeat would add confidence, and no evidence."""
    first: dict[str, Case] = {}
    for case in cases:
        first.setdefault(case.request_key, case)
    return list(first.values())


def _with_plain_spellings(cases: list[Case]) -> list[Case]:
    cells = [case.expected if isinstance(case.expected, str) else "" for case in cases]
    order = locales.date_order_of(cells)
    return [
        replace(case, plain=plain) if (plain := locales.plain_spelling(cell, order)) else case
        for case, cell in zip(cases, cells, strict=True)
    ]
