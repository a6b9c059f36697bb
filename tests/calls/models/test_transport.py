"""Agent and call_llm, through each provider's real package."""

import asyncio
import json
import subprocess
import sys
import threading

import httpx
import pytest
from langchain.chat_models import init_chat_model
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import BaseTool
from pydantic import SecretStr

from fanflow import (
    END,
    START,
    Agent,
    AgentError,
    AgentTimeout,
    AIMessage,
    FlowError,
    GraphBuilder,
    HumanMessage,
    call_llm,
)
from fanflow.testing import Fake, fake_agents
from fanflow.usage import Meter, Usage
from tests.support.agents import nobody_listening
from tests.support.models import CHAT, PATHS, calls, relay_to, says
from tests.support.scripted import DROP, Response, Stream, scripted_in_thread

KEY = "sk-key-of-the-door"
ADDRESSES = {
    "ollama": "OLLAMA_HOST",
    "openai": "OPENAI_BASE_URL",
    "anthropic": "ANTHROPIC_BASE_URL",
}
SAID = {"role": "assistant", "content": "Paris"}
REPLIES = {
    "ollama": {"model": "tiny", "message": SAID, "done": True, "done_reason": "stop"},
    "openai": {"choices": [{"index": 0, "message": SAID, "finish_reason": "stop"}]},
    "anthropic": {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "text", "text": "Paris"}],
        "usage": {"input_tokens": 1, "output_tokens": 1},
    },
}


@pytest.fixture(params=PATHS)
def provider(request, server, monkeypatch):
    monkeypatch.setenv(ADDRESSES[request.param], server.url)
    monkeypatch.setenv(f"{request.param.upper()}_API_KEY", KEY)
    return request.param


async def problem_of(agent, **options):
    with pytest.raises(AgentError) as raised:
        await call_llm(agent, "?", **options)
    assert KEY not in f"{raised.value.problems} {raised.value.__cause__}"
    return str(raised.value.problems[0])


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def calling(tool, **arguments):
    return AIMessage("", tool_calls=[{"name": tool, "args": arguments, "id": "1"}])


def test_making_an_agent_needs_no_key_and_imports_no_provider():
    code = (
        "import sys; from fanflow import Agent\n"
        "[Agent('m', provider=name) for name in ('ollama', 'openai', 'anthropic')]\n"
        "print({'ollama', 'openai', 'anthropic', 'langchain', 'a2a'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_mistyped_provider_suggests_the_near_one():
    with pytest.raises(FlowError) as raised:
        Agent("m", provider="OpenAI")
    assert raised.value.hint == 'did you mean "openai"?'


async def test_a_model_answers_from_any_event_loop(server, provider):
    server.on(PATHS[provider], REPLIES[provider])
    agent = Agent("tiny", provider=provider, instructions="Be brief.")
    for _ in range(2):
        reply = await asyncio.to_thread(asyncio.run, call_llm(agent, "Capital?", state={}))
        assert reply == {"output_text": "Paris"}
    first, _ = server.seen[PATHS[provider]]
    assert "Be brief." in json.dumps(first.body)
    assert KEY in str(first.headers)


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (401, "_API_KEY to a valid key"),
        (403, "(HTTP 403): bad ***"),
        (404, "not found: bad ***"),
        (404, "correct the model's name"),
        (400, "error: bad ***"),
    ],
)
async def test_a_providers_error_says_what_to_change_and_hides_the_key(
    server, provider, status, said
):
    reason = f"bad {KEY}"
    body = {"error": reason if provider == "ollama" else {"message": reason}}
    server.on(PATHS[provider], Response(body, status))
    assert said in await problem_of(Agent("tiny", provider=provider))


async def test_a_server_that_is_down_names_the_setting(provider, monkeypatch):
    with nobody_listening() as url:
        monkeypatch.setenv(ADDRESSES[provider], url.replace("//", f"//ann:{KEY}@"))
        problem = await problem_of(Agent("tiny", provider=provider))
    assert "is unreachable" in problem
    assert f"{ADDRESSES[provider]} (now {url})" in problem


@pytest.mark.parametrize("name", ["openai", "anthropic"])
async def test_a_missing_key_is_named(name, monkeypatch):
    monkeypatch.setattr(
        "fanflow.calls.models.chat_models._chat_model", None
    )  # Nothing may be reached.
    assert f"needs {name.upper()}_API_KEY" in await problem_of(Agent("m", provider=name))


async def test_a_base_url_that_is_no_url_is_refused(monkeypatch):
    monkeypatch.setattr("fanflow.calls.models.chat_models._chat_model", None)
    assert "make the Agent's base_url a URL" in await problem_of(Agent("m", base_url="gpu-box"))


async def test_ollama_host_needs_no_scheme(server, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", server.url.removeprefix("http://"))
    server.on("/api/chat", REPLIES["ollama"])
    assert await call_llm(Agent("tiny"), "?") == {"output_text": "Paris"}


async def test_a_missing_package_gives_the_command(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "fanflow.calls.models.ollama", None)
    assert "uv add langchain-ollama" in await problem_of(Agent("absent", base_url=server.url))


async def test_a_silent_model_times_out(server):
    server.on("/api/chat", Stream(asyncio.Event()))
    with pytest.raises(AgentTimeout, match=r"the model tiny timed out after 0\.05 s"):
        await call_llm(Agent("tiny", base_url=server.url), "?", timeout=0.05)


async def test_a_model_sees_the_latest_turns_of_its_conversation(server):
    server.on("/api/chat", REPLIES["ollama"])
    turns = [kind(f"{kind.__name__} {n}") for n in range(12) for kind in (HumanMessage, AIMessage)]
    state = {"messages": [*turns, HumanMessage("And now?")]}
    await call_llm(Agent("tiny", base_url=server.url), "The prompt", state=state)
    sent = [each["content"] for each in server.seen["/api/chat"][0].body["messages"]]
    assert sent == [*(each.content for each in turns[4:]), "The prompt"]


async def test_a_langchain_model_streams_and_its_errors_are_ours(attempt):
    agent = Agent(GenericFakeChatModel(messages=iter(["one two"])))
    assert await call_llm(agent, "?") == {"output_text": "one two"}
    assert attempt.chunks == ["one", " ", "two"]
    assert "the model GenericFakeChatModel gave no answer" in await problem_of(agent)


async def test_a_langchain_models_own_key_is_hidden(server):
    server.on(PATHS["openai"], Response({"error": {"message": f"bad {KEY}"}}, 401))
    chat = init_chat_model("openai:tiny", base_url=server.url, api_key=KEY)
    assert "bad ***" in await problem_of(Agent(chat))


async def test_a_model_uses_its_tools_and_only_its_words_are_streamed(attempt):
    with fake_agents(default=Fake(calling("add", a=2, b=3), lambda total: f"It is {total}.")):
        assert await call_llm(Agent("m", tools=[add]), "2+3?") == {"output_text": "It is 5."}
    assert attempt.chunks == ["It is 5."]


async def test_tools_work_inside_a_graph():
    async def ask(state):
        return {"output": await call_llm(Agent("m", tools=[add]), "2+3?", state=state)}

    graph = GraphBuilder().node("ask", ask).edge(START, "ask").edge("ask", END).build()
    with fake_agents({"ask": Fake(calling("add", a=2, b=3), lambda total: total)}):
        state = await graph.ainvoke({"messages": [HumanMessage("?")]})
    assert state["output"] == {"output_text": "5"}


async def test_a_model_that_never_stops_calling_tools_is_stopped():
    with fake_agents(default=calling("add", a=1, b=1)) as made:
        assert "25 rounds" in await problem_of(Agent("m", tools=[add]))
    assert len(made) == 25


async def test_with_tools_the_models_errors_are_ours_and_a_tools_are_its_own(server):
    def dial() -> str:
        """Fail."""
        raise ConnectionError("the tool's own")

    agent = Agent("tiny", tools=[dial], base_url=server.url)
    assert "ollama pull tiny" in await problem_of(agent)
    with fake_agents(default=calling("dial")), pytest.raises(ConnectionError):
        await call_llm(agent, "?")


async def test_an_errors_reason_is_found_in_a_list_as_gemini_sends_it(server):
    server.on(CHAT, Response([{"error": {"message": "no such region"}}], 400))
    assert "no such region" in await problem_of(Agent("m", provider="openai", base_url=server.url))


@pytest.mark.parametrize(
    ("name", "place"), [("openai", lambda body: body), ("ollama", lambda body: body["options"])]
)
async def test_options_reach_the_provider(server, name, place):
    server.on(PATHS[name], REPLIES[name])
    for limit in (5, 6):
        options = {"temperature": 0, "max_tokens": limit}
        await call_llm(Agent("m", provider=name, base_url=server.url, options=options), "?")
        sent = place(server.seen[PATHS[name]][-1].body)
        assert (sent["temperature"], sent.get("num_predict") or sent["max_tokens"]) == (
            0,
            limit,
        )


async def test_a_key_or_a_header_among_the_options_is_sent_and_never_shown(server):
    options = {"api_key": SecretStr(KEY), "default_headers": {"api-key": "header-of-the-day"}}
    server.on(CHAT, Response({"error": {"message": f"not {KEY} or header-of-the-day"}}, 403))
    agent = Agent("m", provider="openai", base_url=server.url, options=options)
    assert "not *** or ***" in await problem_of(agent)
    assert server.seen[CHAT][0].headers["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize(
    "fault", [Response(status=408), Response(status=500), Response(status=529)]
)
async def test_a_passing_fault_is_tried_again_as_often_as_an_agents(
    server, provider, attempt, fault
):
    attempt.send_chunk = None
    server.on(PATHS[provider], fault, fault, fault, REPLIES[provider], fault)
    assert await call_llm(Agent("tiny", provider=provider), "?") == {"output_text": "Paris"}
    assert f"HTTP {fault.status}" in await problem_of(Agent("tiny", provider=provider))
    assert (len(server.seen[PATHS[provider]]), attempt.accepted_sends) == (8, 0)


async def test_max_retries_takes_the_place_of_our_own_tries(server):
    server.on(CHAT, Response(status=500))
    await problem_of(Agent("m", provider="openai", base_url=server.url, options={"max_retries": 0}))
    assert len(server.seen[CHAT]) == 1


async def test_retry_after_past_the_deadline_fails_at_once(server, provider):
    server.on(PATHS[provider], Response(status=429, headers={"Retry-After": "3600"}))
    await problem_of(Agent("tiny", provider=provider))
    assert len(server.seen[PATHS[provider]]) == 1


async def test_a_broken_connection_is_tried_again_unless_a_chunk_was_passed_on(server, attempt):
    def breaks_off(request):
        return Stream(*says("Par", finish=None)(request).events, DROP)

    server.on(CHAT, DROP, breaks_off)
    await problem_of(Agent("m", provider="openai", base_url=server.url))
    assert (len(server.seen[CHAT]), attempt.chunks) == (2, ["Par"])


async def test_a_draft_is_thrown_away_for_another_try(server, attempt):
    def breaks_off(request):
        return Stream(*says("Lon", finish=None)(request).events, DROP)

    drafts = [first, second] = [], []
    attempt.send_chunk, attempt.new_draft = None, iter([first.append, second.append]).__next__
    server.on(CHAT, breaks_off, says("Par", "is"))
    reply = await call_llm(Agent("m", provider="openai", base_url=server.url), "?")
    assert (reply, drafts) == ({"output_text": "Paris"}, (["Lon"], ["Par", "is"]))


async def test_a_model_can_be_kept_from_streaming(server, attempt):
    server.on(CHAT, says("Par", "is"))
    agent = Agent("m", provider="openai", base_url=server.url, options={"disable_streaming": True})
    assert await call_llm(agent, "?") == {"output_text": "Paris"}
    assert not server.seen[CHAT][0].body.get("stream")


async def test_the_timeout_covers_the_tools_too():
    async def dawdle() -> str:
        """Never end."""
        await asyncio.Event().wait()

    with fake_agents(default=calling("dawdle")):
        assert "timed out after 0.05 s" in await problem_of(
            Agent("m", tools=[dawdle]), timeout=0.05
        )


SIGNATURE = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
DETAILS = [{"type": "reasoning.text", "index": 0, "text": "Add.", "signature": "c2ln"}]


@pytest.mark.parametrize("streams", [True, False])
async def test_reasoning_goes_back_with_a_tools_result(server, attempt, streams):
    attempt.send_chunk = attempt.send_chunk if streams else None
    reasoning = {"reasoning_content": "Add.", "reasoning_details": DETAILS}
    asks = calls("add", '{"a": 2, "b": 3}', beside=SIGNATURE, **reasoning)
    server.on(CHAT, asks, says("<think>", "Done.</think>", "Five", "."))
    agent = Agent("m", provider="openai", base_url=server.url, tools=[add])
    assert await call_llm(agent, "2+3?") == {"output_text": "Five."}
    assert attempt.chunks == (["Five", "."] if streams else [])
    _, asked, result = server.seen[CHAT][1].body["messages"]
    assert asked.items() >= reasoning.items()
    assert asked["tool_calls"][0].items() >= SIGNATURE.items()
    assert result["content"] == "5"


async def test_reasoning_that_is_streamed_in_pieces_goes_back_whole(server, attempt):
    def in_pieces(request):
        pieces = [{**DETAILS[0], "text": "Ad", "signature": None}, {**DETAILS[0], "text": "d."}]
        streams = [
            says(finish=None, reasoning_content=p["text"], reasoning_details=[p]) for p in pieces
        ]
        streams.append(calls("add", '{"a": 2, "b": 3}'))
        return Stream(*(event for each in streams for event in each(request).events))

    server.on(CHAT, in_pieces, says("Five."))
    await call_llm(Agent("m", provider="openai", base_url=server.url, tools=[add]), "2+3?")
    asked = server.seen[CHAT][1].body["messages"][1]
    assert (asked["reasoning_content"], asked["reasoning_details"]) == ("Add.", DETAILS)


async def test_blocking_tools_hold_up_neither_each_other_nor_other_calls(server):
    everyone = threading.Barrier(41)  # More than any loop's own pool has threads.

    def wait() -> str:
        """Wait."""
        return str(everyone.wait(60))

    class Wait(BaseTool):
        name: str = "wait"
        description: str = "Wait."

        def _run(self):
            return wait()

    server.on(
        CHAT,
        lambda request: (
            says("ok")
            if request.body["messages"][1:] or "tools" not in request.body
            else calls("wait")
        )(request),
    )
    options = {"provider": "openai", "base_url": server.url}
    waiting = asyncio.gather(
        *(call_llm(Agent("m", tools=[tool], **options), "?") for tool in [wait, Wait()] * 20)
    )
    while everyone.n_waiting < 40 and not waiting.done():  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    assert await call_llm(Agent("m", **options), "?") == {"output_text": "ok"}
    everyone.wait()
    assert await waiting == [{"output_text": "ok"}] * 40


@pytest.mark.services
@pytest.mark.parametrize(("name", "path"), [("ollama", ""), ("openai", "/v1")])
async def test_a_real_model_answers_streams_and_can_be_missing(service, attempt, name, path):
    with relay_to(service("ollama")) as relay:
        place = {"provider": name, "base_url": relay.url + path}
        agent = Agent("smollm2", options={"temperature": 0, "max_tokens": 24}, **place)
        streamed = await call_llm(agent, "What is the capital of France?", state={})
        assert streamed == {"output_text": relay.said[0]}
        assert len(attempt.chunks) > 1
        assert "".join(attempt.chunks) == streamed["output_text"]

        attempt.send_chunk = None
        whole = await call_llm(agent, "What is the capital of France?")
        assert whole == {"output_text": relay.said[1]}
        assert "Paris" in whole["output_text"]
        assert "was not found" in await problem_of(Agent("absent", **place))


@pytest.mark.services
@pytest.mark.parametrize(("name", "path"), [("ollama", ""), ("openai", "/v1")])
async def test_a_real_model_is_cut_off_at_its_servers_limit(service, name, path):
    request = {"model": "terse", "from": "smollm2", "parameters": {"num_predict": 2}}
    async with httpx.AsyncClient(timeout=60) as http:
        (await http.post(f"{service('ollama')}/api/create", json=request)).raise_for_status()
    agent = Agent(
        "terse", provider=name, base_url=service("ollama") + path, options={"temperature": 0}
    )
    with pytest.raises(AgentError) as raised:
        await call_llm(agent, "Write a long story.")
    assert raised.value.code == "CUT_OFF"


def test_an_openai_model_keeps_its_connection_in_each_event_loop():
    async def twice():
        for _ in range(2):
            await call_llm(agent, "?")

    with scripted_in_thread() as model:
        model.on(CHAT, says("ok"))
        agent = Agent("tiny", provider="openai", base_url=model.url)
        for _ in range(2):
            asyncio.run(twice())
    assert (len(model.seen[CHAT]), model.connections) == (4, 2)


async def test_an_openai_call_is_the_same_with_a_callback_handler_which_sees_it(server):
    class Replies(BaseCallbackHandler):
        def on_llm_end(self, response, **details):
            seen.append(response.generations[0][0].text)

    async def ask(text):
        with Meter() as meter:
            return await call_llm(agent, text), meter.total

    server.on(CHAT, says("ok", tokens=(1000, 100)))
    seen, agent = [], Agent("tiny", provider="openai", base_url=server.url, price=(2, 10))
    watched = await RunnableLambda(ask).ainvoke("?", {"callbacks": [Replies()]})
    assert watched == await ask("?") == ({"output_text": "ok"}, Usage(1, 1000, 100, 0.003))
    assert seen == ["ok"]
    assert server.seen[CHAT][0].body == server.seen[CHAT][1].body


async def test_an_openai_reply_is_read_whatever_its_content_type(server):
    choice = {"message": {"role": "assistant", "content": "ok"}, "finish_reason": "stop"}
    plain = {"Content-Type": "text/plain"}
    server.on(CHAT, Response({"choices": [choice]}, headers=plain), Response(b"Log in", 200, plain))
    agent = Agent("tiny", provider="openai", base_url=server.url)
    assert await call_llm(agent, "?") == {"output_text": "ok"}
    with pytest.raises(AgentError) as raised:
        await call_llm(agent, "?")
    assert "Log in" in raised.value.hint
