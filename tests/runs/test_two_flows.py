"""Flows that share a database, a flow under a new name, and two releases during a deploy."""

import json
import os
import re
import subprocess
import sys
import tarfile
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from io import BytesIO

import pytest

from fanflow import Card, FlowError
from fanflow.runs.identity import Identity, recognised
from tests.support.agents import ROOT
from tests.support.callers import Caller, RpcError, answer_of, state_of
from tests.support.flows import answer_to, until
from tests.support.servers import Project, served

FIRST_RELEASE = "9d5814c"
BILLING = Identity("billing", "created as billing", "here", __file__)


@pytest.fixture
def named(tmp_path, database):
    """Makes a project whose card has a name, and which was created under that name or another."""

    def make(name, created_as=None):
        (tmp_path / name).mkdir()
        project = Project(tmp_path / name, FLOW_DATABASE_URL=database.url)
        project.rename(name)
        project.write(".fanflow.json", json.dumps({"answers": {"name": created_as or name}}))
        return projects.enter_context(closing(project))

    with ExitStack() as projects:
        yield make


@pytest.fixture
def as_flow(database, own_stage):
    """Serves the same code, which is in no project, under a name."""
    serve = partial(served, own_stage.build_graph, database_url=database.url)
    return lambda name, **settings: serve(card=Card(name, "A flow."), **settings)


@pytest.mark.slow
@pytest.mark.parametrize("created_as", ["support", "billing"], ids=["another", "a copy"])
def test_a_flow_never_sees_or_takes_up_anothers_task(named, created_as):
    billing, support = named("billing"), named("support", created_as)
    server = billing.serve()
    task = server.caller().start("hold:a", context="talk")
    billing.stage.reached("hold:a", "a")
    dying = support.serve()
    dying.says("'support' shares its database with 'billing'")
    dying.caller().start("hold:c")
    support.stage.reached("hold:c", "c")
    server.kill()
    dying.kill()

    caller = support.serve().caller()
    support.stage.reached("hold:c", "c", times=2)  # So it has looked for the runs of the dead.
    assert answer_of(caller.send("recall", context="talk")) == "recall"
    assert caller.call("ListTasks")["totalSize"] == 2
    for attempt in (caller.get, caller.cancel):
        with pytest.raises(RpcError, match="-32001"):
            attempt(task)
    assert support.stage.record("hold:a") == []
    billing.stage.release("hold:a")
    assert answer_of(billing.serve().caller().settled(task)) == answer_to("hold:a")


@pytest.mark.slow
def test_a_renamed_flow_keeps_its_tasks_and_conversations(named):
    project = named("billing")
    server = project.serve()
    paused = server.caller().send("ask:a", context="talk")
    server.kill()
    project.rename("invoices")
    renamed = project.serve()
    renamed.says("'billing' is now 'invoices', and keeps its tasks")
    caller = renamed.caller()
    assert state_of(caller.send("yes", task=paused)) == "completed"
    assert answer_of(caller.send("recall", context="talk")) == "ask:a | recall"


@pytest.mark.slow
def test_a_copy_that_ran_under_the_first_name_is_warned_and_then_another_flow(named):
    billing, copy = named("billing"), named("support", created_as="billing")
    task = billing.serve().caller().send("hello")
    copy.rename("billing")
    assert "'billing' is also running in" in copy.flow("run", "hello").err
    copy.rename("support")
    assert copy.serve().caller().call("ListTasks")["totalSize"] == 0
    assert billing.serve().caller().get(task) == task


def test_one_script_that_serves_two_names_at_once_has_two_flows(as_flow):
    with as_flow("billing") as billing, as_flow("support") as support:
        task = billing.send("hello")
        assert support.call("ListTasks")["totalSize"] == 0
    with as_flow("support") as support, as_flow("billing") as billing:
        assert (support.call("ListTasks")["totalSize"], billing.get(task)) == (0, task)


def test_stored_as_says_which_flow_it_is(as_flow):
    with as_flow("billing") as caller:
        task = caller.send("hello")
    with as_flow("billing", stored_as="staging") as caller:
        assert caller.call("ListTasks")["totalSize"] == 0
    with as_flow("invoices", stored_as="billing") as caller:
        assert caller.get(task) == task


@pytest.mark.slow
def test_retention_removes_only_the_flows_own_tasks(named, database):
    billing, support = named("billing"), named("support")
    billing.flow("run", "--thread", "talk", "old")
    support.flow("run", "old")
    support.flow("run", "new", FLOW_RETENTION_DAYS="1e-12")
    assert database.query("SELECT count(*) FROM flow_runs") == [(2,)]
    assert billing.flow("run", "--thread", "talk", "recall").out == "old | recall\n"


def test_a_flow_that_was_renamed_and_moved_is_known_only_on_its_own_machine():
    moved_from = Identity("billing", BILLING.origin, "here", "/no/longer/there.py")
    assert recognised(Identity("invoices", BILLING.origin, "here", "/new.py"), [moved_from])
    assert not recognised(Identity("invoices", BILLING.origin, "here", "/copy.py"), [BILLING])
    with pytest.raises(FlowError) as error:
        recognised(Identity("invoices", BILLING.origin, "elsewhere", __file__), [BILLING])
    assert error.value.code == "UNKNOWN_FLOW"
    assert 'FLOW_STORED_AS="billing"' in error.value.hint


@contextmanager
def first_release_serving(project):
    git = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=ROOT, capture_output=True)
    if git.returncode:
        pytest.skip("this copy of the repository has no history")
    with tarfile.open(fileobj=BytesIO(git.stdout)) as archive:
        archive.extractall(project.folder / "release", filter="data")
    log, root = project.folder / "release.log", project.folder / "release"
    code = "import fanflow.cli.main as cli; assert 'release' in cli.__file__; cli.main()"
    env = os.environ | project.env | {"PYTHONPATH": f"{root / 'src'}{os.pathsep}{root}"}
    command = [sys.executable, "-c", code, "serve", "--port", "0"]
    with (
        log.open("w") as errors,
        subprocess.Popen(command, cwd=project.folder, env=env, stderr=errors) as server,
    ):
        try:
            yield server, Caller(until(lambda: re.search(r"A2A at (\S+)\n", log.read_text()))[1])
        finally:
            server.kill()


@pytest.mark.slow
def test_the_first_release_and_this_one_share_a_database_during_a_deploy(project):
    stage = project.stage
    with first_release_serving(project) as (old_server, old):
        old.send("one", context="talk")
        new_server = project.serve()
        new = new_server.caller()
        for asks, answers in ((old, new), (new, old)):
            paused = asks.send("ask:b2", context="talk")
            assert answer_of(answers.send("yes", task=paused)).endswith("b: yes")
        assert answer_of(old.send("recall", context="talk")) == "one | ask:b2 | ask:b2 | recall"

        def hands_over(question, caller, stop, successor):
            task = caller.start(question)
            stage.reached(question, "end")
            stop()
            stage.release(question)
            assert answer_of(successor().settled(task)) == answer_to(question)
            assert sorted(stage.record(question)) == ["a", "b1", "b2", "c", "end", "end"]

        hands_over("new hold:end", new, new_server.kill, lambda: old)
        hands_over("old hold:end", old, old_server.kill, lambda: project.serve().caller())
