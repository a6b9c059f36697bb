"""`flow merge set`, on projects as they come and as their owners have edited them."""

import os
import random
import re
import runpy
import shutil
from contextlib import closing
from itertools import pairwise, permutations

import pytest

from fanflow.scaffold.catalog import MERGES
from fanflow.scaffold.record import read_record
from fanflow.scaffold.render import render
from tests.support.branches import CONFIG, GRAPH, NODES, add, listed, remove, text_of
from tests.support.project_tests import assert_lints, assert_types_check, run_tests_of
from tests.support.projects import SPEC, answers, edit, files_in, flow_here, released_project, write
from tests.support.servers import Project

pytestmark = pytest.mark.slow

ROUNDS = int(os.environ.get("FANFLOW_TEST_ROUNDS", "1"))  # Raise it for a longer search.
MODELS = ("nano=openai:nano", "mini=openai:mini", "big=openai:big")
TESTS = "tests/test_flow.py"
OWN_TEST = """

def test_mine() -> None:
    assert FLOW.ask(QUESTION, {"nano": Fake(DOWN)}).statuses["nano"] == "failed"
"""


def project_with(folder, merge, branches=MODELS, **options):
    return write(folder / "p", answers(merge=merge, branches=branches, **options))


def set_merge(project, *args):
    done = flow_here("merge", "set", *args, "--yes", cwd=project)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def refusal(project, *args, status=1):
    before = files_in(project)
    done = flow_here("merge", "set", *args, cwd=project)
    assert (done.returncode, files_in(project)) == (status, before), done.stdout + done.stderr
    return done.stderr


def config_of(project):
    return runpy.run_path(str(project / CONFIG))


def lived_in(project):
    """Edits beside each line that a new merge changes."""
    edit(project / CONFIG, 'model="nano",\n', 'model="nano",\n    price=(1, 2),  # 가격\n')
    edit(project / GRAPH, "nodes.big_node,", "nodes.big_node, timeout=30,")
    edit(project / GRAPH, "Join(", "Join(timeout=60, ")
    edit(project / NODES, "    tagged,\n", "    runtime_output_text,\n    tagged,\n")
    own_rule = "print(runtime_output_text(state), branch_results(state))"
    edit(project / NODES, 'return {"output": state[', f'{own_rule}\n    return {{"output": state[')
    edit(project / "README.md", "uv run flow serve", "make serve")
    edit(project / "pyproject.toml", '@v1",\n', '@v1",\n    "httpx",\n')
    return project


def every_pair_in_one_tour():
    """A sequence of kinds in which each ordered pair is adjacent once."""
    left = set(permutations(MERGES, 2))
    stack, tour = ["collect"], []
    while stack:
        if step := min((each for each in left if each[0] == stack[-1]), default=None):
            left.remove(step)
            stack.append(step[1])
        else:
            tour.append(stack.pop())
    return tour[::-1]


def test_between_every_pair_of_kinds_it_gives_a_new_project_with_the_same_edits(tmp_path):
    project, tour = lived_in(project_with(tmp_path, "collect")), every_pair_in_one_tour()
    assert len({*pairwise(tour)}) == len(MERGES) * (len(MERGES) - 1)
    card_id = read_record(project).answers.card_id.encode()
    fresh = {kind: lived_in(project_with(tmp_path / kind, kind)) for kind in MERGES}

    def tokens(folder):
        own_id = read_record(folder).answers.card_id.encode()
        files = {p: c.replace(own_id, card_id) for p, c in files_in(folder).items()}
        return {p: sorted(re.findall(rb"\w+", content)) for p, content in files.items()}

    for kind in tour[1:]:
        set_merge(project, kind)
        assert tokens(project) == tokens(fresh[kind])
        assert_lints(project)


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_any_sequence_of_commands_leaves_a_project_that_passes_its_checks(tmp_path, seed):
    chance, folders = random.Random(seed), []
    callees = [["--python"], ["--model=openai:x"], ["--agent=demo:echo"], ["--model=anthropic:y"]]
    roles = [[], [], ["--standby"], ["--weight=3"]]
    for template in ("parallel", "route", "parallel"):
        project = project_with(tmp_path / str(len(folders)), "collect", template=template)
        if template == "parallel":
            lived_in(project)
        for step in range(12):
            branches, kind = listed(project), chance.choice([*MERGES])
            options = chance.choice([[], ["--choices=yes,no"]]) if MERGES[kind].votes else []
            options += [f"--arbiter={chance.choice(branches)}"] * MERGES[kind].has_arbiter
            command = chance.choice(
                [
                    [
                        "branch",
                        "add",
                        f"b{step}",
                        "-y",
                        *chance.choice(callees),
                        *chance.choice(roles),
                    ],
                    *[["branch", "remove", chance.choice(branches), "-y"]] * 2,
                    *[["merge", "set", kind, "-y", *options]] * 2,
                    ["update", "--force", f"--runtime-spec={SPEC}.{step}"],
                ]
            )
            done = flow_here(*command, cwd=project)
            is_limit = re.search("BRANCH_ROLE|BRANCH_LIMIT|besides its arbiter", done.stderr)
            assert done.returncode == 0 or is_limit, (command, done.stderr)
            if step % 3 == 2:
                folders.append(shutil.copytree(project, tmp_path / f"step{len(folders)}"))

    assert_lints(tmp_path)
    assert_types_check(folders, tmp_path / "types")
    for status, report in run_tests_of(folders):
        assert status == 0, report


def test_a_preview_changes_nothing_and_nor_does_a_command_that_cannot_ask(tmp_path):
    project = project_with(tmp_path, "collect")
    before = files_in(project)
    assert "+VOTE = Vote()" in set_merge(project, "vote", "--dry-run")
    assert files_in(project) == before
    assert "add --yes" in refusal(project, "vote", status=2)
    assert set_merge(project, "collect") == "The merge is already collect.\n"


def test_the_new_merge_runs_and_a_later_branch_follows_it(tmp_path):
    with closing(Project(tmp_path)) as project:
        project.folder = project_with(tmp_path, "vote", branches=())
        set_merge(project.folder, "cascade", "--arbiter", "agent-c")
        assert "Skipped: agent_c." in project.flow("run", "Great!").err
    add(project.folder, "more", "--model", "big")
    record = read_record(project.folder)
    assert "Answer: …" in config_of(project.folder)["MORE_MODEL"].instructions
    assert render(record.answers) == record.files


def test_the_owners_instructions_and_choices_follow_the_merge(tmp_path):
    project = project_with(tmp_path, "vote", choices="a,b")
    edit(project / CONFIG, "'Reason first", "'Sort this. Reason first")
    edit(project / CONFIG, '"b"]', '"b", "c"]')
    edit(project / CONFIG, "choices=CHOICES", 'choices=CHOICES, otherwise="ask"')

    set_merge(project, "cascade", "--choices", "x,y")
    vote = config_of(project)["VOTE"]
    assert (vote.arbiter, vote.choices, vote.otherwise) == ("big", ("x", "y"), "ask")

    assert "kept `VOTE`" in set_merge(project, "first")
    assert config_of(project)["NANO_MODEL"].instructions == "Sort this."


@pytest.mark.parametrize("own", ['"Be brief."', 'str("Be brief.")'])
def test_instructions_that_cannot_follow_stay_as_they_are(tmp_path, own):
    alone, shared = project_with(tmp_path / "a", "collect"), project_with(tmp_path / "b", "vote")
    edit(alone / CONFIG, '"Your role is: nano. Answer from that angle, briefly."', own)
    edit(shared / CONFIG, "INSTRUCTIONS = (", f"INSTRUCTIONS = {own}\n(")

    assert "NANO_MODEL does not use INSTRUCTIONS" in set_merge(alone, "vote")
    set_merge(shared, "collect")

    assert {config_of(each)["NANO_MODEL"].instructions for each in (alone, shared)} == {"Be brief."}


def test_instructions_that_were_moved_to_a_module_stay_there(tmp_path):
    project = project_with(tmp_path, "vote")
    own = "from app.prompts import INSTRUCTIONS\n\n"
    (project / CONFIG).write_text(re.sub(r"(?s)# What every.*?\n\n", own, text_of(project, CONFIG)))

    for kind in ("cascade", "collect", "vote"):
        set_merge(project, kind)
        assert own in text_of(project, CONFIG)
        assert "INSTRUCTIONS =" not in text_of(project, CONFIG)
        assert text_of(project, CONFIG).count("instructions=INSTRUCTIONS") == len(MODELS)


def test_the_owners_instructions_for_the_old_merge_are_named(tmp_path):
    writes, votes = project_with(tmp_path / "a", "synthesize"), project_with(tmp_path / "b", "vote")
    edit(writes / CONFIG, "Write one answer", "Write one poem")
    edit(votes / CONFIG, "=INSTRUCTIONS", '="Be brief. " + INSTRUCTIONS')

    assert "MERGE_MODEL keeps your instructions" in set_merge(writes, "best")
    assert "still tells a model to end with" in set_merge(votes, "collect")


@pytest.mark.parametrize("options", [{}, {"branches": ("a", "b"), "model": "openai:big"}])
def test_a_new_judge_or_branch_is_on_the_host_that_the_owner_moved_to(tmp_path, options):
    project, host = project_with(tmp_path, "collect", **options), "http://127.0.0.1:9/v1"
    moved = re.sub(r'model="\w+"', f'model="own", base_url="{host}"', text_of(project, CONFIG))
    (project / CONFIG).write_text(moved)

    set_merge(project, "best")
    add(project, "more", *(() if options else ("--model", "own")))

    for name in ("MERGE_MODEL", "MORE_MODEL"):
        model = config_of(project)[name]
        assert (model.model, model.base_url) == ("own", host)


def test_a_model_whose_host_is_computed_is_not_made_the_judge(tmp_path):
    project = project_with(tmp_path, "collect")
    edit(project / CONFIG, 'model="big"', 'model="big", base_url=own_host()')
    assert "The merge is now best, by openai:mini." in set_merge(project, "best")


def test_a_branch_that_was_written_by_hand_can_be_the_arbiter(tmp_path):
    project = project_with(tmp_path, "collect")
    calls = '.node("own", nodes.big_node)', '.edge(START, "own")', '.edge("own", "merge")'
    edit(project / GRAPH, ".build()", "\n        ".join([*calls, ".build()"]))

    set_merge(project, "cascade", "--arbiter", "own")
    assert '.node("own", nodes.big_node, standby=True)' in text_of(project, GRAPH)
    assert flow_here("update", "--force", "--runtime-spec", SPEC, cwd=project).returncode == 0
    assert config_of(project)["VOTE"].arbiter == "own"

    set_merge(project, "vote")
    assert "standby" not in text_of(project, GRAPH)


def test_an_owners_test_keeps_the_names_that_it_uses(tmp_path):
    project = project_with(tmp_path, "first")
    (project / TESTS).write_text(text_of(project, TESTS) + OWN_TEST)
    set_merge(project, "collect")
    assert text_of(project, TESTS).endswith(OWN_TEST)
    assert "import Fake, FakeFlow, Sample\n" in text_of(project, TESTS)


@pytest.mark.parametrize(
    ("path", "old", "new", "said"),
    [
        (NODES, "VOTE.merge(branch_results(state))", "VOTE.merge([])", "edited `merge_node`"),
        (NODES, 'state["output"]', "config.VOTE", "your code uses `VOTE`"),
        (GRAPH, "nodes.merge_node", "nodes.business_logic", "does not run `merge_node`"),
        (GRAPH, "require=1", "require=2", "edited `require`"),
        (TESTS, "delay=5", "delay=6", "edited `test_the_vote_waits"),
    ],
)
def test_an_edit_in_the_way_is_named_with_the_change_to_make(tmp_path, path, old, new, said):
    project = project_with(tmp_path, "vote")
    edit(project / path, old, new)

    error = refusal(project, "first", "--yes")

    assert said in error
    assert f"at {path}:" in error
    assert "-VOTE = Vote()" in error


def test_a_cascade_can_be_cut_down_to_its_arbiter(tmp_path):
    project = project_with(tmp_path, "cascade")
    remove(project, "nano")
    done = flow_here("branch", "remove", "mini", "--yes", cwd=project)
    assert "first run `flow merge set vote`" in done.stderr
    set_merge(project, "vote")
    remove(project, "mini")
    assert listed(project) == ["big"]
    assert "a cascade needs a branch besides" in refusal(project, "cascade", "-y", status=2)


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["casade"], 'did you mean "cascade"'),
        (["vote", "--arbiter=big"], "--arbiter is not for --merge vote"),
        (["cascade", "--arbiter=bigg"], 'did you mean "big"'),
        (["best", "--merge-with=python:"], "cannot be python:"),
    ],
)
def test_wrong_options_are_refused(tmp_path, args, said):
    assert said in refusal(project_with(tmp_path, "collect"), *args, "--yes", status=2)


def test_a_released_project_is_updated_first_and_then_may_reason(tmp_path):
    project = released_project(tmp_path, "1b372c0")
    assert "run `flow update` first" in refusal(project, "vote", "--yes")
    assert flow_here("update", "--force", "--runtime-spec", SPEC, cwd=project).returncode == 0
    set_merge(project, "vote")
    assert "no explanation" not in text_of(project, "triage/config.py")
