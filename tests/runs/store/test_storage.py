"""Formats, retention, and checking a database."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from fanflow import FlowError, Settings
from fanflow.runs.store.storage import FORMAT, check_database
from tests.support.agents import nobody_listening
from tests.support.callers import RpcError, answer_of, state_of, words_of
from tests.support.flows import answer_to, until
from tests.support.servers import served

DAY = 24 * 60 * 60 * 10**6


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_database_of_every_format_so_far_can_be_used(version, tmp_path, own_stage):
    """Each file was written by the release that brought its format, and must never be changed."""
    with closing(sqlite3.connect(tmp_path / "old.db")) as old:
        old.executescript(Path(__file__).with_name(f"format_{version}.sql").read_text("utf-8"))
    with served(own_stage.build_graph, database_url=f"sqlite:///{tmp_path}/old.db") as caller:
        paused, finished = caller.call("ListTasks", includeArtifacts=True)["tasks"]
        assert answer_of(finished) == answer_to("hello")
        assert words_of(paused) == "What should b2 say?"
        with caller.subscribe(paused) as events:
            assert next(events) == {"task": caller.get(paused)}
        assert answer_of(caller.send("at last", task=paused)).endswith("b: at last")
        assert own_stage.record("ask:b2") == ["b2", "end"]
        assert answer_of(caller.send("recall", context=finished["contextId"])) == "hello | recall"


async def test_a_newer_format_is_refused_untouched(project, database):
    project.flow("run", "hello")
    database.query(f"UPDATE flow_format SET version = {FORMAT + 1}")
    database.query("DROP TABLE flow_events")
    for command in (project.flow("run", "again"), project.flow("serve", "--port", "0")):
        assert command.status == 1
        assert "was written by a newer fanflow" in command.err
    with pytest.raises(FlowError, match="newer fanflow"):
        await check_database(Settings(database_url=database.url))
    with pytest.raises(Exception, match="flow_events"):
        database.query("SELECT * FROM flow_events")


def test_processes_that_start_together_on_a_new_database_all_work(project):
    with ThreadPoolExecutor(4) as pool:
        commands = list(pool.map(lambda text: project.flow("run", text), "wxyz"))
    assert [each.out for each in commands] == [answer_to(text) + "\n" for text in "wxyz"]


def test_retention_removes_finished_tasks_with_their_checkpoints_and_artifacts(project, database):
    server = project.serve()
    caller = server.caller()
    expired, earlier, paused = map(caller.send, ("write:end", "earlier", "ask:a"))
    database.query(f"UPDATE flow_runs SET updated = updated - {3 * DAY}")
    recent = caller.send("recent write:end", context=earlier["contextId"])
    [(thread,)] = database.query(f"SELECT thread FROM flow_runs WHERE id = '{expired['id']}'")
    server.kill()

    caller = project.serve(FLOW_RETENTION_DAYS="2").caller()
    until(lambda: caller.call("ListTasks")["totalSize"] == 2)
    for task in (expired, earlier):
        with pytest.raises(RpcError, match="-32001"):
            caller.get(task)
    for table in database.checkpoint_tables:
        assert (thread,) not in database.query(f"SELECT thread_id FROM {table}")
    assert len(database.query("SELECT DISTINCT thread_id FROM checkpoints")) == 2
    until(lambda: len(database.query("SELECT * FROM flow_receipts")) == 2)
    with_events = {each for (each,) in database.query("SELECT run FROM flow_events")}
    assert with_events == {paused["id"], recent["id"]}
    assert [each.name for each in project.folder.glob(".flow/artifacts/*")] == [recent["id"]]
    assert state_of(caller.send("yes", task=paused)) == "completed"
    assert "recent" in answer_of(caller.send("recall", context=recent["contextId"]))


async def test_checking_a_database_creates_nothing(project, database):
    settings = Settings(database_url=database.url)
    for _ in range(2):
        assert (await check_database(settings)).endswith(", to be set up by the first run")
    assert not list(project.folder.glob("f.db*"))
    project.flow("run", "hello")
    assert (await check_database(settings)).endswith(database.url.rpartition("/")[2])


@pytest.mark.parametrize(
    ("path", "reason"),
    [("notes", "not a database"), ("notes/flow.db", "not a folder"), (".", "unable to open")],
)
async def test_a_path_that_cannot_hold_a_database_is_explained(tmp_path, path, reason):
    (tmp_path / "notes").write_text("someone's notes")
    with pytest.raises(FlowError) as error:
        await check_database(Settings(database_url=f"sqlite:///{tmp_path}/{path}"))
    assert reason in error.value.hint
    assert "FLOW_DATABASE_URL" in error.value.hint
    assert (tmp_path / "notes").read_text() == "someone's notes"


@pytest.mark.parametrize("password", ["hunter2", "a@hunter2", "hunter2/a", "hunter2%zz"])
async def test_a_postgres_that_cannot_be_used_is_explained_without_its_password(password):
    with nobody_listening() as url, pytest.raises(FlowError) as error:
        address = url.removeprefix("http://")
        await check_database(Settings(database_url=f"postgresql://me:{password}@{address}/db"))
    [problem] = map(str, error.value.problems)
    assert "FLOW_DATABASE_URL" in problem
    assert "hunter2" not in problem
