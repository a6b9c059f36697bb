"""Replicas and workers, as real processes, on a real PostgreSQL and a real Temporal."""

import asyncio
import signal
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import Client

from tests.support.callers import answer_of, message, state_of, wait_for_branches, words_of
from tests.support.databases import PostgresDatabase
from tests.support.flows import answer_to, until
from tests.support.servers import Project

pytestmark = pytest.mark.services


@pytest.fixture
def database(service):
    return PostgresDatabase(service("postgres"))


@pytest.fixture
def project(tmp_path, database, service):
    settings = {"FLOW_DATABASE_URL": database.url, "FLOW_TEMPORAL_ADDRESS": service("temporal")}
    with closing(Project(tmp_path, **settings)) as project:
        yield project


def start_worker(project, **env):
    worker = project.start("worker", **env)
    worker.says("taking runs")
    return worker


def test_get_stream_cancel_and_resume_work_through_any_replica(project):
    one, two = project.serve().caller(), project.serve().caller()
    stage, question = project.stage, "chunks hold:end"
    with one.stream(question) as own_events:
        task = next(own_events)["task"]
        assert state_of(two.get(task)) == "submitted"  # Replicas run nothing themselves.
        start_worker(project, FLOW_MAX_RUNS="2")
        with two.subscribe(task) as events:
            chunk = next(each for each in events if "artifactUpdate" in each)["artifactUpdate"]
            assert chunk["artifact"]["parts"] == [{"text": "first "}]
            behind = [two.start(text, context=task["contextId"]) for text in ("x", "y", "recall")]
            assert answer_of(one.send("past the queue")) == answer_to("past the queue")
            stage.release(question)
            assert state_of(list(events)[-1]["statusUpdate"]) == "completed"
    assert answer_of(one.settled(behind[-1])) == f"{question} | x | y | recall"

    assert "a: yes" in answer_of(two.send("yes", task=one.send("ask:a")))

    held = one.start("hold:a")
    stage.reached("hold:a", "a")
    assert state_of(two.cancel(held)) == "canceled"
    stage.reached("hold:a", "cut:a")


def test_the_limit_on_runs_holds_across_replicas_and_a_queued_run_can_be_cancelled(project):
    one, two = (project.serve(FLOW_MAX_RUNS="1").caller() for _ in range(2))
    queued = one.start("queued")
    assert two.post("SendMessage", {"message": message("over")}).status_code == 503
    two.cancel(queued)
    start_worker(project)
    assert answer_of(two.send("now")) == answer_to("now")
    assert project.stage.record("queued") == []


def test_an_unknown_namespace_stops_start_up(project):
    done = project.flow("worker", TEMPORAL_NAMESPACE="unknown")
    assert done.status == 1
    assert "Namespace unknown is not found" in done.err


def test_a_stopped_workers_run_goes_on_in_another(project):
    caller, stage = project.serve().caller(), project.stage
    first = start_worker(project, FLOW_DRAIN_SECONDS="0")
    task = caller.start("hold:end")
    stage.reached("hold:end", "end")
    first.signal(signal.SIGTERM)
    assert first.status == 0
    assert "Traceback" not in first.err
    start_worker(project)
    stage.release("hold:end")
    assert answer_of(caller.settled(task)) == answer_to("hold:end")
    assert stage.record("hold:end").count("a") == 1


def test_a_worker_whose_node_blocks_its_loop_is_not_taken_for_dead(project):
    caller, stage = project.serve().caller(), project.stage
    start_worker(project, FLOW_MAX_RUNS="1")
    blocked = caller.start("block:end")
    stage.reached("block:end", "end")
    # A second run outlasts a missed heartbeat, as its worker is killed and another takes it up.
    second = start_worker(project)
    caller.start("hold:end")
    stage.reached("hold:end", "end")
    second.kill()
    start_worker(project)
    stage.reached("hold:end", "end", times=2)
    assert answer_of(caller.send("later")) == answer_to("later")
    stage.release("block:end")
    assert answer_of(caller.settled(blocked)) == answer_to("block:end")
    assert stage.record("block:end").count("end") == 1


def test_a_run_that_keeps_killing_its_worker_fails_after_three_tries(project):
    caller = project.serve().caller()
    task = caller.start("die:end")
    for _ in range(3):
        assert project.start("worker").status == -signal.SIGKILL
    start_worker(project)
    assert "gave up after 3 tries" in words_of(caller.settled(task))


def test_a_run_that_its_replica_stored_but_never_handed_over_is_not_lost(project):
    unsent = (
        "import fanflow.runs.temporal.queue as t, os\nt.Queue.hand_over = lambda *_: os._exit(1)\n"
    )
    project.write("app/__init__.py", unsent)
    dying = project.serve()
    with pytest.raises(Exception, match=r"disconnected|reset"):
        dying.caller().send("stored")
    project.write("app/__init__.py", "")
    caller = project.serve().caller()
    start_worker(project)
    [task] = caller.call("ListTasks")["tasks"]
    assert answer_of(caller.settled(task)) == answer_to("stored")


def done_to_workflow(project, task, action):
    async def act():
        client = await Client.connect(project.env["FLOW_TEMPORAL_ADDRESS"])
        workflow_id = f"{task['id']}/0"
        if action == "delete":
            execution = WorkflowExecution(workflow_id=workflow_id)
            request = DeleteWorkflowExecutionRequest(
                namespace=client.namespace, workflow_execution=execution
            )
            await client.workflow_service.delete_workflow_execution(request)
        else:
            await getattr(client.get_workflow_handle(workflow_id), action)()

    asyncio.run(act())


def test_a_follow_up_that_waits_looks_again_less_and_less_often(project):
    async def retry_interval():
        client = await Client.connect(project.env["FLOW_TEMPORAL_ADDRESS"])
        described = await client.get_workflow_handle(f"{follow_up['id']}/0").describe()
        pending = described.raw_description.pending_activities
        return sum(each.current_retry_interval.ToMilliseconds() for each in pending)

    caller = project.serve().caller()
    start_worker(project)
    caller.start("hold:a", context="talk")
    project.stage.reached("hold:a", "a")
    follow_up = caller.start("recall", context="talk")
    until(lambda: asyncio.run(retry_interval()) > 1000)
    project.stage.release("hold:a")
    assert answer_of(caller.settled(follow_up)) == "hold:a | recall"


def test_a_run_whose_workflow_is_stopped_by_hand_is_cancelled(project):
    caller, reasons = project.serve().caller(), {"cancel": "cancelled", "terminate": "terminated"}
    start_worker(project)
    tasks = {action: caller.start(f"{action} hold:a", context=action) for action in reasons}
    for action, task in tasks.items():
        project.stage.reached(f"{action} hold:a", "a")
        done_to_workflow(project, task, action)
    for action, task in tasks.items():
        assert words_of(caller.settled(task)) == f"its Temporal workflow was {reasons[action]}"
        assert answer_of(caller.send("recall", context=action)) == f"{action} hold:a | recall"


def test_a_run_whose_workflow_is_lost_gets_another_or_can_be_cancelled(project):
    caller, stage, worker = project.serve().caller(), project.stage, start_worker(project)
    kept, dropped = (caller.start(f"{name} hold:a", context=name) for name in ("kept", "dropped"))
    stage.reached("kept hold:a", "a")
    stage.reached("dropped hold:a", "a")
    worker.kill()
    done_to_workflow(project, dropped, "delete")
    caller.cancel(dropped)
    done_to_workflow(project, kept, "delete")
    stage.release("kept hold:a")
    start_worker(project)
    assert answer_of(caller.send("recall", context="dropped")) == "dropped hold:a | recall"
    assert state_of(caller.settled(kept)) == "completed"


@pytest.mark.parametrize("kind", ["another flow", "a namesake", "a copy of the database"])
def test_a_worker_takes_only_the_runs_of_its_own_flow_and_database(
    project, database, service, tmp_path, kind
):
    project.flow("run", "to set it up")
    (tmp_path / "other").mkdir()
    with closing(Project(tmp_path / "other", **project.env)) as other:
        if kind == "another flow":
            other.rename("support")
        elif kind == "a namesake":
            card = "from fanflow import Card\nCARD = Card('scripted', id={!r})"
            project.write("app/agent_card.py", card.format("added-id"))
            other.write("app/agent_card.py", card.format("fl_new"))
        else:
            other.env["FLOW_DATABASE_URL"] = PostgresDatabase(
                service("postgres"), copy_of=database
            ).url
        start_worker(other)
        caller = project.serve().caller()
        tasks = [caller.start("ours") for _ in range(5)]
        assert answer_of(other.serve().caller().send("theirs")) == answer_to("theirs")
        start_worker(project)
        assert {answer_of(caller.settled(task)) for task in tasks} == {answer_to("ours")}
        assert (other.stage.record("ours"), project.stage.record("theirs")) == ([], [])


def test_a_run_that_was_queued_before_the_card_had_an_id_reaches_a_worker_after(project):
    caller = project.serve().caller()
    task = caller.start("queued")
    project.write("app/agent_card.py", "from fanflow import Card\nCARD = Card('scripted', id='x')")
    start_worker(project)
    assert answer_of(caller.settled(task)) == answer_to("queued")


@pytest.mark.timeout(400)
def test_100_requests_each_end_once_while_workers_are_killed(project):
    stage, replicas = project.stage, [project.serve().caller() for _ in range(2)]
    workers = [start_worker(project) for _ in range(2)]
    questions = [f"{number} hold:b2" for number in range(100)]

    def follow(number):
        """Through one replica. Gives the task, and how often the stream said that it had ended."""
        with replicas[number % 2].stream(questions[number]) as events:
            task = next(events)["task"]
            wait_for_branches(events, "a", "c")
            checkpointed.add(number)
            states = [state_of(each["statusUpdate"]) for each in events if "statusUpdate" in each]
        return task, states.count("completed")

    def are_checkpointed(numbers):
        for each in filter(Future.done, results):
            each.result()  # So that a stream that failed is reported as it is.
        return checkpointed.issuperset(numbers)

    checkpointed, results = set(), []
    # The servers go first, so that a failure does not wait on their streams.
    with ThreadPoolExecutor(100) as pool, closing(project):
        for turn, numbers in enumerate((range(50), range(50, 100))):
            results += [pool.submit(follow, number) for number in numbers]
            until(partial(are_checkpointed, numbers))
            for number in numbers:
                stage.reached(questions[number], "b2")
            for number in numbers[::5]:  # These are killed as they go through their last steps.
                stage.release(questions[number])
            workers[turn].kill()
            workers[turn] = start_worker(project)
        for question in questions:
            stage.release(question)

        for number, (task, endings) in enumerate(each.result(180) for each in results):
            assert answer_of(replicas[1 - number % 2].get(task)) == answer_to(questions[number])
            assert endings == 1
            record = stage.record(questions[number])
            assert [record.count(step) for step in ("a", "b1", "c")] == [1, 1, 1]
        assert replicas[0].call("ListTasks")["totalSize"] == 100
    assert any(stage.record(question).count("b2") > 1 for question in questions)
