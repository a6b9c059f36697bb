"""A real `flow dev`, shared by the tests down to the one that presses Ctrl-C."""

import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.agents import listening
from tests.support.callers import answer_of, message, state_of
from tests.support.commands import flow
from tests.support.dev import flow_dev
from tests.support.flows import until
from tests.support.projects import flow_here
from tests.support.servers import GRAPH, Project

pytestmark = pytest.mark.slow

CARD = """\
import os
from fanflow import Card

CARD = Card("scripted", os.environ["MOTTO"])
"""
SAYING = """\
from fanflow import END, START, GraphBuilder


def build_graph(settings):
    builder = GraphBuilder().node("WORD", lambda state: {"output": {"output_text": "WORD"}})
    return builder.edge(START, "WORD").edge("WORD", END).build()
"""
SLOW_TO_CANCEL = """\
import asyncio
from fanflow import END, START, GraphBuilder


async def wait(state):
    print("waiting", flush=True)
    try:
        await asyncio.Event().wait()
    finally:
        await asyncio.sleep(0.5)
        print("told the agent", flush=True)


def build_graph(settings):
    return GraphBuilder().node("wait", wait).edge(START, "wait").edge("wait", END).build()
"""
YAML = """\
id: graph.small
version: 1
nodes: [{id: NAME, kind: agent, agent: "demo:echo"}]
edges:
  - {from: NAME, to: TARGET}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    project.write("app/agent_card.py", CARD)
    project.write("app/graph.py", "\ndef build_graph(:\n")
    project.write(".env", "MOTTO=first\nFLOW_HOST=flow.example\n")
    return project


@pytest.fixture(scope="module")
def dev(project):
    with flow_dev(project.folder / "app") as dev:
        dev.first_flow = dev.flow_once()
        yield dev


def load_with_first_branch(project, dev):
    """Make an edit that the page can tell from any other, and wait for it."""
    name = f"n{uuid.uuid4().hex}"
    project.write(
        "app/graph.py", f"{GRAPH}build_graph = lambda _, b=build_graph: b(first={name!r})"
    )
    dev.flow_once(lambda flow: name in names_in(flow))


def names_in(flow):
    return [node["name"] for node in flow.get("graph", {}).get("nodes", [])]


def latest_statuses(dev):
    return [run["status"] for run in dev.caller.http.get("/dev/runs?count=1").json()["runs"]]


def problem_once(dev, words):
    flow = dev.flow_once(lambda flow: any(words in each["message"] for each in flow["problems"]))
    return flow["problems"][0]


def test_it_starts_on_a_broken_project_and_recovers(project, dev):
    [problem] = dev.first_flow["problems"]
    assert (problem["at"], problem["message"]) == ("app/graph.py:2", "SyntaxError: invalid syntax")
    assert "at app/graph.py:2" in dev.output

    load_with_first_branch(project, dev)
    assert answer_of(dev.caller.send("hello")).endswith("b: hello")


def test_an_edit_to_yaml_shows_its_problem_to_the_page_and_to_callers(project, dev):
    project.write("app/graph.yaml", YAML.replace("NAME", "one").replace("TARGET", "finalise"))
    source = "from fanflow import load_graph\nbuild_graph = lambda _: load_graph('app/graph.yaml')"
    project.write("app/graph.py", source)

    problem = problem_once(dev, "finalise")
    assert (problem["at"], problem["hint"]) == ("app/graph.yaml:5", 'did you mean "finalize"?')
    refusal = dev.caller.post("ListTasks", {})
    assert (refusal.status_code, "app/graph.yaml:5" in refusal.text) == (503, True)

    project.write("app/graph.yaml", YAML.replace("NAME", "two").replace("TARGET", "finalize"))
    dev.flow_once(lambda flow: "two" in names_in(flow))


def test_code_that_exits_is_a_problem_like_any_other(project, dev):
    project.write("app/graph.py", "raise SystemExit(7)")
    assert problem_once(dev, "status 7")["code"] == "PROJECT_ERROR"


def test_a_run_under_way_finishes_on_its_old_code_while_env_is_reloaded(project, dev):
    load_with_first_branch(project, dev)
    unattended = dev.caller.start("unattended hold:a")
    with dev.caller.stream("followed hold:a") as events:
        project.write(".env", "MOTTO=second\n")
        dev.flow_once(lambda flow: flow["card"]["description"] == "second")
        project.stage.release("followed hold:a")
        assert state_of(list(events)[-1]["statusUpdate"]) == "completed"

    assert state_of(dev.caller.get(unattended)) == "working"
    dev.caller.cancel(unattended)
    project.stage.reached("unattended hold:a", "cut:a")


def test_code_that_hangs_as_it_is_imported_gives_way_to_the_next_edit(project, dev):
    project.write("app/graph.py", "import time\nopen('hung', 'w').close()\ntime.sleep(999)")
    until((project.folder / "hung").exists)
    load_with_first_branch(project, dev)
    # Itself, one server, and multiprocessing's fork server and resource tracker.
    until(lambda: len(dev.living()) == 4)


def test_a_request_just_after_a_save_gets_the_new_code(project, dev):
    for word in ("one", "two", "six"):
        project.write("app/graph.py", SAYING.replace("WORD", word))
        assert answer_of(dev.caller.send("?")) == word


def test_a_folder_that_is_moved_into_place_reloads(project, dev):
    load_with_first_branch(project, dev)
    new = shutil.copytree(project.folder / "app", project.folder / ".new")
    (new / "graph.py").write_text(SAYING.replace("WORD", "moved"))

    (project.folder / "app").rename(project.folder / ".old")
    new.rename(project.folder / "app")
    dev.flow_once(lambda flow: "moved" in names_in(flow))

    project.write("app/graph.py", SAYING.replace("WORD", "edited"))
    dev.flow_once(lambda flow: "edited" in names_in(flow))


@pytest.mark.parametrize(
    ("writing", "name"),
    [
        ("open('app/cache.json', 'w').write(str(time.time()))", "app/cache.json"),
        ("os.system('date +%N > app/made.py')", "app/made.py"),
        ("open(f'app/log-{time.time()}.txt', 'w').close()", "app/log-"),
    ],
    ids=["a cache", "another program", "a new name each time"],
)
def test_a_reload_loop_stops_and_names_its_file(project, dev, writing, name):
    project.write("app/graph.py", f"import os, time\n{writing}\n{SAYING}")

    problem = problem_once(dev, name)
    assert problem["message"].endswith("while the flow loads, so reloading has stopped")
    version, reloads = dev.flow()["version"], dev.output.count("reloading, as")
    refusal = dev.caller.post("SendMessage", {"message": message("?")})
    assert (refusal.status_code, name in refusal.text) == (503, True)
    assert (dev.flow()["version"], dev.output.count("reloading, as")) == (version, reloads)

    project.write("app/graph.py", SAYING.replace("WORD", "fixed"))
    assert answer_of(dev.caller.send("?")) == "fixed"


def test_a_file_that_the_project_writes_only_once_is_no_loop(project, dev):
    writing = "import os\nos.path.exists('app/once.json') or open('app/once.json', 'w').close()\n"
    project.write("app/graph.py", writing + SAYING.replace("WORD", "cached"))
    assert answer_of(dev.caller.send("?")) == "cached"


@pytest.mark.parametrize(
    ("source", "state"), [("def (", "broken"), ("import time; time.sleep(999)", "loading")]
)
def test_runs_are_listed_and_cancelled_while_the_flow_is_not_ready(project, dev, source, state):
    load_with_first_branch(project, dev)
    task = dev.caller.start(question := f"{state} hold:a")
    project.stage.reached(question, "a")
    project.write("app/graph.py", source)
    until(lambda: dev.flow()["state"] == state)

    [run] = dev.caller.http.get("/dev/runs?count=1").json()["runs"]
    assert (run["title"], run["status"]) == (question, "running")
    assert state_of(dev.caller.cancel(task)) == "canceled"
    project.stage.reached(question, "cut:a")


def test_a_run_that_kills_its_process_ends_and_the_next_one_works(project, dev):
    load_with_first_branch(project, dev)
    assert dev.caller.post("SendMessage", {"message": message("die:a")}).status_code == 503

    until(lambda: "status -9" in dev.output)
    until(lambda: latest_statuses(dev) == ["cancelled"])
    assert answer_of(dev.caller.send("hello")).endswith("b: hello")


def test_a_blocked_process_is_stopped_on_request_and_replaced(project, dev):
    load_with_first_branch(project, dev)
    with ThreadPoolExecutor() as pool:
        sent = pool.submit(dev.caller.post, "SendMessage", {"message": message("block:a")})
        dev.flow_once(lambda flow: flow["state"] == "blocked")
        assert latest_statuses(dev) == ["running"]

        dev.caller.http.post("/dev/stop-blocked")

        assert sent.result().status_code == 503
    until(lambda: latest_statuses(dev) == ["cancelled"])
    assert answer_of(dev.caller.send("hello")).endswith("b: hello")
    assert dev.flow()["blocked"] == []


@pytest.mark.parametrize(
    ("name", "source", "at", "hint"),
    [
        ("graph", "\nfrom app.agent_crad import CARD", 2, 'did you mean "app.agent_card"?'),
        ("graph", "import agent_card", 1, 'did you mean "app.agent_card"?'),
        ("graph", "import ap.agent_card", 1, 'did you mean "app"?'),
        ("graph", "import fanflw", 1, 'did you mean "fanflow"?'),
        ("graph", "import app.zzz", 1, "correct the import"),
        ("graph", "import not_installed", 1, "add the package with `uv add`"),
        ("graph", SAYING.replace(".build()", ""), 6, "return `GraphBuilder()….build()`"),
        ("agent_card", "import fanflow\n\nCARD = fanflow.Card(7)", 3, "give a Card"),
    ],
)
def test_a_mistake_is_placed_and_its_help_fits(project, dev, name, source, at, hint):
    load_with_first_branch(project, dev)
    project.write(f"app/{name}.py", source)
    [problem] = dev.flow_once(lambda flow: flow["problems"])["problems"]
    project.write("app/agent_card.py", CARD)

    assert problem["at"] == f"app/{name}.py:{at}"
    assert problem["hint"].startswith(hint)


def test_ctrl_c_cancels_the_runs_and_leaves_no_process(project, dev):
    for question in ("old hold:a", "new hold:a"):
        load_with_first_branch(project, dev)
        dev.caller.start(question)
        project.stage.reached(question, "a")

    dev.press_ctrl_c()

    assert dev.process.wait(60) == 130
    until(lambda: not dev.living())
    assert "cut:a" in project.stage.record("old hold:a")
    assert "cut:a" in project.stage.record("new hold:a")
    assert "Traceback" not in dev.output


def test_ctrl_c_just_after_an_edit_lets_a_run_finish_cancelling(tmp_path):
    project = Project(tmp_path)
    project.write("app/graph.py", SLOW_TO_CANCEL)
    with flow_dev(tmp_path) as dev:
        dev.caller.start("hi")
        until(lambda: "waiting\n" in dev.output)
        project.write("app/graph.py", SAYING)
        until(lambda: "reloading" in dev.output)

        dev.press_ctrl_c()

        assert dev.process.wait(60) == 130
        assert "told the agent" in dev.output


def test_its_servers_do_not_outlive_a_kill(tmp_path):
    Project(tmp_path)
    with flow_dev(tmp_path) as dev:
        dev.caller.start("hold:a")
        dev.process.kill()
        until(lambda: not dev.living())


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "flow.example", ""])
def test_only_loopback_is_listened_on(tmp_path, host):
    done = flow_here("dev", "--host", host, cwd=tmp_path)
    assert done.returncode == 2
    assert "use `flow serve`" in done.stderr


def test_a_port_in_use_is_named(tmp_path):
    Project(tmp_path)
    with listening() as taken:
        done = flow("dev", "--port", taken.getsockname()[1], cwd=tmp_path)
    assert done.returncode == 1
    assert done.stderr.startswith("error CANNOT_LISTEN")
