"""A served flow whose model is a scripted server."""

import asyncio
import threading
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import openai
import pytest
from langgraph.types import interrupt

from fanflow import Agent, FlowError, attachments, call_llm, extract_query
from tests.support.graphs import wired
from tests.support.models import CHAT, says
from tests.support.scripted import scripted_in_thread
from tests.support.servers import served

KEY = "key-of-the-flow"


@pytest.fixture(autouse=True)
def as_new(model, flow):
    """A module's tests share the servers."""
    model.on(CHAT, says("It is a ", "refund.", tokens=(1000, 100)))
    model.asked.clear()
    flow.go_on.clear()
    yield
    flow.go_on.set()


@pytest.fixture(scope="module")
def model():
    with scripted_in_thread() as server:
        server.asked = server.seen[CHAT]
        server.agent = Agent(
            "tiny", provider="openai", base_url=server.url, price=(2, 10), instructions="Sort it."
        )
        yield server


@contextmanager
def client_of(builder, **settings):
    """Serves a graph, and gives an openai client of it, with the A2A caller as its `caller`."""
    with (
        served(lambda _: builder.build(), **settings) as caller,
        openai.OpenAI(base_url=f"{caller.url}/v1", api_key=KEY, timeout=60) as client,
    ):
        client.caller = caller
        yield client


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda builder, **settings: stack.enter_context(client_of(builder, **settings))


@pytest.fixture(scope="module")
def flow(model):
    """One model, and then whatever the question says: such as `wait` or `fail`."""
    go_on = threading.Event()

    async def ask(state):
        reply = await call_llm(model.agent, extract_query(state), state=state, **attachments(state))
        match extract_query(state):
            case "wait":
                while not go_on.is_set():  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
            case "pause":
                return {"output": {"output_text": interrupt("Sure?")}}
            case "fail":
                raise FlowError("no good", code="MINE", hint="a private hint")
            case "crash":
                raise ValueError("a secret")
            case "nothing":
                return {"output": {"output_text": " "}}
            case "shout":
                return {"output": {"output_text": reply["output_text"].upper()}}
        return {"output": reply}

    return SimpleNamespace(builder=wired("START ask END", ask=ask), go_on=go_on, key=KEY)


@pytest.fixture(scope="module")
def client(flow):
    with client_of(flow.builder) as client:
        yield client
