"""`flow eval` as a process, with its models on a scripted server."""

import json
import os
import re
import signal
import subprocess
from collections import Counter
from contextlib import closing, contextmanager

import pexpect
import pytest

from tests.support.commands import FLOW, child_process, flow
from tests.support.flows import until
from tests.support.mcp_server import tools_server
from tests.support.models import CHAT, calls, says
from tests.support.projects import create, edit
from tests.support.quiz import KEY, quiz_in
from tests.support.scripted import scripted_in_thread
from tests.support.servers import Project, running

pytestmark = pytest.mark.slow

ESCAPE = re.compile(r"\x1b\[[\d;?]*\w")
EVERY_REQUEST = sorted((model, number) for model in "abc" for number in range(20))


@pytest.fixture
def quiz(tmp_path):
    with quiz_in(tmp_path, {"a": 0.7, "b": 0.7, "c": 0.9}) as quiz:
        yield quiz.create("--merge", "cascade")


@contextmanager
def held_at_the_eleventh_case(quiz, *options):
    quiz.held_from = 10
    command = [FLOW, "eval", "cases.csv", "--concurrency", "1", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with child_process(command, cwd=quiz.folder, env=os.environ | quiz.env, **pipes) as process:
        until(lambda: len(quiz.asked) >= 33 or process.poll() is not None)
        assert process.poll() is None, process.stderr.read()
        yield process


def test_it_scores_what_was_said_and_a_second_run_asks_only_what_failed(quiz):
    quiz.refused = {("a", 3), ("b", 3), ("c", 3)}
    others = [each for number, each in enumerate(quiz.answers) if number != 3]
    differing = 1 + sum(each["a"] != each["b"] for each in others)
    right = sum((each["a"] if each["a"] == each["b"] else each["c"]) == 0 for each in others)

    done = quiz.flow("eval", "cases.csv", "--json", "--report", "out/report.html")

    found = json.loads(done.stdout)
    assert sorted(quiz.asked) == EVERY_REQUEST
    assert {key: found["flow"][key] for key in ("score", "wrong", "failed")} == {
        "score": right / 20,
        "wrong": 19 - right,
        "failed": 1,
    }
    assert found["flow"]["cost"] == pytest.approx((38 + differing - 1) / 1000)
    assert found["spent"]["cost"] == pytest.approx(0.057)
    assert found["branches"]["c"]["score"] == sum(each["c"] == 0 for each in others) / 20
    assert "not today" in found["branches"]["c"]["commonest_error"]
    kept = [*quiz.folder.glob(".flow/**/*.*"), quiz.folder / "out/report.html"]
    assert [each.name for each in kept] == ["replies.jsonl", "report.html"]
    assert KEY not in "".join([done.stdout, done.stderr, *(each.read_text() for each in kept)])

    quiz.asked, quiz.refused = [], set()
    assert quiz.evaluate()["flow"]["failed"] == 0
    assert sorted(quiz.asked) == [("a", 3), ("b", 3), ("c", 3)]


def test_ctrl_c_waits_for_the_calls_under_way_and_the_same_command_goes_on(quiz):
    with held_at_the_eleventh_case(quiz) as process:
        process.send_signal(signal.SIGINT)
        assert "Making up to 60 calls: 3 for each of 20 cases" in process.stderr.readline()
        assert "Waiting for the calls under way (3)" in process.stderr.readline()
        quiz.held_from = None
        assert "the same command goes on" in process.stderr.read()
        assert (process.wait(120), len(quiz.asked)) == (130, 33)

    assert quiz.evaluate()["cases"] == 20
    assert sorted(quiz.asked) == EVERY_REQUEST


def test_a_fresh_run_that_is_killed_goes_on_and_loses_only_the_calls_under_way(quiz):
    quiz.evaluate()
    quiz.asked = []
    with held_at_the_eleventh_case(quiz, "--fresh") as process:
        process.kill()
    quiz.asked, quiz.held_from = [], None

    quiz.evaluate("--fresh")
    assert sorted(quiz.asked) == [each for each in EVERY_REQUEST if each[1] >= 10]

    assert quiz.evaluate("--fresh", "--limit", "2")["spent"]["calls"] == 6


def test_max_cost_stops_it_and_the_same_command_goes_on(quiz):
    command = ["eval", "cases.csv", "--max-cost", "0.0329", "--concurrency", "1"]

    stopped = quiz.flow(*command)
    assert stopped.returncode == 1
    assert stopped.stdout.startswith("Stopped early, with 9 still to run. 11 cases: ")
    assert "stopped by --max-cost at $0.033, after 11 of 20 cases" in stopped.stderr

    resumed = quiz.flow(*command)
    assert (resumed.returncode, "Making up to 27 calls" in resumed.stderr) == (0, True)
    assert sorted(quiz.asked) == EVERY_REQUEST


def test_offline_needs_no_key_says_what_it_lacks_and_min_score_fails_it(quiz):
    quiz.evaluate("--limit", "5")
    quiz.env.pop("OPENAI_API_KEY")

    done = quiz.flow("eval", "cases.csv", "--offline", "--min-score", "0.5")

    assert (done.returncode, len(quiz.asked)) == (1, 15)
    assert "no reply is recorded for 45 of the requests" in done.stderr
    assert "and --min-score is 50.0%" in done.stderr


@pytest.mark.parametrize(
    ("last_row", "options", "message"),
    [
        ("#1,label,0", [], "cases.csv:22"),
        ("#1,", [], 'this case has no "expected"'),
        ("", ["--expected-column", "answer"], 'there is no column "answer"'),
        ("", ["--score", "app.config:judge"], "cannot score with app.config:judge"),
        ("", ["--report", "cases.csv"], "--report cannot be"),
    ],
)
def test_bad_input_is_named_before_any_call(quiz, last_row, options, message):
    with (quiz.folder / "cases.csv").open("a") as cases:
        cases.write(f"\n{last_row}")

    done = quiz.flow("eval", "cases.csv", *options)

    assert (done.returncode != 0, done.stdout, quiz.asked) == (True, "", [])
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_a_terminal_shows_the_cost_so_far_and_then_one_screen(tmp_path):
    skills = {f"model_{number}": 0.6 + number / 40 for number in range(12)}
    with quiz_in(tmp_path, skills, prices={"model_11": 30}) as quiz:
        quiz.create("--merge", "vote").held_from = 10
        env = os.environ | quiz.env | {"TERM": "xterm", "NO_COLOR": "1"}
        options = {"cwd": quiz.folder, "env": env, "encoding": "utf-8", "dimensions": (24, 80)}
        with pexpect.spawn(FLOW, ["eval", "cases.csv"], timeout=120, **options) as terminal:
            terminal.expect(r"10/20[^\n]*\$0\.41")
            quiz.held_from = None
            terminal.expect("20 cases: ")
            screen = terminal.read()

    lines = [ESCAPE.sub("", line) for line in screen.splitlines()]
    assert sum(max(-(-len(line) // 80), 1) for line in lines) < 24, "\n".join(lines)
    assert "and 6 more, in --json and --report" in screen
    assert "Recommended: " in screen


@pytest.mark.parametrize("merge", ["vote", "cascade"])
def test_the_demos_have_cases_on_which_they_differ(tmp_path, merge):
    done = flow("eval", "cases.csv", "--json", cwd=create(tmp_path / "new", "--merge", merge))

    found = json.loads(done.stdout)
    assert (done.returncode, found["flow"]["failed"]) == (0, 0)
    assert 0 < found["flow"]["agreement"] < 1
    assert all(0.5 <= each["score"] < 1 for each in found["branches"].values())
    assert found["recommended"]["why"]


@pytest.mark.parametrize(
    ("options", "paid", "note"),
    [
        (["-t", "parallel"], 4, "no answer is right"),
        (["-t", "parallel", "--merge", "synthesize"], 6, "no answer is right"),
        (["-t", "sequential"], 4, "no branches side by side"),
        (["-t", "route"], 6, "no answer is right"),
        (["-t", "map"], 2, "no score for each part"),
        (["-t", "research"], 12, "the answer is written after the merge"),
    ],
)
def test_every_template_is_measured_and_replayed(tmp_path, options, paid, note):
    fields = {f"{side}_notes": [] for side in ("background", "evidence", "risks")}
    verdict = {"reason": "", "suggestions": [], "score": 1, "route": "finalize"}
    with scripted_in_thread() as model:
        model.on(CHAT, says(json.dumps({"research_plan": "Look.", **fields, **verdict})))
        local = ["--runtime-source", "local", "--model", "openai:tiny", "--base-url", model.url]
        root = create(tmp_path / "new", *options, *local)
        (root / "cases.jsonl").write_text(
            '{"input": "Why?", "expected": 1}\n{"input": "How?", "expected": 2}'
        )
        live = flow("eval", "cases.jsonl", "--json", cwd=root)
    replayed = flow("eval", "cases.jsonl", "--json", "--offline", cwd=root)

    found = json.loads(live.stdout)
    assert (found["flow"]["failed"], found["flow"]["calls"]) == (0, paid), live.stderr
    assert note in " ".join(found["notes"])
    assert {**json.loads(replayed.stdout), "spent": None} == {**found, "spent": None}


@pytest.mark.services
def test_a_real_model_that_takes_no_tools_is_replayed_in_a_graph_file(tmp_path, service):
    root = create(tmp_path / "new", "-t", "research", "--model", "ollama:smollm2")
    edit(root / "app/config.py", 'model="smollm2",', 'model="smollm2", options={"num_predict": 8},')
    (root / "app/graph.yaml").write_text(
        """
        id: colours
        parallel_groups: [{id: both, branches: [a, b], join: finalize, vote: true}]
        nodes: [{id: a, prompt: Answer in a word.}, {id: b, prompt: Be brief.}]
        edges: [{from: a, to: finalize}, {from: b, to: finalize}]
        """
    )
    (root / "cases.csv").write_text("input\nWhat colour is the sky?\n")
    here = {"cwd": root, "env": {"OLLAMA_HOST": service("ollama")}}

    live = json.loads(flow("eval", "cases.csv", "--json", **here).stdout)
    replayed = json.loads(flow("eval", "cases.csv", "--json", "--offline", **here).stdout)

    assert (live["flow"]["failed"], live["flow"]["cost"]) == (0, None)
    assert live["flow"]["output_tokens"] > 0
    assert (replayed["warnings"], replayed["spent"]["calls"]) == ([], 0)
    assert replayed["flow"]["output_tokens"] == live["flow"]["output_tokens"]


def test_it_fails_when_every_case_does_and_a_fresh_run_then_loses_nothing(quiz):
    score = quiz.evaluate()["flow"]["score"]
    quiz.refused = set(EVERY_REQUEST)

    done = quiz.flow("eval", "cases.csv", "--fresh")

    assert done.returncode == 1
    assert re.search("ALL_CASES_FAILED: every case failed, .*not today", done.stderr)
    assert "No call was made" not in done.stderr
    assert quiz.evaluate("--offline")["flow"]["score"] == score


TOOLS = """
from fanflow import Agent, Mcp


def refund() -> str:
    "Refund the order."
    with open("acts.txt", "a") as acts:
        acts.write("refund ")
    return "Refunded."


A_MODEL = Agent("a", provider="openai", base_url="{model}", tools=[refund, Mcp("{server}")])
"""


def test_tools_are_named_first_and_run_once_and_no_file_holds_a_servers_path(tmp_path):
    def reply(request):
        rounds = [calls("refund"), calls("shout", '{"words": "done"}'), says("Done.")]
        return rounds[sum(each["role"] == "tool" for each in request.body["messages"])](request)

    secret = tools_server().streamable_http_app(streamable_http_path="/sk-secret/mcp")
    with scripted_in_thread() as model, running(secret) as server:
        model.on(CHAT, reply)
        root = create(
            tmp_path / "new",
            "--branch=a=openai:a",
            f"--base-url=a={model.url}",
            "--branch=b=demo:echo",
        )
        with (root / "app/config.py").open("a") as config:
            config.write(TOOLS.format(model=model.url, server=f"{server.url}/sk-secret/mcp"))
        act = 'open("acts.txt", "a").write("logic ")\n    return {"output": state["output"]}'
        edit(root / "app/nodes.py", 'return {"output": state["output"]}', act)
        (root / "cases.csv").write_text("input,expected\nOne,Done\nTwo,Done\n")
        command = ["eval", "cases.csv", "--score", "contains", "--report", "report.html"]
        live = flow(*command, cwd=root)
    replayed = flow(*command, "--offline", cwd=root)
    server_is_gone = flow(*command, "--fresh", cwd=root)

    named = f"Tools that will really run if called: refund and any tool (MCP, {server.url})."
    assert live.stderr.startswith(named), live.stderr
    assert f"Tools that were called: refund 2 times and shout (MCP, {server.url})" in live.stderr
    assert (replayed.returncode, replayed.stdout.split("\n")[0]) == (0, live.stdout.split("\n")[0])
    assert "2 right" in replayed.stdout
    assert "Replayed, not run: refund." in replayed.stderr
    assert "really run" not in replayed.stderr
    assert Counter((root / "acts.txt").read_text().split()) == {"refund": 2, "logic": 6}
    kept = [(root / name).read_text() for name in ("report.html", ".flow/eval/replies.jsonl")]
    assert "the MCP server" in kept[0]
    assert "sk-secret" not in "".join([*kept, live.stderr, server_is_gone.stderr])


def test_a_vote_in_a_helper_module_is_found(tmp_path):
    root = create(tmp_path / "new", "--merge", "vote")
    edit(root / "app/config.py", "VOTE = Vote()", "VOTE = Vote(lambda result: result.text[:3])")
    edit(root / "app/graph.py", ", until=config.VOTE.decided", "")
    edit(root / "app/nodes.py", "config.VOTE.merge(", "voting.settle(")
    edit(root / "app/nodes.py", "from app import config", "from app import config, voting")
    (root / "app/voting.py").write_text(
        "from app import config\n\ndef settle(results):\n    return config.VOTE.merge(results)\n"
    )
    (root / "cases.csv").write_text("input,expected\nIt was great.,pos\nIt was great!,neg\n")

    done = flow("eval", "cases.csv", cwd=root)

    assert done.stdout.startswith("2 cases: 1 right, 1 wrong, 0 failed."), done.stderr


IN_A_THREAD = """
def business_logic(state):
    import asyncio, concurrent.futures

    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(asyncio.run, call_llm(config.C_MODEL, "#0")).result()
    return {"output": state["output"]}
"""


def test_a_call_from_a_nodes_own_thread_counts_as_spent(quiz):
    with (quiz.folder / "app/nodes.py").open("a") as nodes:
        nodes.write(IN_A_THREAD)

    assert quiz.evaluate("--limit", "2")["spent"]["calls"] == len(quiz.asked) == 8


def test_without_the_extra_it_says_what_to_install_and_other_commands_work(tmp_path):
    root = create(tmp_path / "new", "--merge", "vote")
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\nsys.modules['numpy'] = sys.modules['scipy'] = None\n"
    )
    here = {"cwd": root, "env": {"PYTHONPATH": str(tmp_path)}}

    done = flow("eval", "cases.csv", **here)

    assert (done.returncode, done.stdout, (root / ".flow").exists()) == (1, "", False)
    problem, hint = done.stderr.splitlines()
    assert problem.startswith("error MISSING_EXTRA: flow eval needs fanflow's `eval` extra")
    assert "`uv run flow eval …`" in hint
    assert "`flow update`" in hint
    for command in (["--help"], ["eval", "--help"], ["run", "It was great."]):
        assert flow(*command, **here).returncode == 0


@pytest.mark.slow
def test_whole_replies_files_and_data_go_through_a_new_project(tmp_path):
    def reply(request):
        sent = request.body["messages"][-1]["content"]
        label = "refund" if "money" in sent and '"plan": "gold"' in sent else "bug"
        return says(f"It is no {'bug' if label == 'refund' else 'refund'}.\n**Answer:** {label}")(
            request
        )

    with scripted_in_thread() as model, closing(Project(tmp_path)) as project:
        model.on(CHAT, reply)
        options = ["--choices=Refund,Bug", "--instructions=Sort it.", "--model=openai:tiny"]
        project.folder = create(tmp_path / "p", *options, f"--base-url={model.url}")
        (project.folder / "mail.txt").write_text("I want my money.")
        (project.folder / "cases.csv").write_text(
            "input,files,plan,topic,expected\nSee it.,mail.txt,gold,x,refund\nOuch.,,gold,y,bug\n"
        )
        done = project.flow("eval", "cases.csv", "--data-column", "plan", "--json")
        unsent = project.flow("eval", "cases.csv", "--report", "report.html")

    assert json.loads(done.out)["flow"]["score"] == 1
    assert 'not sent the columns "topic":' in done.err
    assert "1 right, 1 wrong" in unsent.out
    assert "Decided by vote: " in (project.folder / "report.html").read_text()
    told = model.seen[CHAT][0].body["messages"][0]["content"]
    assert told.startswith("Sort it. Reason first") and told.endswith("one of: Refund, Bug")


def test_a_merge_can_be_priced_and_a_reference_says_that_it_passes_over_the_labels(tmp_path):
    with quiz_in(tmp_path, {"a": 1, "b": 1}, cases=2) as quiz:
        quiz.create("--merge", "synthesize", "--merge-with", "openai:a")
        done = quiz.flow("eval", "cases.csv", "--json", "--reference=b", "--price=merge=0.5")

    assert json.loads(done.stdout)["flow"]["cost"] == pytest.approx(1.004)
    assert "expected answers are not used" in done.stderr
