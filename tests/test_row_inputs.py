"""What a row of a file sends to a flow."""

import json

import pytest

from fanflow import FlowError
from fanflow.row_inputs import InputFile, RowInput
from fanflow.state.chat import Chat, Turn


def input_of(folder, row, **columns):
    (folder / "rows.jsonl").write_text(json.dumps(row))
    file = InputFile(folder / "rows.jsonl", "rows.jsonl", **columns)
    return file.input_of(next(file.rows()))


def said(role, content):
    return {"role": role, "content": content}


PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,aGk="}}


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        (" hi ", RowInput("hi")),
        (7, RowInput("7")),
        ("[1, 2]", RowInput("[1, 2]")),
        ({"n": 1}, RowInput("", {"n": 1})),
        (
            [said("system", "Be brief."), said("user", "Hi?")],
            RowInput("Hi?", chat=Chat("Be brief.")),
        ),
        (str([said("user", "Hi?")]), RowInput("Hi?")),
        ([said("user", [{"type": "input_text", "text": "Hi?"}])], RowInput("Hi?")),
        ([said("user", "Half an emoji: \ud83d")], RowInput("Half an emoji: \ufffd")),
        (
            [said("user", "Hi."), said("assistant", "Yes?"), said("user", "Bye.")],
            RowInput("Bye.", chat=Chat(turns=[Turn("user", "Hi."), Turn("assistant", "Yes?")])),
        ),
        (
            [said("user", [{"type": "text", "text": "What?"}, PICTURE])],
            RowInput("What?", files=({"media_type": "image/png", "base64": "aGk="},)),
        ),
    ],
)
def test_an_input_is_a_text_an_object_or_a_chat(tmp_path, given, sent):
    assert input_of(tmp_path, {"Input": given}) == sent


def test_named_columns_are_the_requests_data(tmp_path):
    row = {"input": "Which?", "Choices": "['a', 'b']", "topic": "x"}
    assert input_of(tmp_path, row, data_columns=["choices"]).data == {"choices": ["a", "b"]}


def test_a_data_column_that_a_row_lacks_is_not_sent(tmp_path):
    def data_of(row):
        return input_of(tmp_path, row, data_columns=["tier"]).data

    assert data_of({"input": "Which?"}) is None
    assert data_of({"input": {"tier": "gold"}}) == {"tier": "gold"}
    assert data_of({"input": "Which?", "tier": None}) == {"tier": None}


@pytest.mark.parametrize(
    ("files", "names"),
    [
        (["a, b.txt", "in/c.txt"], ["a, b.txt", "in/c.txt"]),
        ('["a, b.txt"]', ["a, b.txt"]),
        ("a, b.txt", ["a, b.txt"]),
        ("in\\c.txt; in/c.txt", ["in/c.txt"] * 2),
    ],
)
def test_files_are_found_from_the_rows_own_folder(tmp_path, files, names):
    (tmp_path / "in").mkdir()
    for name in ("a, b.txt", "in/c.txt"):
        (tmp_path / name).write_text(name)
    found = [each.read_text() for each in input_of(tmp_path, {"input": "?", "files": files}).files]
    assert found == names


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ({"input": []}, 'this row has no text as its "input"'),
        ({"input": [said("system", "Be brief.")]}, "must end with a user's text"),
        (
            {"input": [said("user", [{"type": "audio"}])]},
            "`messages.0.content.0.type` is not valid",
        ),
        ({"input": [said("human", "Hi?")]}, "`messages.0.role` is not valid: Input should be"),
        ({"input": [said("assistant", "Hi.")]}, "must end with a user's text"),
        ({"input": "?", "files": "gone.pdf"}, "there is no file 'gone.pdf'"),
        ({"input": "?", "files": ".env"}, "is hidden, or outside the folder"),
        ({"input": "?", "files": "../secret.txt"}, "is hidden, or outside the folder"),
    ],
)
def test_what_cannot_be_sent_is_refused(tmp_path, row, problem):
    (tmp_path / "in").mkdir()
    for name in ("in/.env", "secret.txt"):
        (tmp_path / name).write_text("private")
    with pytest.raises(FlowError, match=problem) as raised:
        input_of(tmp_path / "in", row)
    assert raised.value.at == "rows.jsonl:1"
