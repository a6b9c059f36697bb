import pytest

from fanflow.agents import exchange, failures, reference, registry
from fanflow.agents.cache import Cache
from fanflow.graph.attempt import Attempt, current_attempt
from tests.agents.wire import CARD, card
from tests.support.scripted import ScriptedServer


@pytest.fixture(autouse=True)
def fresh_and_unhurried(monkeypatch, tmp_path):
    """Pauses are short, and the waits that a loaded machine could outlast are long."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reference, "_located", Cache())
    monkeypatch.setattr(registry, "_listings", Cache())
    monkeypatch.setattr(failures, "PAUSES", (0.001,) * len(failures.PAUSES))
    monkeypatch.setattr(exchange, "FIRST_POLL", 0.001)
    monkeypatch.setattr(exchange, "CANCEL_WAIT", 30)


@pytest.fixture
async def server():
    async with ScriptedServer() as server:
        yield server


@pytest.fixture
async def agent():
    """A server with the card of a streaming agent."""
    async with ScriptedServer() as agent:
        agent.on(CARD, card(agent.url))
        yield agent


@pytest.fixture
def attempt():
    """Calls are made as if from the exit node of a stream. `chunks` is what it passed on."""
    chunks = []
    attempt = Attempt("exit", send_chunk=chunks.append)
    attempt.chunks = chunks
    token = current_attempt.set(attempt)
    yield attempt
    current_attempt.reset(token)
