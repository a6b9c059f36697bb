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
