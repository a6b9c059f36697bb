"""The printed steps, followed to the letter, give the score and the cost that were promised."""

import re
import subprocess

import pytest

from tests.support.commands import FLOW
from tests.support.quiz import quiz_in

pytestmark = pytest.mark.slow

STARTS = {
    **{kind: ["--merge", kind] for kind in ("collect", "vote", "cascade", "first")},
    "route": ["--template", "flow-route"],
    "graph file": ["--template", "flow-research"],
}
PANELS = {
    "single": ({"a": 0.5, "b": 1, "c": 0.5, "d": 0.5}, {}, 30),
    "cascade": ({"a": 0.8, "b": 1, "c": 0.8, "d": 0.3}, {"b": 50, "d": 5}, 60),
    "vote": (dict.fromkeys("abcde", 0.6), {}, 120),
}


def edited(text, step):
    """As a person would read the step. Any other wording fails the test."""

    def swap(pattern, new, flags=0):
        changed, count = re.subn(pattern, new, text, count=1, flags=flags)
        assert count, f"nothing to change for: {step}"
        return changed

    if found := re.fullmatch(r"set: (VOTE = .*)", step):
        return swap(r"(?m)^VOTE = .*", found[1])
    if found := re.fullmatch(r"add: (from .*)", step):
        return swap(r"(?m)^from ", f"{found[1]}\nfrom ")
    if found := re.fullmatch(r"add: (.*)", step):
        return f"{text}{found[1]}\n"
    if found := re.fullmatch(r"make the body of (\w+): (.*)", step):
        return swap(rf"(def {found[1]}.*\n)(    .*\n)+", rf"\1    {found[2]}\n")
    if found := re.fullmatch(r'delete the lines that name ("\w+")', step):
        return "".join(line for line in text.splitlines(True) if found[1] not in line)
    if found := re.fullmatch(r"put in place of the conditional_edge: (.*)", step):
        return swap(r"\.conditional_edge.*", found[1])
    if found := re.fullmatch(r'give "merge": (join=.*)', step):
        return swap(r"join=Join\([^)]*\)", found[1])
    if found := re.fullmatch(r'give "(\w+)": standby=True', step):
        return swap(rf"nodes\.{found[1]}_node,", r"\g<0> standby=True,")
    if found := re.fullmatch(r'remove standby=True from "(\w+)"', step):
        return swap(rf"(nodes\.{found[1]}_node,.*), standby=True", r"\1")
    if found := re.fullmatch(r"give the group, in place of its other rules: (vote: .*)", step):
        return swap("vote: true", found[1])
    if found := re.fullmatch(r'give "(\w+)": standby: true', step):
        return swap(f"id: {found[1]},", r"\g<0> standby: true,")
    if found := re.fullmatch(r'delete the group, and the node "(\w+)" with its edges', step):
        gone = ("parallel_groups:", "branches:", f"id: {found[1]},", f"from: {found[1]},")
        return "".join(e for e in text.splitlines(True) if not any(word in e for word in gone))
    assert step == "rewrite the tests that describe the old merge"
    return text


def follow(step, folder):
    if step.startswith("run: "):
        command = step.removeprefix("run: ").replace("uv run flow", FLOW)
        subprocess.run(["bash", "-ec", command], cwd=folder, check=True)
    else:
        file, change = re.fullmatch(r"in (\S+), (.*)", step).groups()
        (folder / file).write_text(edited((folder / file).read_text(), change))


@pytest.mark.parametrize(
    ("start", "kind"),
    [
        ("collect", "single"),
        ("vote", "cascade"),
        ("cascade", "vote"),
        ("cascade", "single"),
        ("first", "cascade"),
        ("route", "cascade"),
        ("graph file", "single"),
        ("graph file", "cascade"),
    ],
)
def test_the_recommendation_keeps_its_promise(tmp_path, start, kind):
    skills, prices, cases = PANELS[kind]
    with quiz_in(tmp_path, skills, prices=prices, cases=cases) as quiz:
        promised = quiz.create(*STARTS[start]).evaluate()["recommended"]
        assert promised["kind"] == kind
        assert promised["apply"]
        for step in promised["apply"]:
            follow(step, quiz.folder)
        quiz.asked.clear()

        kept = quiz.evaluate("--offline")

        assert (quiz.asked, kept["flow"]["failed"]) == ([], 0)
        for figure in ("score", "calls", "cost"):
            assert kept["flow"][figure] == pytest.approx(promised[figure])
        ran = quiz.flow("run", "#0")
        assert re.fullmatch(r"Label \d+\.\n", ran.stdout), ran.stderr
