"""What providers are really sent, and a real model and database."""

import pytest

from fanflow import Agent, AgentError
from fanflow.testing import Fake, fake_agents
from tests.support.databases import PostgresDatabase
from tests.support.graph_files import Conversation, calling, one_node
from tests.support.scripted import Response, ScriptedServer

TYPED = "state_schema: {tags: {type: list}}"
NO_TOOLS = Response({"error": "tiny does not support tools"}, status=400)


@pytest.fixture
async def server():
    async with ScriptedServer() as server:
        yield server


def search(query: str) -> str:
    """Search the web."""
    return "a result"


def ollama_says(text):
    message = {"role": "assistant", "content": text}
    return {"model": "tiny", "message": message, "done": True, "done_reason": "stop"}


def ollama_calls(name, **arguments):
    reply = ollama_says("")
    reply["message"]["tool_calls"] = [{"function": {"name": name, "arguments": arguments}}]
    return reply


def offered(request):
    return [tool["function"]["name"] for tool in request.body.get("tools") or ()]


async def test_a_forced_tool_comes_alone_and_a_second_try_is_held_to_the_schema(tmp_path, server):
    replies = [
        ollama_calls("web_search", query="q"),
        ollama_says("Hm."),
        ollama_says('{"tags": ["a"]}'),
    ]
    server.on("/api/chat", *replies)
    text = one_node("writes_state: [tags], runner: {mode: plan, force_tool: web.search}", TYPED)
    agent = Agent("tiny", instructions="Be brief.", base_url=server.url)
    graph = Conversation(tmp_path, text, agent=agent, tools={"web.search": search})
    await graph.ask()
    await graph.answer("yes")
    forced, free, second_try = server.seen["/api/chat"]
    assert offered(forced) == ["web_search"]
    assert forced.body["messages"][0] == {"role": "system", "content": "Be brief."}
    assert offered(free) == ["web_search", "file_write", "final_answer"]
    assert (offered(second_try), second_try.body["format"]["required"]) == ([], ["tags"])
    assert graph.data["state"] == {"tags": ["a"]}


async def test_a_model_that_takes_no_tools_does_without_the_built_in_one_only(tmp_path, server):
    server.on("/api/chat", lambda request: NO_TOOLS if offered(request) else ollama_says("Paris"))
    agent = Agent("tiny", base_url=server.url)
    graph = Conversation(tmp_path, one_node(), agent=agent)
    await graph.ask()
    assert graph.text == "Paris"
    with pytest.raises(AgentError, match="does not support tools"):
        await Conversation(tmp_path, one_node(), agent=agent, tools=[search]).ask()


async def test_a_follow_up_shows_the_model_the_turn_before(tmp_path, server):
    server.on("/api/chat", ollama_says("Paris"))
    graph = Conversation(tmp_path, one_node(), agent=Agent("tiny", base_url=server.url))
    await graph.ask("The capital?")
    await graph.ask("Its river?")
    *earlier, _ = server.seen["/api/chat"][1].body["messages"]
    assert [message["content"] for message in earlier] == ["The capital?", "Paris"]


async def test_a_reminder_and_a_correction_keep_the_two_sides_taking_turns(tmp_path, server):
    replies = ["No.", ollama_calls("web_search", query="q"), "Hm.", '{"tags": ["a"]}']
    server.on("/api/chat", *(ollama_says(r) if isinstance(r, str) else r for r in replies))
    text = one_node("writes_state: [tags], runner: {mode: plan, force_tool: web.search}", TYPED)
    graph = Conversation(
        tmp_path, text, agent=Agent("tiny", base_url=server.url), tools={"web.search": search}
    )
    await graph.ask()
    await graph.answer("yes")
    roles = [[each["role"] for each in sent.body["messages"]] for sent in server.seen["/api/chat"]]
    assert roles[1] == ["user"]
    assert roles[3] == ["user", "assistant", "tool", "assistant", "user"]


async def test_an_agent_nodes_timeout_replaces_that_of_its_call(tmp_path, monkeypatch):
    monkeypatch.setattr("fanflow.calls.call_agent.TIMEOUT", 0)
    text = one_node("kind: agent, agent: 'demo:echo', timeout: 600, interrupt_before: true")
    graph = Conversation(tmp_path, text)
    await graph.ask("In time.")
    await graph.answer("yes")
    assert graph.text == "In time."


async def test_an_agents_data_fills_a_key_that_it_does_not_name(tmp_path):
    graph = Conversation(tmp_path, one_node("kind: agent, agent: x, writes_state: [tags]", TYPED))
    with fake_agents(default={"output_data": 7}):
        await graph.ask()
    assert graph.data["state"] == {"tags": ["7"]}


@pytest.mark.services
async def test_a_real_model_fills_in_typed_keys(tmp_path, service):
    text = """
    id: fruit
    state_schema:
      fruits: {type: list, merge: append_list}
      fruit_count: {type: integer, merge: sum_int}
      price: {type: float}
      favourite: {type: string}
    parallel_groups: [{id: ask, branches: [red, yellow], join: pick}]
    nodes:
      - {id: red, prompt: Name two red fruits., writes_state: [fruits, fruit_count]}
      - {id: yellow, prompt: Name two yellow fruits., writes_state: [fruits, fruit_count]}
      - {id: pick, prompt: Pick one., reads_state: [fruits], writes_state: [favourite, price]}
    edges: [{from: red, to: pick}, {from: yellow, to: pick}, {from: pick, to: finalize}]
    finalize: {artifact: fruit.md}
    """
    graph = Conversation(tmp_path, text, agent=Agent("smollm2", base_url=service("ollama")))
    await graph.ask("Which fruit should I buy?")
    state = graph.data["state"]
    assert state["fruit_count"] == len(state["fruits"]) > 0
    assert isinstance(state["price"], float)
    assert (graph.artifacts / "fruit.md").read_text(encoding="utf-8") == state["favourite"] != ""


@pytest.mark.services
async def test_a_budget_outlasts_a_pause_on_postgresql(tmp_path, service):
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

    text = one_node("runner: {mode: plan}", "defaults: {max_total_tool_calls: 2}")
    ask = calling(("search", {"query": "q"}))
    async with AsyncPostgresSaver.from_conn_string(
        PostgresDatabase(service("postgres")).url
    ) as saver:
        await saver.setup()
        graph = Conversation(tmp_path, text, tools=[search], checkpointer=saver)
        with fake_agents(default=Fake(ask, ask, ask, "done")) as calls:
            await graph.ask()
            while graph.questions:
                await graph.answer("yes")
    assert ["used up" in call.text for call in calls[1:]] == [False, False, True]
