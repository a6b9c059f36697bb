"""`flow new --merge`, and growing what it makes."""

import json
import re
import runpy
import shutil
from contextlib import closing

import pytest

from fanflow.scaffold.catalog import MERGES
from fanflow.scaffold.record import read_record
from fanflow.scaffold.render import render
from tests.support.branches import (
    CONFIG,
    GRAPH,
    NODES,
    YAML,
    add,
    branch,
    new_project,
    refusal,
    remove,
    text_of,
)
from tests.support.callers import answer_of
from tests.support.models import CHAT, says
from tests.support.project_tests import assert_lints, run_tests_of
from tests.support.projects import answers, edit, files_in, flow_here, write
from tests.support.scripted import scripted_in_thread
from tests.support.servers import Project

CARD = "app/agent_card.py"


def project_with(folder, merge, template="parallel", **options):
    return write(folder / f"{template}-{merge}", answers(template=template, merge=merge, **options))


@pytest.mark.parametrize(
    ("merge", "question", "answer", "how"),
    [
        ("vote", "Lovely.", "positive", '("positive" by agent_a, agent_c; "neutral" by agent_b).'),
        ("cascade", "Great!", "positive", '("positive" by agent_a, agent_b). Skipped: arbiter.'),
        ("cascade", "I didn't like it.", "negative", 'Decided by the arbiter: "negative"'),
        ("first", "Hi.", "Summary: Hi.", "Answered first: agent_a. Cancelled: agent_b."),
        ("best", "Cats sleep all day.", "Summary: Cats sleep all day.", "Used: 3 calls"),
        ("synthesize", "Hi.", "Summary: Hi.", "Used: 3 calls"),
    ],
)
@pytest.mark.slow
def test_each_runs_at_once_and_says_how_it_was_decided(tmp_path, merge, question, answer, how):
    with closing(Project(tmp_path)) as project:
        project.folder = project_with(tmp_path, merge)
        done = project.flow("run", question)
        assert (done.out, how in done.err) == (f"{answer}\n", True), done.err
        assert json.loads(project.flow("run", question, "--json").out)["output_text"] == answer


@pytest.mark.slow
@pytest.mark.parametrize("template", ["parallel", "route"])
def test_their_own_tests_pass_as_they_grow_and_shrink(tmp_path, template):
    folders = []
    for merge in MERGES:
        new = project_with(tmp_path, merge, template)
        models = project_with(tmp_path / "models", merge, template, provider="openai")
        grown, shrunk = (
            shutil.copytree(new, new.with_suffix(each)) for each in (".grown", ".shrunk")
        )
        add(grown, "more", "--python", "--weight", "5")
        add(grown, "spare", *(() if merge == "cascade" else ("--standby",)))
        for each in read_record(new).answers.branches[: -2 if merge == "cascade" else -1]:
            remove(shrunk, each.name)
        folders += [new, models, grown, shrunk]
    assert_lints(tmp_path)
    for status, report in run_tests_of(folders):
        assert status == 0, report


RESULTS = "branch_results(state)"
FAULTS = [
    ("vote", NODES, RESULTS, f"{RESULTS}[:1]"),
    ("vote", GRAPH, ", until=config.VOTE.decided", ""),
    ("cascade", GRAPH, ", standby=True", ""),
    ("cascade", GRAPH, ", until=config.VOTE.decided", ""),
    ("cascade", CONFIG, 'arbiter="arbiter"', ""),
    ("first", GRAPH, "first=1", "require=1"),
    ("first", NODES, ' if result.status == "ok"', ""),
    ("synthesize", NODES, "{**listed, **reply}", "listed"),
    ("synthesize", NODES, "MERGE_ID, build_agent_context(state)", "MERGE_ID, ''"),
    ("best", NODES, "return candidates[number]", "return answers[0]"),
    ("best", NODES, "best = answers[0]", "best = answers[-1]"),
    ("collect", NODES, 'state["output"]}', 'state["outptu"]}'),
]


@pytest.mark.slow
def test_their_own_tests_fail_when_the_decision_breaks(tmp_path):
    folders = [project_with(tmp_path / str(n), fault[0]) for n, fault in enumerate(FAULTS)]
    for folder, (_, path, old, new) in zip(folders, FAULTS, strict=True):
        edit(folder / path, old, new)
    statuses = [status for status, _ in run_tests_of(folders)]
    assert statuses == [pytest.ExitCode.TESTS_FAILED] * len(FAULTS)


@pytest.mark.slow
def test_their_own_tests_pass_when_business_logic_reshapes_the_answer(tmp_path):
    merges = ("collect", "first", "cascade", "best")
    folders = [project_with(tmp_path / merge, merge) for merge in merges]
    for folder in folders:
        reshaped = '{"output_text": "Said: " + state["output"]["output_text"].upper()}'
        edit(folder / NODES, 'state["output"]}', f"{reshaped}}}")
    for status, report in run_tests_of(folders):
        assert status == 0, report


LABEL = """
class Vendor(BaseModel):
    name: str = Field(min_length=6)
    since: date | None = None


class Label(BaseModel):
    label: {}
    sure: float = Field(gt=0, le=1)
    vendors: list[Vendor]
"""
LABELS = 'Literal["refund", "bug", "other"]'
TYPED = [
    ("str", ""),
    ("str", 'key="label"'),
    (LABELS, 'key="label"'),
    (LABELS, 'key=["label", "sure"], otherwise="ask"'),
    ("str", 'key="label", choices=["yes", "no"]'),
    (None, 'choices=["yes", "no"]'),
    (None, "key=lambda result: int(result.text)"),
]


def typed_project(folder, merge, label, vote=""):
    branches = ["a=openai:small", "b=openai:small", "c=demo:echo"]
    project = project_with(folder, merge, branches=branches)
    config = text_of(project, CONFIG).replace("Vote(", f"Vote({vote}{', ' * bool(vote)}")
    if label:
        imports = "from datetime import date\nfrom typing import Literal\nfrom pydantic import *\n"
        config = config.replace("Agent(", "Agent(output=Label,")
        config = imports + LABEL.format(label) + config
    (project / CONFIG).write_text(config)
    return project


@pytest.mark.slow
def test_their_own_tests_follow_typed_answers_and_still_catch_a_broken_merge(tmp_path):
    votes = [(merge, *typed) for merge in ("vote", "cascade") for typed in TYPED]
    kinds = [*votes, *((merge, "str") for merge in ("collect", "first", "synthesize"))]
    sound = [typed_project(tmp_path / str(n), *kind) for n, kind in enumerate(kinds)]
    sound.append(project_with(tmp_path, "vote"))
    edit(sound[-1] / CONFIG, "Vote(", 'Vote(key="vendor.name"')
    broken = [shutil.copytree(sound[n], tmp_path / f"broken{n}") for n in (0, 2, len(TYPED) + 4)]
    for each in broken:
        edit(each / NODES, RESULTS, f"{RESULTS}[:1]")

    results = run_tests_of([*sound, *broken])

    for status, report in results[: len(sound)]:
        assert (status, "SKIPPED" in report) == (0, False), report
    assert [status for status, _ in results[len(sound) :]] == [1] * len(broken)


@pytest.mark.slow
def test_when_the_judge_fails_the_first_answer_stands_and_flow_run_says_so(tmp_path):
    with closing(Project(tmp_path)) as project:
        project.folder = project_with(tmp_path, "best", merge_with="no-such-id")
        done = project.flow("run", "Hi.")
    assert done.out == "Summary: Hi.\n"
    assert "warning: The first answer stands, as the judge picked none" in done.err


VERDICTS = {
    "Candidate 1 errs, as 7 * 8 = 56.\n\n**Answer:** Candidate 2 (it gives 56)": True,
    "Answer: 2 - it is clearer than 1": True,
    "Candidate 2 is best.": True,
    "2": True,
    "Only one of them says that there are 2 r's.": False,
    "Candidate 2 is long, and candidate 1 is short.": False,
}


@pytest.mark.slow
def test_a_judges_verdict_is_read_as_models_write_it(tmp_path):
    with scripted_in_thread() as judge, closing(Project(tmp_path)) as project:
        judge.on(CHAT, *map(says, VERDICTS))
        options = {"merge_with": "openai:judge", "base_urls": [f"merge={judge.url}"]}
        project.folder = project_with(tmp_path, "best", **options)
        caller = project.serve().caller()
        for verdict, names_one in VERDICTS.items():
            task = caller.send("Hi.")
            sent = judge.seen[CHAT][-1].body["messages"][-1]["content"]
            assert ("judge picked none" in json.dumps(task)) != names_one, verdict
            assert not names_one or f"Candidate 2:\n{answer_of(task)}\n" in sent
        assert "it named no candidate" in project.flow("run", "Hi.").err  # The last one repeats.


def test_the_cards_example_suits_the_project(tmp_path):
    def examples(**options):
        return (
            runpy.run_path(str(write(tmp_path, answers(**options)) / CARD))["CARD"]
            .skills[0]
            .examples
        )

    assert "The staff were friendly" in examples(merge="cascade")[0]
    assert not examples(choices="refund,bug")
    assert not examples(instructions="Review this diff.")


@pytest.mark.parametrize("template", ["parallel", "route"])
@pytest.mark.parametrize("merge", ["collect", "vote", "first", "synthesize"])
@pytest.mark.slow
def test_adding_a_standby_gives_what_an_update_would_and_can_be_undone(tmp_path, template, merge):
    project = project_with(tmp_path, merge, template)
    before = files_in(project)
    add(project, "spare", "--standby", "--model", "big")
    assert branch(project, "list").splitlines()[-1].endswith("-> merge  (standby)")
    assert ("answer alone" in text_of(project, CONFIG)) == (merge == "vote")
    record = read_record(project)
    assert render(record.answers) == record.files
    remove(project, "spare")
    assert files_in(project) == before


def test_a_routed_question_falls_back_on_a_standby(tmp_path):
    with closing(Project(tmp_path)) as project:
        project.folder = project_with(
            tmp_path, "first", "route", branches=["gone=no-such-id", "stats"]
        )
        add(project.folder, "spare", "--standby", "--agent", "demo:echo")
        assert project.flow("run", "Is it gone?").out == "Is it gone?\n"


def test_a_cascade_keeps_its_one_arbiter(tmp_path):
    project = project_with(tmp_path, "cascade")
    (project / ".fanflow.json").unlink()  # It is known from the code.
    assert "a cascade has one standby" in refusal(project, "add", "x", "--yes", "--standby")
    assert "is the arbiter" in refusal(project, "remove", "arbiter", "--yes")


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        ("sequential", "this flow has none"),
        ("map", "this flow has none"),
        ("parallel", "every branch"),
    ],
)
def test_a_standby_is_refused_where_it_could_not_stand_by(tmp_path, template, reason):
    project = new_project(tmp_path, template)
    if template == "parallel":
        edit(project / GRAPH, "Join(require=1)", "Join(timeout=9)")
    assert reason in refusal(project, "add", "x", "--yes", "--standby")


def test_a_graph_file_that_votes_grows_too(tmp_path):
    project = new_project(tmp_path, "research")
    edit(project / YAML, "require: 1", "vote: {arbiter: risks}")
    add(project, "spare", "--standby")
    assert "    writes_state: [note_count]\n    standby: true\n" in text_of(project, YAML)
    assert "is the arbiter" in refusal(project, "remove", "risks", "--yes")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--merge", "vot"], 'did you mean "vote"'),
        (["--merge", "vote", "-t", "map"], "use flow-parallel or flow-route"),
        (["--merge", "vote", "--merge-with", "demo:echo"], "not for --merge vote"),
        (["--merge", "first", "--choices", "a,b"], "--choices is not for --merge first"),
        (["-t", "map", "--choices", "a,b"], "--choices is not for flow-map"),
        (["--choices", "a, A."], "needs two or more, which differ"),
        (["-t", "research", "--instructions", "Go."], "in the prompts of its graph.yaml"),
    ],
)
def test_a_merge_that_does_not_fit_is_refused(tmp_path, options, reason):
    done = flow_here("new", "p", "--yes", *options, cwd=tmp_path)
    assert (done.returncode, reason in done.stderr) == (2, True), done.stderr


def test_the_writer_has_its_package_and_its_key(tmp_path):
    options = ["--merge-with", "anthropic:big", "--key-env", "merge=OWN_KEY"]
    assert flow_here("new", "p", "--yes", *options, cwd=tmp_path).returncode == 0
    files = {path: content.decode("latin-1") for path, content in files_in(tmp_path / "p").items()}
    assert 'key_env="OWN_KEY"' in files[CONFIG].partition("MERGE_MODEL")[2]
    assert "langchain-anthropic" in files["pyproject.toml"]
    assert "OWN_KEY=" in files[".env.example"]


@pytest.mark.slow
def test_a_project_with_choices_shares_its_instructions_and_passes_its_tests(tmp_path):
    task = {"choices": 'refund, "it\'s" {x},=1', "instructions": 'Sort "this" \\ ticket. ' * 9}
    folders = [
        project_with(tmp_path / str(provider), merge, template, provider=provider, **task)
        for merge, template in (("vote", "parallel"), ("cascade", "route"))
        for provider in (None, "openai")
    ]
    add(folders[1], "more")
    config = runpy.run_path(str(folders[1] / CONFIG))
    assert config["VOTE"].choices == ("refund", '"it\'s" {x}', "=1")
    assert config["MORE_MODEL"].instructions is config["AGENT_A_MODEL"].instructions
    assert config["INSTRUCTIONS"].startswith(task["instructions"])
    assert_lints(tmp_path)
    for status, report in run_tests_of(folders):
        assert status == 0, report


def test_a_new_model_gets_the_instructions_even_if_their_constant_is_gone(tmp_path):
    project = project_with(tmp_path, "vote", instructions="Sort it.")
    edit(project / CONFIG, "INSTRUCTIONS =", "TASK =")
    add(project, "more", "--model", "big")
    assert runpy.run_path(str(project / CONFIG))["MORE_MODEL"].instructions.startswith("Sort it. ")


def test_a_vote_that_is_itself_the_merge_node_can_be_grown(tmp_path):
    project = project_with(tmp_path, "cascade")
    graph = re.sub(
        r'(?s)\.node\(\s*"merge".*?decided\),?\s*\)',
        '.node("merge", config.VOTE)',
        text_of(project, GRAPH),
    )
    assert "merge_node" not in graph
    (project / GRAPH).write_text(graph)
    add(project, "more")
    assert '.edge("more", "merge")' in text_of(project, GRAPH)
    assert "is the arbiter" in refusal(project, "remove", "arbiter", "--yes")
