import csv
import json

import pytest

from fanflow.row_writer import write_rows


def cells_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize(
    ("name", "delimiter", "text"),
    [
        ("a.csv", ",", 'text,cost,data\r\n"Zoë; a,\nb",0.00002,"[1, ""x""]"\r\n,,true\r\n'),
        ("a.CSV", ";", 'text;cost;data\r\n"Zoë; a,\nb";0,00002;"[1, ""x""]"\r\n;;true\r\n'),
        ("a.tsv", ";", 'text\tcost\tdata\r\n"Zoë; a,\nb"\t0.00002\t"[1, ""x""]"\r\n\t\ttrue\r\n'),
    ],
)
def test_csv_is_as_a_spreadsheet_saves_it(tmp_path, name, delimiter, text):
    rows = [{"text": "Zoë; a,\nb", "cost": 2e-5, "data": [1, "x"]}, {"data": True, "other": 1}]
    write_rows(tmp_path / name, ["text", "cost", "data"], rows, delimiter=delimiter)
    assert (tmp_path / name).read_bytes() == text.encode("utf-8-sig")


@pytest.mark.parametrize(
    "text", ["=1+1", "+49 30 1234", "-2+3", "- a point", "@SUM(A1)", "\t=1", " \r\n=1", "\uff1d1"]
)
def test_a_cell_or_a_name_that_begins_like_a_formula_stays_text(tmp_path, text):
    write_rows(tmp_path / "a.csv", [text], [{text: text}])
    assert cells_of(tmp_path / "a.csv") == [[f"'{text}"]] * 2


@pytest.mark.parametrize("value", ["-12.50", "-1.234,5", "-1e-05", "-3%", "-", "a=b", -3, -0.5])
def test_a_negative_number_stays_a_number(tmp_path, value):
    write_rows(tmp_path / "a.csv", ["n"], [{"n": value}])
    assert cells_of(tmp_path / "a.csv")[1] == [str(value)]


def test_json_lines_keep_every_value_as_it_is(tmp_path):
    rows = [{"text": "=Zoë \ud83d", "data": {"n": [1.5, None]}}, {"other": 1}]
    write_rows(tmp_path / "a.jsonl", ["text"], rows)
    assert [json.loads(each) for each in (tmp_path / "a.jsonl").read_bytes().splitlines()] == rows
