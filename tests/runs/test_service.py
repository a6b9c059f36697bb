"""The Service by itself, as the command line, the server, the page and the worker all use it."""

import asyncio

import pytest
from langgraph.types import interrupt

from fanflow import END, START, GraphBuilder, Settings, create_registry_node, extract_query
from fanflow.runs.identity import Identity
from fanflow.runs.run import Message, Run, RunFilter
from fanflow.runs.service import NoSuchRun, NotWaiting, open_flow
from tests.support.graphs import wired


async def reply(state):
    if (asked := extract_query(state)) == "hang":
        await asyncio.Event().wait()
    return {"output": {"output_text": f"{asked}, {interrupt('Sure?')}"}}


@pytest.fixture
async def service(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = GraphBuilder().node("reply", reply).edge(START, "reply").edge("reply", END).build()
    settings = Settings(database_url="sqlite:///flow.db")
    async with open_flow(lambda _: graph, settings, Identity("tea")) as service:
        yield service


async def followed(service, run):
    return [update async for update in service.follow(run) if isinstance(update, Run)][-1]


async def test_a_run_is_started_followed_and_answered(service):
    async with service.serving():
        paused = await followed(service, await service.start("first", Message("tea")))
        assert (paused.state, paused.messages[-1].text) == ("paused", "Sure?")
        done = await followed(service, await service.answer("first", paused.id, Message("yes")))
    assert (done.state, done.output) == ("completed", {"output_text": "tea, yes"})
    statuses = [each.event.status for each in (await service.events(done))[0]]
    assert statuses == ["running", "paused", "running", "ok"]
    with pytest.raises(NotWaiting):
        await service.answer("first", done.id, Message("again"))


async def test_what_is_said_answers_an_open_question_or_else_starts_a_run(service):
    runs = [
        await service.execute(await service.answer_or_start("first", Message(text), "talk"))
        for text in ("tea", "yes", "cake")
    ]
    assert [run.state for run in runs] == ["paused", "completed", "paused"]
    assert runs[0].id == runs[1].id != runs[2].id


async def test_a_run_under_way_is_cancelled(service):
    async with service.serving():
        run = await service.start("first", Message("hang"))
        async for update in service.follow(run):
            if not isinstance(update, Run):  # Its node has begun.
                await service.cancel("first", run.id)
    assert (await service.get("first", run.id)).state == "cancelled"


async def test_a_caller_reaches_only_their_own_runs(service):
    run = await service.execute(await service.start("first", Message("tea")))
    for reach in (service.get, service.cancel):
        with pytest.raises(NoSuchRun):
            await reach("second", run.id)
    with pytest.raises(NoSuchRun):
        await service.answer("second", run.id, Message("yes"))
    assert await service.list(RunFilter("second"), 10) == []
    assert await service.list(RunFilter("first"), 10) == [run]


async def test_a_failed_call_is_named_by_its_node():
    builder = wired("START a b END", b=create_registry_node("demo:nobody", source="b"))
    settings = Settings(database_url="memory")
    async with open_flow(lambda _: builder.build(), settings, Identity("tea")) as service:
        run = await service.execute(await service.start("first", Message("tea")))
    assert run.problem.message.startswith('node "b": ')
