"""The reader of rows on its own. tests/evals/test_cases.py has the forms of file that it reads."""

import pytest

from fanflow import FlowError
from fanflow.rows import Row, RowFile


def test_rows_are_yielded_before_the_rest_of_the_file_is_read(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("Tickets\n\nText;Amount\n" + "late;1,250\n" * 50 + '"never closed')
    rows = RowFile(path, "rows.csv", input_column="text").rows()

    assert next(rows) == Row(4, {"text": "late", "amount": "1,250"}, ";")
    with pytest.raises(FlowError, match="this row is not CSV") as raised:
        list(rows)
    assert (raised.value.code, raised.value.at) == ("BAD_ROWS", "rows.csv:54")


def test_an_input_is_a_text_or_an_object(tmp_path):
    path = tmp_path / "rows.jsonl"
    path.write_text('{"Input": " hi "}\n{"input": 7}\n{"input": {"n": 1}}\n{"input": []}')
    file = RowFile(path, "rows.jsonl")
    *good, bad = file.rows()

    assert [file.input_of(row) for row in good] == ["hi", "7", {"n": 1}]
    with pytest.raises(FlowError, match='this row has no text as its "input"'):
        file.input_of(bad)
