"""What only PostgreSQL can get wrong."""

import math
import random
import select
import socket
import socketserver
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import psycopg
import pytest

from fanflow import FlowError, FlowState, Settings, tagged
from fanflow.runs.store.storage import check_database
from tests.support.callers import answer_of, state_of
from tests.support.databases import PostgresDatabase
from tests.support.flows import answer_to, until
from tests.support.graphs import wired
from tests.support.servers import Project, served

pytestmark = pytest.mark.services

LOCKS = """SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ShareLock'
           AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


@pytest.fixture
def database(service):
    return PostgresDatabase(service("postgres"))


def test_live_servers_whose_connections_are_dropped_keep_their_runs(tmp_path, database):
    with closing(Project(tmp_path, FLOW_DATABASE_URL=database.url)) as project:
        stage, questions = project.stage, ["one hold:a", "two hold:a"]
        callers = [project.serve().caller() for _ in questions]
        tasks = [caller.start(text) for caller, text in zip(callers, questions, strict=True)]
        for question in questions:
            stage.reached(question, "a")
        for _ in range(12):
            database.drop_connections()
            until(lambda: len(database.query(LOCKS)) == 2)
        for question, task in zip(questions, tasks, strict=True):
            stage.release(question)
            assert answer_of(callers[0].settled(task)) == answer_to(question)
            assert sorted(stage.record(question)) == ["a", "b1", "b2", "c", "end"]


def health_of(caller):
    return caller.http.get("/healthz").status_code


def test_a_server_recovers_once_the_database_is_writable_again(database, own_stage):
    with served(own_stage.build_graph, database_url=database.url) as caller:
        held = caller.start("hold:a")
        own_stage.reached("hold:a", "a")
        database.set_read_only(True)
        database.drop_connections()
        own_stage.release("hold:a")
        with ThreadPoolExecutor(12) as pool:  # So that each of its threads connects.
            assert set(pool.map(health_of, [caller] * 24)) == {503}
        assert state_of(caller.get(held)) == "working"

        database.set_read_only(False)
        assert answer_of(caller.settled(held)) == answer_to("hold:a")
        assert own_stage.record("hold:a").count("a") == 1
        assert {health_of(caller) for _ in range(12)} == {200}
        until(lambda: len(database.query(LOCKS)) == 1)


@contextmanager
def second_host(url, database):
    """A port that leads to `database` when it is asked for the one in `url`."""
    asked, given = urlsplit(url), urlsplit(database.url)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection((given.hostname, given.port)) as server:
                peers = {self.request: server, server: self.request}
                while data := (ready := select.select(peers, [], [])[0][0]).recv(2**16):
                    names = (each.path[1:].encode() for each in (asked, given))
                    peers[ready].sendall(data.replace(*names))  # They are of one length.

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, args=[0.05], daemon=True).start()
        yield relay.server_address[1]
        relay.shutdown()


def test_with_several_hosts_the_runs_and_the_lock_go_to_the_writable_one(
    database, own_stage, service
):
    with served(own_stage.build_graph, database_url=database.url) as caller:
        paused = caller.send("ask:a")
    standby = PostgresDatabase(service("postgres"), copy_of=database)
    standby.set_read_only(True)
    with second_host(database.url, standby) as port:
        url = database.url.replace("@", f"@127.0.0.1:{port},")
        with served(own_stage.build_graph, database_url=url) as caller:
            assert (len(database.query(LOCKS)), len(standby.query(LOCKS))) == (1, 0)
            for each, is_read_only in ((database, True), (standby, False)):
                each.set_read_only(is_read_only)
            database.drop_connections()
            assert "a: yes" in answer_of(caller.send("yes", task=paused))
            until(lambda: (len(database.query(LOCKS)), len(standby.query(LOCKS))) == (0, 1))
    assert standby.query("SELECT state FROM flow_runs") == [("completed",)]


@pytest.mark.parametrize(
    ("value", "kept"), [("a\0b", "a\0b"), ("a\ud800b", "a?b"), (math.inf, math.inf)], ids=ascii
)
def test_a_value_that_jsonb_refuses_is_kept_in_the_state(database, value, kept):
    class Scanned(FlowState, total=False):
        page: str | float

    def read(state):
        return {"page": value, "output": {"output_text": ascii(state.get("page"))}}

    graph = wired("START read END", state=Scanned, read=read).build()
    with served(lambda settings: graph, database_url=database.url) as caller:
        answers = [answer_of(caller.send("go", context="talk")) for _ in range(2)]
    assert answers == ["None", ascii(kept)]


def test_a_long_conversation_leaves_only_its_latest_state_for_a_vacuum_to_keep(database):
    def talk(state):
        return tagged("talk", letters.randbytes(10_000).hex())

    letters = random.Random(0)
    graph = wired("START talk END", state=FlowState, talk=talk).build()
    with served(lambda settings: graph, database_url=database.url) as caller:
        for _ in range(60):
            caller.send("go on", context="talk")
    [(size,)] = database.query("SELECT sum(length(blob)) FROM checkpoint_blobs")
    assert 60 * 20_000 < size < 3 * 60 * 20_000


def options_of(database):
    sql = "SELECT reloptions FROM pg_class WHERE relname = '{}'"
    return [database.query(sql.format(name))[0][0] for name in database.checkpoint_tables]


def test_autovacuum_is_tuned_unless_a_table_has_options_or_is_being_vacuumed(database, own_stage):
    def start():
        with served(own_stage.build_graph, database_url=database.url):
            return options_of(database)

    ours, theirs = (["autovacuum_vacuum_scale_factor=" + each] for each in ("0.01", "0.5"))
    assert start() == [ours, ours, ours]
    database.query("ALTER TABLE checkpoints SET (autovacuum_vacuum_scale_factor = 0.5)")
    database.query("ALTER TABLE checkpoint_blobs RESET (autovacuum_vacuum_scale_factor)")
    with psycopg.connect(database.url) as vacuum:
        vacuum.execute("LOCK checkpoint_blobs IN SHARE UPDATE EXCLUSIVE MODE")
        assert start() == [theirs, ours, None]
    assert start() == [theirs, ours, ours]


async def test_a_role_needs_create_only_until_the_tables_exist(database, own_stage):
    async def lack():
        with pytest.raises(FlowError) as error:
            await check_database(Settings(database_url=url))
        return error.value.hint

    role = f"app_{uuid.uuid4().hex}"
    url = database.url.replace("//flow@", f"//{role}@")
    database.query(f"CREATE ROLE {role} LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    assert "the role lacks CREATE in its schema" in await lack()
    with served(own_stage.build_graph, database_url=database.url):
        pass
    assert "the role lacks SELECT on the table flow_format" in await lack()
    database.query(f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role}")
    # An earlier release set no options, and only the tables' owner can.
    database.query("ALTER TABLE checkpoint_blobs RESET (autovacuum_vacuum_scale_factor)")
    await check_database(Settings(database_url=url))
    with served(own_stage.build_graph, database_url=url) as caller:
        assert answer_of(caller.send("hello")) == answer_to("hello")
    assert options_of(database)[-1] is None
