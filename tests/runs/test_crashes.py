"""Real servers that are killed, stopped, doubled, or left without their database."""

import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.types import interrupt

from fanflow import END, START, GraphBuilder, tagged
from tests.support.callers import (
    RpcError,
    answer_of,
    message,
    progress_in,
    state_of,
    wait_for_branches,
    words_of,
)
from tests.support.flows import answer_to, until
from tests.support.servers import served

pytestmark = pytest.mark.slow

# Reads on several connections come back in any order.
SLOW_TO_READ_THE_KILLER = """\
import asyncio
from fanflow.runs.invoke import Invoker

async def checkpoint_of(self, run, read=Invoker.checkpoint_of):
    await asyncio.sleep(0.3 if "die:" in run.messages[0].text else 0)
    return await read(self, run)

Invoker.checkpoint_of = checkpoint_of
"""


def held_in_b2(caller, stage, question):
    """Start a task, and wait until its other branches and its first chain step have ended."""
    with caller.stream(question) as events:
        task = next(events)["task"]
        wait_for_branches(events, "a", "c")
    stage.reached(question, "b2")
    return task


def test_after_a_kill_all_goes_on_and_no_finished_work_is_done_again(project):
    server, stage = project.serve(), project.stage
    caller = server.caller()
    context = caller.send("before")["contextId"]
    paused = caller.send("ask:a")
    held = held_in_b2(caller, stage, "hold:b2")
    queued = caller.start("recall", context=held["contextId"])
    answered = caller.start("yes", task=caller.send("ask:c hold:c"))
    stage.reached("ask:c hold:c", "c", times=2)
    server.kill()

    caller = project.serve().caller()
    stage.reached("hold:b2", "b2", times=2)  # With no request to prompt it.
    stage.release("hold:b2")
    stage.release("ask:c hold:c")
    assert answer_of(caller.settled(held)) == answer_to("hold:b2")
    assert sorted(stage.record("hold:b2")) == ["a", "b1", "b2", "b2", "c", "end"]
    assert answer_of(caller.settled(queued)) == "hold:b2 | recall"
    assert "c: yes" in answer_of(caller.settled(answered))
    assert "a: later" in answer_of(caller.send("later", task=paused))
    assert answer_of(caller.send("recall", context=context)) == "before | recall"


def test_an_answer_taken_before_a_stop_is_not_taken_for_the_next_question_too(database):
    answered, is_slow = threading.Event(), threading.Event()

    async def twice(state):
        first = interrupt("First?")
        answered.set()
        return tagged("twice", f"{first} and {interrupt('Second?')}")

    async def beside(state):
        if is_slow.is_set():  # It keeps the second question from being put.
            await asyncio.Event().wait()
        interrupt("Third?")

    def build_graph(settings):
        builder = GraphBuilder().node("twice", twice).node("beside", beside)
        return (
            builder.edge(START, "twice")
            .edge(START, "beside")
            .edge(["twice", "beside"], END)
            .build()
        )

    with served(build_graph, database_url=database.url) as caller:
        task = caller.send("go")
        is_slow.set()
        caller.start("this", task=task)
        until(answered.is_set)
    is_slow.clear()
    with served(build_graph, database_url=database.url) as caller:
        assert words_of(caller.settled(task)) == "Second?"
        caller.send("that", task=task)
        assert "this and that" in answer_of(caller.send("done", task=task))


def test_a_task_that_keeps_killing_the_server_fails_alone_after_three_tries(project):
    project.write("app/__init__.py", SLOW_TO_READ_THE_KILLER)
    server, stage = project.serve(), project.stage
    caller = server.caller()
    bystander = held_in_b2(caller, stage, "hold:b2")
    killer = caller.start("hold:end die:end")
    stage.release("hold:end die:end")
    assert server.status == -signal.SIGKILL
    for _ in range(2):
        assert project.serve().status == -signal.SIGKILL

    caller = project.serve().caller()
    assert "gave up after 3 tries" in words_of(caller.settled(killer))
    assert state_of(caller.get(killer)) == "failed"
    assert stage.record("hold:end die:end").count("end") == 3
    stage.release("hold:b2")
    assert answer_of(caller.settled(bystander)) == answer_to("hold:b2")


def test_a_node_that_exits_fails_its_run_and_not_the_server(project):
    caller = project.serve().caller()
    bystander = held_in_b2(caller, project.stage, "hold:b2")
    for question in ("exit:end", "exit:a", "leave:end", "quit:end"):
        task = caller.send(question)
        assert state_of(task) == "failed"
        assert "a node tried to end the process with sys.exit()" in words_of(task)
    project.stage.release("hold:b2")
    assert answer_of(caller.settled(bystander)) == answer_to("hold:b2")


def test_sigterm_lets_a_run_end_and_its_caller_hear(project):
    server = project.serve(FLOW_DRAIN_SECONDS="100")
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(server.caller().send, "hold:a")
        project.stage.reached("hold:a", "a")
        server.signal(signal.SIGTERM)
        server.says("waiting up to 100 s")
        project.stage.release("hold:a")
        assert answer_of(reply.result()) == answer_to("hold:a")
    assert server.status == -signal.SIGTERM


def test_sigterm_releases_a_slow_run_which_no_number_of_deploys_can_fail(project):
    stage, server = project.stage, project.serve(FLOW_DRAIN_SECONDS="0")
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(server.caller().send, "hold:end")
        for deploy in (1, 2, 3):
            stage.reached("hold:end", "end", times=deploy)
            server.caller()
            server.signal(signal.SIGTERM)
            assert server.status == -signal.SIGTERM
            assert "Traceback" not in server.err
            server = project.serve(FLOW_DRAIN_SECONDS="0")
    assert state_of(reply.result()) == "working"
    assert words_of(reply.result()) == (
        f"the server is shutting down; A2A task {reply.result()['id']} goes on when it is back"
    )
    stage.release("hold:end")
    assert answer_of(server.caller().settled(reply.result())) == answer_to("hold:end")
    assert stage.record("hold:end").count("a") == 1


def test_a_stream_that_sigterm_cuts_off_says_why_and_calls_no_branch_cancelled(project):
    server = project.serve(FLOW_DRAIN_SECONDS="0")
    with server.caller().stream("hold:b2") as events:
        task = next(events)["task"]
        wait_for_branches(events, "a", "c")
        server.signal(signal.SIGTERM)
        heard = list(events)
    assert words_of(heard[-1]["statusUpdate"]).startswith("the server is shutting down")
    assert server.status == -signal.SIGTERM
    with project.serve().caller().subscribe(task) as events:
        project.stage.release("hold:b2")
        heard += events
    assert {progress_in(each).get("status") for each in heard} == {None, "running", "ok"}


def test_others_on_the_database_leave_a_servers_runs_alone_until_it_dies(project):
    first, stage = project.serve(), project.stage
    task = held_in_b2(first.caller(), stage, "hold:b2")
    second = project.serve().caller()
    assert project.flow("run", "beside").out == answer_to("beside") + "\n"
    # Once it has taken up a third server's run, the second has looked at the first's as well.
    third = project.serve()
    third.caller().start("hold:a")
    stage.reached("hold:a", "a")
    first.signal(signal.SIGSTOP)  # However slow it is, it is alive.
    third.kill()
    stage.reached("hold:a", "a", times=2)
    assert answer_of(second.send("meanwhile")) == answer_to("meanwhile")
    assert stage.record("hold:b2").count("b2") == 1

    first.kill()
    stage.release("hold:b2")
    assert answer_of(second.settled(task)) == answer_to("hold:b2")


def test_any_server_can_stream_cancel_and_queue_behind_anothers_run(database, own_stage):
    with (
        served(own_stage.build_graph, database_url=database.url) as one,
        served(own_stage.build_graph, database_url=database.url) as two,
    ):
        task = one.start("hold:a")
        behind = two.start("recall", context=task["contextId"])
        with two.subscribe(task) as events:
            wait_for_branches(events, "b", "c")
            two.cancel(task)
            assert state_of(list(events)[-1]["statusUpdate"]) == "canceled"
        assert answer_of(one.settled(behind)) == "hold:a | recall"
        assert "cut:a" in own_stage.record("hold:a")


def test_a_run_whose_graph_has_changed_fails_with_that_reason(database, own_stage):
    with served(own_stage.build_graph, database_url=database.url) as caller:
        paused, cut = caller.send("ask:c"), caller.start("hold:c")
        own_stage.reached("hold:c", "c")
    with served(lambda _: own_stage.build_graph(first="d"), database_url=database.url) as caller:
        for task in (caller.send("yes", task=paused), caller.settled(cut)):
            assert state_of(task) == "failed"
            assert words_of(task).startswith("the graph has changed")


def test_an_outage_refuses_new_requests_and_loses_nothing_under_way(project, database):
    server, stage = project.serve(), project.stage
    caller = server.caller()
    task = held_in_b2(caller, stage, "hold:b2")
    with database.outage(server):
        refused = caller.post("SendMessage", {"message": message("refused")})
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        assert refused.json()["error"]["message"] == "the database is unavailable"
        assert caller.http.get("/healthz").status_code == 503
        stage.release("hold:b2")
        server.says("waiting for the database")
    assert answer_of(caller.settled(task)) == answer_to("hold:b2")
    assert sorted(stage.record("hold:b2")) == ["a", "b1", "b2", "c", "end"]
    assert answer_of(caller.send("back")) == answer_to("back")
    assert caller.http.get("/healthz").status_code == 200
    assert stage.record("refused") == []
    assert caller.call("ListTasks")["totalSize"] == 2


def test_in_a_long_outage_a_waiting_caller_is_told_its_task_id(project, database):
    shorter = "import fanflow.runs.store.database as base\nbase.STALLED_SECONDS = 0\n"
    project.write("app/__init__.py", shorter)
    server = project.serve()
    caller = server.caller()
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(caller.send, "hold:end")
        project.stage.reached("hold:end", "end")
        with database.outage(server):
            project.stage.release("hold:end")
            with pytest.raises(RpcError, match="-32603 the database is unavailable") as error:
                reply.result()
            assert caller.http.get("/healthz").status_code == 503
    task = {"id": str(error.value).split("task ")[1].split()[0]}
    assert answer_of(caller.settled(task)) == answer_to("hold:end")
    until(lambda: caller.http.get("/healthz").status_code == 200)
