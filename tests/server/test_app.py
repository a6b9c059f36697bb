"""The app itself: its card, its start, what it answers with, and what it tells an operator."""

import asyncio
import datetime
import gc
import json
import logging
import operator
import os
import re
from functools import partial
from typing import Annotated, TypedDict
from unittest.mock import patch

import httpx
import pytest
from langgraph.graph import StateGraph
from starlette.applications import Starlette
from starlette.routing import Mount

from fanflow import (
    END,
    START,
    AIMessage,
    Card,
    FlowError,
    FlowState,
    GraphBuilder,
    Settings,
    Skill,
    call_agent,
    create_app,
    tagged,
)
from fanflow.server.app import FlowApp
from tests.support.agents import SdkAgent, listening, serving, url_of
from tests.support.callers import answer_of, message, progress_in, rpc, words_of
from tests.support.flows import CARD, SECRET, answer_to
from tests.support.servers import running, served

CARD_PATH = "/.well-known/agent-card.json"


def one_node(node, state=FlowState):
    builder = GraphBuilder(state, inputs=[] if state is Bare else None).node("only", node)
    graph = builder.edge(START, "only").edge("only", END).build()
    return lambda settings: graph


async def parts_from(app):
    """Without a socket or a lifespan, as a user's own test would call it."""
    body = rpc("SendMessage", {"message": message("hi")})
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
        reply = await client.post("http://localhost", json=body, headers={"A2A-Version": "1.0"})
    return reply.json()["result"]["task"]["artifacts"][0]["parts"]


def in_memory(build_graph, card=CARD):
    return FlowApp(build_graph, card, Settings(database_url="memory"))


def test_the_card_has_the_users_words_and_the_address_that_was_reached(own_stage):
    card = Card("시장", 'A "flow"', "2", [Skill("s", "S", "Does.", ["t"], "an example")])
    with served(own_stage.build_graph, card=card) as caller:
        shown = caller.http.get(CARD_PATH).json()
        port = caller.url.rpartition(":")[2]
        by_host = [
            caller.http.get(CARD_PATH, headers={"Host": host}).json()["url"]
            for host in ("flows.example", f"0.0.0.0:{port}", f"[::]:{port}")
        ]
        assert caller.http.get("/.well-known/agent.json").json() == shown
    assert (shown["name"], shown["description"], shown["version"]) == ("시장", 'A "flow"', "2")
    assert shown["skills"][0]["examples"] == ["an example"]
    assert {each["url"] for each in shown["supportedInterfaces"]} == {caller.url}
    assert by_host == ["http://flows.example", caller.url, caller.url]
    assert "securitySchemes" not in shown


def test_the_card_can_be_cached(own_stage):
    with served(own_stage.build_graph) as caller:
        get = partial(caller.http.get, "/.well-known/agent-card.json")
        headers = get().headers
        assert headers["Cache-Control"] == "max-age=300"
        assert get(headers={"If-None-Match": headers["ETag"]}).status_code == 304
        changed = get(headers={"If-None-Match": headers["ETag"], "Host": "flow.example"})
        assert changed.status_code == 200


def test_the_public_url_is_the_one_on_the_card(own_stage):
    with served(own_stage.build_graph, public_url="https://flows.example/a") as caller:
        assert caller.http.get(CARD_PATH).json()["url"] == "https://flows.example/a"


async def test_it_can_be_mounted_in_another_app(own_stage):
    with running(Starlette(routes=[Mount("/flow", in_memory(own_stage.build_graph))])) as caller:
        reply = await call_agent(f"{caller.url}/flow", "mounted")
    assert reply["output_text"] == answer_to("mounted")


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_apps_that_are_called_and_dropped_shut_down_and_let_asyncio_run_return(tmp_path, caplog):
    build_graph = one_node(lambda state: {"output": "done"})
    settings = Settings(database_url=f"sqlite:///{tmp_path}/flow.db")

    async def main():
        for _ in range(2):
            assert await parts_from(FlowApp(build_graph, CARD, settings)) == [{"text": "done"}]
            gc.collect()
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            assert not (await asyncio.wait(others, timeout=60))[1]
        await parts_from(
            FlowApp(build_graph, CARD, settings)
        )  # This one is left to the loop's end.

    asyncio.run(main())
    assert list((tmp_path / "flow.db-holders").iterdir()) == []
    assert [each.message for each in caplog.records if each.name == "asyncio"] == []


async def test_create_app_puts_dot_env_in_force_and_takes_an_async_builder(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("FLOW_DATABASE_URL=memory\nFLOW_PORT=7\nPROVIDER_KEY=abc\n")
    monkeypatch.chdir(tmp_path)

    async def build_graph(settings):
        text = f"{settings.port} {os.environ['PROVIDER_KEY']}"
        return one_node(lambda state: {"output": {"output_text": text}})(settings)

    with patch.dict(os.environ):
        assert await parts_from(create_app(build_graph, CARD)) == [{"text": "7 abc"}]
    assert not (tmp_path / ".flow").exists()


@pytest.mark.parametrize(
    ("app", "reason"),
    [
        (lambda: in_memory(lambda settings: GraphBuilder()), "returned a GraphBuilder"),
        (lambda: in_memory(one_node(print), Card("a", version=1)), "not valid: its version is 1"),
    ],
)
async def test_a_wrong_graph_or_card_stops_it_from_starting(app, reason):
    with pytest.raises(FlowError, match=reason):
        await parts_from(app())


class Bare(TypedDict):
    notes: Annotated[list, operator.add]


@pytest.mark.parametrize(
    ("update", "state", "text", "data"),
    [
        ({"output": "plain"}, FlowState, "plain", None),
        ({"messages": [AIMessage("said")]}, FlowState, "said", None),
        (tagged("x", {"output_text": "t", "output_data": [1]}), FlowState, "t", [1]),
        ({"output": {"total": 3}}, FlowState, '{\n  "total": 3\n}', {"total": 3}),
        (
            {"output": {"output_text": 7, "output_data": datetime.date.min}},
            FlowState,
            "7",
            "0001-01-01",
        ),
        ({"notes": []}, Bare, '{\n  "notes": []\n}', {"notes": []}),
        ({"output": {"output_text": "t", "score": 3}}, FlowState, "t", {"score": 3}),
        ({"output": {"output_text": "t", "files": ["a"]}}, FlowState, "t", '{"files": ["a"]}'),
        ({"output": {"output_text": "a\ud800"}}, FlowState, "a?", None),
        (None, FlowState, "", None),
    ],
)
async def test_whatever_the_exit_leaves_is_a_sensible_answer(update, state, text, data):
    parts = await parts_from(in_memory(one_node(lambda _: update, state)))
    assert parts == [{"text": text}, *([{"data": data}] if data else [])]


def test_an_error_that_is_not_valid_text_still_leaves_a_readable_task():
    def node(state):
        raise FlowError("a\ud800", code=404)

    with served(one_node(node)) as caller:
        assert words_of(caller.get(caller.send("hi"))) == "a?"


async def test_a_sync_node_can_invoke_a_plain_graph_which_inherits_the_checkpointer():
    plain = StateGraph(Bare).add_node("note", lambda _: {"notes": ["inner"]})
    inner = plain.add_edge(START, "note").compile()
    app = in_memory(one_node(lambda _: {"output": inner.invoke({"notes": []})["notes"][0]}))
    assert await parts_from(app) == [{"text": "inner"}]


async def test_branches_that_end_with_no_join_answer_together():
    builder = GraphBuilder()
    for name in "xy":
        builder.node(name, lambda _, name=name: tagged(name, name * 2))
        builder.edge(START, name).edge(name, END)
    parts = await parts_from(in_memory(lambda settings: builder.build()))
    assert parts[0] == {"text": "[x]\nxx\n\n---\n\n[y]\nyy"}


def test_there_is_one_log_line_for_the_run_and_one_for_each_branch(own_stage, caplog):
    caplog.set_level(logging.INFO, "fanflow")
    with served(own_stage.build_graph) as caller:
        task = caller.send("confidential down:a")
    lines = [re.sub(r"[\d.]+ s", "T", line) for line in caplog.messages if task["id"] in line]
    a, b, c, run = (line.removeprefix(f"run {task['id']} ") for line in sorted(lines))
    assert (b, c, run) == ("branch b ok in T", "branch c ok in T", "completed in T")
    assert re.fullmatch(r"branch a failed in T: 'a is unreachable; .*start it'", a)
    assert "confidential" not in caplog.text


def test_an_incoming_traceparent_is_passed_on_to_agents():
    trace, seen = "4bf92f3577b34da6a3ce929d0e0e4736", []
    with listening() as listener:
        agent = SdkAgent("far", url_of(listener)).app()

        async def spy(scope, receive, send):
            seen.append(dict(scope["headers"]).get(b"traceparent", b"").decode())
            await agent(scope, receive, send)

        async def node(state):
            return {"output": await call_agent(url_of(listener), "hi")}

        with serving(spy, listener), served(one_node(node)) as caller:
            caller.http.headers["traceparent"] = f"00-{trace}-00f067aa0ba902b7-01"
            assert answer_of(caller.send("traced")) == "far: hi"
            assert trace in seen[-1]
            del caller.http.headers["traceparent"]
            caller.send("not traced")
            assert trace not in seen[-1]


def test_the_local_user_sees_errors_and_every_node(own_stage):
    local = {"local_routes": lambda *_: [], "api_keys": "unused"}
    with served(own_stage.build_graph, **local) as caller, caller.stream("fail:end") as stream:
        events = list(stream)
    told = [each for each in map(progress_in, events) if each]
    assert told[-1].keys() == {"node", "name", "status", "text", "error", "time"}
    assert [(each["node"], each["status"]) for each in told[-3:]] == [
        ("merge", "ok"),
        ("end", "running"),
        ("end", "failed"),
    ]
    assert words_of(events[-1]["statusUpdate"]) == f"ValueError: {SECRET}"
    assert "PROJECT_ERROR" in json.dumps(events[-1])
