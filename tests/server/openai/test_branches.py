"""What a chat request's branches are sent, and a flow as another flow's model."""

import sqlite3
from contextlib import closing

import openai
import pytest

from fanflow import (
    Agent,
    AgentError,
    Usage,
    Vote,
    attachments,
    build_agent_context,
    call_llm,
    create_registry_node,
    extract_query,
    load_graph,
    tagged,
)
from fanflow.testing import fake_agents
from fanflow.usage import Meter
from tests.support.graph_files import one_node
from tests.support.graphs import fan, wired
from tests.support.models import CHAT, says
from tests.support.scripted import DROP

PNG = "data:image/png;base64,iVBORw0KGgo="
CHAT_SO_FAR = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Who?"},
    {"role": "assistant", "content": [{"type": "text", "text": "Ada."}]},
    {"role": "developer", "content": "In English."},
    {"role": "user", "content": "When?"},
    {"role": "user", "content": "And where?"},
]
SENT_TO_A_MODEL = [
    ("system", "Sort it.\n\nBe brief.\n\nIn English."),
    ("user", "Who?"),
    ("assistant", "Ada."),
    ("user", "When?\n\nAnd where?"),
]


def send(client, messages):
    return client.chat.completions.create(model="any", messages=messages)


def messages_in(request):
    return [(each["role"], each["content"]) for each in request.body["messages"]]


def asks(agent, *, passes_state=True):
    async def node(state):
        text = build_agent_context(state)
        return tagged("a", await call_llm(agent, text, state=state if passes_state else None))

    return node


@pytest.mark.slow
def test_a_model_gets_the_chat_as_messages_with_or_without_the_state(serve, model):
    seen = []
    branches = {"a": asks(model.agent), "b": asks(model.agent, passes_state=False)}
    client = serve(fan(**branches, c=lambda state: seen.extend(state["messages"])))
    send(client, CHAT_SO_FAR)
    send(client, CHAT_SO_FAR[-1:])

    alone = [("system", "Sort it."), ("user", "And where?")]
    assert list(map(messages_in, model.asked)) == [SENT_TO_A_MODEL] * 2 + [alone] * 2
    assert [each.type for each in seen] == ["system", "human", "ai", "human", "human"]


@pytest.mark.slow
def test_a_graph_file_and_many_turns_lose_nothing(serve, model, tmp_path):
    (tmp_path / "graph.yaml").write_text(one_node("kind: llm"))
    graph = load_graph(tmp_path / "graph.yaml", agent=model.agent)
    send(
        serve(wired("START a END", a=graph)),
        CHAT_SO_FAR[:1] + CHAT_SO_FAR[1:3] * 15 + CHAT_SO_FAR[3:],
    )
    assert messages_in(model.asked[0])[:-1] == SENT_TO_A_MODEL[:1] + SENT_TO_A_MODEL[1:3] * 15


@pytest.mark.slow
def test_an_agent_gets_the_chat_in_its_text(serve):
    client = serve(wired("START a END", a=create_registry_node("demo:echo", source="a")))
    with fake_agents(default="ok") as calls:
        send(client, CHAT_SO_FAR)
        send(client, CHAT_SO_FAR[-1:])
    assert [call.text for call in calls] == [
        "Instructions:\nBe brief.\n\nIn English.\n\n"
        "The conversation so far:\nUser: Who?\n\nAssistant: Ada.\n\n"
        "The request:\nWhen?\n\nAnd where?",
        "And where?",
    ]


def test_the_chat_is_stored_and_holds_after_a_pause(client, model):
    with pytest.raises(openai.APIStatusError) as paused:
        send(client, [*CHAT_SO_FAR[:4], {"role": "user", "content": "pause"}])
    client.caller.send("yes", task={"id": paused.value.request_id})
    assert list(map(messages_in, model.asked)) == [[*SENT_TO_A_MODEL[:3], ("user", "pause")]]


def test_images_and_files_of_every_turn_become_the_requests_files(client, model):
    image = {"type": "image_url", "image_url": {"url": PNG, "detail": "low"}}
    link = {"type": "image_url", "image_url": {"url": "https://pictures.example/1"}}
    file = {"type": "file", "file": {"filename": "a.txt", "file_data": "data:text/plain,a%20note"}}
    send(
        client,
        [
            {"role": "user", "content": [image]},
            {"role": "assistant", "content": "A cat."},
            {"role": "user", "content": [{"type": "text", "text": "And?"}, link, file]},
        ],
    )
    _, first, _, (_, question) = messages_in(model.asked[0])
    assert first == ("user", "(file: unnamed)")
    assert question == [
        {"type": "text", "text": 'And?\n\n<file name="a.txt">\na note\n</file>'},
        {"type": "image_url", "image_url": {"url": PNG}},
        link,
    ]


@pytest.mark.slow
def test_a_file_that_is_given_as_a_url_is_a_link(serve):
    def echo(state):
        return {"output": {"output_text": repr(attachments(state)["files"])}}

    file = {"filename": "a.pdf", "file_data": "https://files.example/a.pdf"}
    messages = [{"role": "user", "content": [{"type": "file", "file": file}]}]
    client = serve(wired("START a END", a=echo))
    reply = client.chat.completions.create(model="any", messages=messages)
    linked = {"filename": "a.pdf", "url": "https://files.example/a.pdf"}
    assert reply.choices[0].message.content == repr([linked])


@pytest.mark.slow
@pytest.mark.parametrize("is_dev", [False, True])
def test_a_chats_events_are_stored_only_for_the_page_or_after_a_pause(
    serve, flow, tmp_path, is_dev
):
    def legs_with_events():
        with closing(sqlite3.connect(tmp_path / "flow.db")) as database:
            return {leg for (leg,) in database.execute("SELECT leg FROM flow_events")}

    url, routes = f"sqlite:///{tmp_path}/flow.db", (lambda service: []) if is_dev else None
    client = serve(flow.builder, database_url=url, local_routes=routes)
    with pytest.raises(openai.APIStatusError) as paused:
        send(client, [{"role": "user", "content": "pause"}])
    client.caller.send("yes", task={"id": paused.value.request_id})
    assert legs_with_events() == ({0, 1} if is_dev else {1})


def as_model(client, **options):
    return Agent("inner", provider="openai", base_url=str(client.base_url), **options)


async def test_a_flow_is_a_model_whose_own_cost_counts(client, model):
    with Meter() as meter:
        reply = await call_llm(as_model(client, price=(0, 0)), "a")
    assert (reply["output_text"], meter.total) == ("It is a refund.", Usage(1, 1000, 100, 0.003))

    with Meter() as meter, pytest.raises(AgentError, match="no good"):
        await call_llm(as_model(client), "fail")
    assert meter.total == Usage(1, 1000, 100, 0.003)

    model.on(CHAT, says('{"answer": 7}'))
    assert (await call_llm(as_model(client, output=int), "a"))["output_data"] == 7


@pytest.mark.slow
def test_its_cost_counts_in_a_stream_too(serve, client):
    outer = serve(wired("START a END", a=asks(as_model(client)))).caller
    for text in ("a", "fail"):
        with outer.stream(text) as events:
            *_, last = events
        assert last["statusUpdate"]["metadata"]["usage"]["cost"] == 0.003


@pytest.mark.slow
def test_a_graph_file_asks_a_flow_without_its_built_in_tool(serve, client, tmp_path):
    (tmp_path / "graph.yaml").write_text(one_node("kind: llm"))
    graph = load_graph(tmp_path / "graph.yaml", agent=as_model(client))
    assert send(serve(wired("START a END", a=graph)), CHAT_SO_FAR).usage.cost == 0.003


async def test_our_own_retry_is_marked_so_that_a_flow_is_not_paid_twice(model):
    model.on(CHAT, DROP, says("ok"))
    await call_llm(model.agent, "a")
    assert [each.headers["x-stainless-retry-count"] for each in model.asked] == ["0", "1"]


@pytest.mark.slow
def test_a_cycle_of_flows_as_models_is_stopped(serve):
    clients = []

    def onward(number):
        async def node(state):
            return {"output": await call_llm(as_model(clients[1 - number]), extract_query(state))}

        return wired("START a END", a=node)

    clients += [serve(onward(0)), serve(onward(1))]
    with pytest.raises(openai.APIStatusError, match="a cycle"):
        send(clients[0], CHAT_SO_FAR)
    assert [each.caller.call("ListTasks")["totalSize"] for each in clients] == [1, 1]


@pytest.mark.slow
def test_a_vote_on_choices_answers_a_response_format_with_a_winning_reply(serve):
    def replies(name, kind):
        return lambda state: tagged(name, f'{{"kind": "{kind}", "by": "{name}"}}')

    def overrule(state):
        is_overruled = extract_query(state) == "overrule"
        return {"output": state["output"] | ({"output_text": "refund"} if is_overruled else {})}

    branches = {"a": replies("a", "refund"), "b": replies("b", "bug"), "c": replies("c", "bug")}
    paths = "START a j last END, START b j, START c j"
    client = serve(wired(paths, **branches, j=Vote(choices=["refund", "bug"]), last=overrule))

    def ask(text):
        wanted = {"messages": [{"role": "user", "content": text}], "model": "any"}
        reply = client.chat.completions.create(**wanted, response_format={"type": "json_object"})
        return reply.choices[0].message.content

    assert ask("sort") == '{"kind": "bug", "by": "b"}'
    with pytest.raises(openai.APIStatusError, match="does not fit"):
        ask("overrule")
