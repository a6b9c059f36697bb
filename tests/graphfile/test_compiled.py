"""The compiled form, which every later release must still open."""

import json
from pathlib import Path

import pytest
import yaml

from fanflow.errors import FlowError
from fanflow.graphfile.format.compiled import compiled_text, write_compiled
from fanflow.graphfile.read import read_file, read_text
from fanflow.testing import Fake, fake_agents
from tests.support.graph_files import Conversation, one_node, problems, verdict

FIXTURES = Path(__file__).with_name("fixtures")
VERSION_1 = (FIXTURES / "release_notes.v1.json").read_text(encoding="utf-8")


def test_a_graph_always_compiles_to_the_same_bytes():
    for source in ("release_notes.yaml", "release_notes.v1.json"):
        assert compiled_text(read_file(FIXTURES / source).outline.file) == VERSION_1


async def test_a_file_compiled_as_version_1_still_runs(tmp_path):
    notes = Conversation(tmp_path, VERSION_1, tools={"web.search": lambda query: "a fix"})
    replies = {
        "changes": Fake({"query": "log"}, lambda found: {"points": [found]}),
        "terms": "speed",
        "write": "We fixed it.",
        "review": Fake(verdict("rewrite"), verdict("ship")),
    }
    with fake_agents(replies):
        await notes.ask()
        asked = []
        while notes.questions:
            asked.append(notes.questions[0].splitlines()[0])
            await notes.answer("yes")
    write = 'Run "write"? (yes/no)'
    assert asked == ['"changes" wants to call:', write, '"archive" has finished:', write]
    assert (notes.artifacts / "notes.md").read_text() == notes.text == "We fixed it."
    assert notes.data["state"] == {
        "points": ["a fix"],
        "point_count": 1,
        "log": "speed",
        "facts": None,
        "risk": None,
    }


def test_any_text_comes_back_from_the_compiled_form():
    prompt = 'null: "{x}" \\ # \t\r\n\0\x7f\x85\u2028 \ufeff\uffff 한글 🙂 '
    quoted = yaml.safe_dump(prompt, default_style='"', width=1000).strip()
    file = read_text(one_node(f"prompt: {quoted}"), "g.yaml").outline.file
    compiled = compiled_text(file)
    assert json.loads(compiled)["nodes"][0]["prompt"] == prompt
    assert read_text(compiled, "g.json").outline.file.nodes[0].prompt == prompt


def test_a_newer_format_is_refused_before_its_fields_are_judged():
    (problem,) = problems(json.dumps({"format_version": 2, "steps": []}))
    assert "format version 2" in problem.message
    assert "upgrade fanflow" in problem.hint


def test_a_graph_that_could_not_be_read_back_is_not_written(tmp_path):
    text = one_node("prompt: *long", top=f"description: &long {'x' * 600_000}")
    with pytest.raises(FlowError, match="too large to be read back"):
        write_compiled(read_text(text, "g.yaml").outline.file, tmp_path / "g.json")
    assert list(tmp_path.iterdir()) == []
