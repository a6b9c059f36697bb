import json

import pytest

from fanflow import FlowError
from fanflow.evals.cases import MAX_CASES, CaseFile

CLEAN = [("1", "Two, plus two?", "4"), ("2", "Café\nor tea?", "tea")]


def read(folder, content, name="cases.csv", **columns):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    source = CaseFile(folder / name, name, **columns)
    return source, source.read()


def refusal(folder, content, name="cases.csv", **columns):
    with pytest.raises(FlowError) as raised:
        source, cases = read(folder, content, name, **columns)
        source.check_expected(cases)
    return str(raised.value.problems[0])


@pytest.mark.parametrize(
    "content",
    [
        'input,expected\n"Two, plus two?",4\n"Café\nor tea?",tea\n',
        '\ufeffInput;EXPECTED\r\nTwo, plus two?;4\r\n"Café\r\nor tea?";tea',
        '\n \nexpected\t input \n4\tTwo, plus two?\n\t\n\ntea\t"Café\nor tea?"\n\n',
        'Cases, May\n,\n"input", "expected",,\n"Two, plus two?", 4 ,,\n,,,\n"Café\nor tea?",tea\n',
        'sep=;\ninput;expected;notes\rTwo, plus two?;4\r"Café\ror tea?";tea;hard\r',
    ],
)
def test_a_spreadsheets_habits_change_nothing(tmp_path, content):
    _, cases = read(tmp_path, content)
    assert [(each.id, each.input, each.expected) for each in cases] == CLEAN


def test_json_lines_keep_their_values(tmp_path):
    lines = '\ufeff{"ID": "a", "Input": "Why?", "expected": [1, 2], "Topic": "x"}\r\n\n'
    _, cases = read(tmp_path, lines + '{"input": {"n": 1}, "expected": 0}', "cases.JSONL")

    assert cases[0].as_dict() == {"id": "a", "input": "Why?", "expected": [1, 2], "topic": "x"}
    assert (cases[1].id, cases[1].input, cases[1].expected, cases[1].line) == ("2", {"n": 1}, 0, 3)


def test_other_columns_can_be_named(tmp_path):
    _, (case,) = read(tmp_path, "Text,Label\nhi,spam", input_column="text", expected_column="LABEL")
    assert (case.input, case.expected) == ("hi", "spam")


@pytest.mark.parametrize(
    ("name", "content", "problem", "place"),
    [
        ("c.csv", "question,answer\na,b", 'no column "input"', "c.csv:1"),
        ("c.csv", "inptu,expected\na,b", 'did you mean "inptu"', "c.csv:1"),
        ("c.csv", 'input,expected\n"a\nb",1\nc, d,2', "has 3 cells", "c.csv:4"),
        ("c.csv", 'input,expected\na,1\n"b,2\nc,3\n', "is not CSV", "c.csv:3"),
        ("c.csv", "input,expected\na,1\n,2", 'no text as its "input"', "c.csv:3"),
        ("c.csv", "input,expected\na,1\nb,\nc", 'no "expected", nor have 1 more', "c.csv:3"),
        ("c.csv", "input,Input\na,b", "two columns", "c.csv:1"),
        ("c.csv", "input;expected\na;1,250", "write 1250 or 1.2500", "c.csv:2"),
        ("c.csv", "input,expected\n", "no cases", "c.csv"),
        ("c.csv", "", "no cases", "c.csv"),
        ("c.csv", "input\ncafé".encode("cp1252"), "not UTF-8", "c.csv"),
        ("c.csv", "input\na".encode("utf-16"), "not UTF-8", "c.csv"),
        ("c.jsonl", '{"input": "a"}\n\n{"input": "b",}', "not JSON, at column", "c.jsonl:3"),
        ("c.jsonl", '{"input": "a"\n', "not JSON, at column 14", "c.jsonl:1"),
        ("c.jsonl", '[{"input": "a"}]', "not a JSON object", "c.jsonl:1"),
        ("c.jsonl", '{"input": "a"}\n{"inpt": "b"}', "no text", "c.jsonl:2"),
        ("c.jsonl", "[" * 100_000, "not JSON", "c.jsonl:1"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_wrong_is_named_with_its_place(tmp_path, name, content, problem, place):
    said = refusal(tmp_path, content, name)
    assert problem in said
    assert f"\n  at {place}\n  help: " in said


def test_a_named_column_of_answers_must_be_there(tmp_path):
    assert 'no column "label"' in refusal(tmp_path, "input\na", expected_column="label")


def test_answers_under_another_name_are_pointed_out(tmp_path):
    source, cases = read(tmp_path, "id,input,answer\n1,a,b")
    (remark,) = source.remarks(cases)
    assert 'not sent the columns "answer"' in remark
    assert "--expected-column" in remark
    source, cases = read(tmp_path, "id,input\n1,a")
    assert [*source.remarks(cases)] == []


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12.500", "7"], ["12500", "7"]),
        (["1.234,5", "1,250", "2.000"], ["1234.5", "1.250", "2000"]),
        (["12.500", "0.75", "1,250"], ["12.500", "0.75", "1,250"]),
    ],
)
def test_a_semicolon_file_has_decimal_commas_unless_it_shows_otherwise(tmp_path, cells, expected):
    source, cases = read(tmp_path, "input;expected\n" + "".join(f"q;{each}\n" for each in cells))
    assert [each.expected for each in cases] == expected
    assert any("is read as" in each for each in source.remarks(cases)) is (cells != expected)


@pytest.mark.parametrize(
    ("cells", "dates"),
    [
        (["3/5/2024", "3/25/24 0:00"], ["2024-03-05", "2024-03-25"]),
        (["3/5/2024", "25/3/2024"], ["2024-05-03", "2024-03-25"]),
        (["03.05.2024", "2024/5/3", "May"], ["2024-05-03", "2024-05-03", None]),
        (["5-Mar-24", "March 5, 2024"], ["2024-03-05"] * 2),
        (["12 500", "(7)", "7-", "１２"], ["12500", "-7", "-7", "12"]),
        (["3/5/2024", "4/4/2024"], [None, "2024-04-04"]),
    ],
)
def test_a_date_or_a_number_is_read_where_its_meaning_is_plain(tmp_path, cells, dates):
    source, cases = read(tmp_path, "input,expected\n" + "".join(f'q,"{each}"\n' for each in cells))
    assert [each.plain for each in cases] == dates
    told = "3/5/2024 at cases.csv:2 is compared as text, as it may be 2024-03-05 or 2024-05-03"
    assert (told in "".join(source.remarks(cases))) is (dates[0] is None)


def test_a_chats_last_reply_is_the_expected_answer(tmp_path):
    chat = [{"role": "user", "content": "Hi?"}, {"role": "assistant", "content": "Hello."}]
    _, (case,) = read(tmp_path, json.dumps({"input": chat}), "cases.jsonl")
    assert (case.input, case.expected) == ("Hi?", "Hello.")


@pytest.mark.slow
def test_too_many_cases_are_refused_without_reading_on(tmp_path):
    most = b"input\n" + b"a\n" * MAX_CASES
    assert len(read(tmp_path, most)[1]) == 100_000
    assert "more than 100,000" in refusal(tmp_path, most + b'a\n"never closed')
