"""`flow eval --apply`, as a process."""

import csv
import os
import re
from itertools import combinations

import pexpect
import pytest

from tests.support.commands import FLOW, flow
from tests.support.project_tests import assert_lints, run_tests_of
from tests.support.projects import create, edit, files_in
from tests.support.quiz import quiz_in

pytestmark = pytest.mark.slow

STARTS = {
    **{kind: ["--merge", kind] for kind in ("vote", "cascade", "first")},
    "collect": ["--instructions", "Sort it."],
    "route": ["--template", "flow-route"],
    "graph file": ["--template", "flow-research"],
}
PANELS = {
    "single": ({"a": 0.5, "b": 1, "c": 0.5, "d": 0.5}, {}, 30),
    "cascade": ({"a": 0.8, "b": 1, "c": 0.8, "d": 0.3}, {"b": 50, "d": 20}, 40),
    "two of three": ({"b": 1, "a": 0.85, "c": 0.85, "d": 0.85}, {"b": 900, "a": 2}, 40),
    "vote": (dict.fromkeys("abcde", 1), {}, 40),
}


def code_of(quiz):
    return {p: each for p, each in files_in(quiz.folder).items() if not re.search("flow/|pyc", p)}


@pytest.mark.parametrize(
    ("start", "panel"),
    [
        ("collect", "single"),
        ("collect", "cascade"),
        ("vote", "two of three"),
        ("first", "vote"),
        ("cascade", "single"),
        ("route", "cascade"),
    ],
)
def test_the_change_keeps_its_promise_and_passes_its_tests(tmp_path, start, panel):
    skills, prices, cases = PANELS[panel]
    with quiz_in(tmp_path, skills, prices=prices, cases=cases) as quiz:
        if panel == "vote":  # Each pair is wrong in its turn, so only a vote is always right.
            pairs = [*combinations(skills, 2)] * 4
            quiz.answers = [{name: int(name in pair) for name in skills} for pair in pairs]
        promised = quiz.create(*STARTS[start]).evaluate("--apply", "--yes")["recommended"]
        assert ("two of three" if promised["agree"] else promised["kind"]) == panel
        quiz.asked.clear()

        kept = quiz.evaluate("--offline")

        assert (quiz.asked, kept["flow"]["failed"]) == ([], 0)
        for figure in ("score", "calls", "cost"):
            assert kept["flow"][figure] == pytest.approx(promised[figure])
        assert not (kept["recommended"] or {}).get("apply")
    config = quiz.folder / "app/config.py"  # The quiz puts its prices where ruff would not.
    config.write_text(config.read_text().replace(", price=", ",\n    price="))
    assert_lints(quiz.folder)
    [(status, report)] = run_tests_of([quiz.folder])
    assert status == 0, report


@pytest.mark.parametrize(
    ("start", "wanted"), [("graph file", '+    vote: {"arbiter": "b"}'), ("first", "+VOTE = Vote(")]
)
def test_where_it_cannot_edit_it_shows_the_change_and_makes_none(tmp_path, start, wanted):
    skills, prices, cases = PANELS["cascade"]
    with quiz_in(tmp_path, skills, prices=prices, cases=cases) as quiz:
        quiz.create(*STARTS[start])
        if start == "first":
            edit(quiz.folder / "app/nodes.py", "answers[0] if", "answers[-1] if")
        before = code_of(quiz)
        done = quiz.flow("eval", "cases.csv", "--apply", "--yes")

    assert (done.returncode, code_of(quiz)) == (1, before)
    assert wanted in done.stderr


def test_advice_that_is_not_sound_is_not_applied(tmp_path):
    with quiz_in(tmp_path, PANELS["single"][0]) as quiz:
        before = code_of(quiz.create("--merge", "vote"))
        unasked = quiz.flow("eval", "cases.csv", "--apply")
        assert (unasked.returncode, quiz.asked) == (2, [])
        stopped = quiz.flow(
            "eval", "cases.csv", "--apply", "-y", "--max-cost=0.01", "--report=r.html"
        )
        edit(quiz.folder / "app/config.py", " price=(1, 0),", "")
        unpriced = quiz.flow("eval", "cases.csv", "--apply", "--yes")
        edit(quiz.folder / "app/config.py", 'model="a",', 'model="a", price=(1, 0),')

    page = (quiz.folder / "r.html").read_text()
    for text in (stopped.stdout, page):
        assert ("Stopped early" in text, "Recommended" in text) == (True, False)
    assert "nothing to apply, as the cost of a is not known" in unpriced.stderr
    assert (stopped.returncode, unpriced.returncode) == (1, 1)
    assert code_of(quiz).keys() - before == {"r.html"}
    assert before.items() <= code_of(quiz).items()


def test_a_demo_project_shows_the_bound_and_applies_it_once_the_user_agrees(tmp_path):
    project = create(tmp_path / "new", "--merge", "vote")
    with (project / "inputs.csv").open("a") as inputs:
        inputs.write("The room  was great.\n")
    command = ["eval", "inputs.csv", "--reference", "agent_c", "--apply", "--answers", "all.csv"]
    options = {"cwd": project, "env": os.environ | {"NO_COLOR": "1", "COLUMNS": "300"}}
    with pexpect.spawn(FLOW, command, timeout=120, encoding="utf-8", **options) as terminal:
        terminal.expect_exact("Making up to 480 calls: 3 for each of 160 cases")
        terminal.expect_exact("On at most 5% of inputs like these it will answer otherwise")
        terminal.expect_exact("Repeated inputs count once: 1")
        terminal.expect_exact("Apply it?")
        terminal.sendline("y")
        terminal.expect_exact("The flow is now a cascade of agent_a and agent_b, then agent_c.")

    again = flow("eval", "inputs.csv", "--apply", "--yes", cwd=project)
    assert "as the flow is now" in again.stdout
    assert again.stdout.endswith("There is nothing to apply.\n")
    assert "Making" not in again.stderr
    with (project / "all.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert (len(rows), rows[0]["input"], rows[0]["agent_b"]) == (
        160,
        "The room was great.",
        "positive",
    )
