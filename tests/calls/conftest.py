import pytest

from fanflow.attempt import Attempt, current_attempt
from fanflow.calls import retry
from fanflow.calls.a2a import contexts, delivery, registry
from fanflow.calls.a2a.cache import Cache
from tests.support.scripted import ScriptedServer
from tests.support.wire import CARD, card


@pytest.fixture(autouse=True)
def fresh_and_unhurried(monkeypatch, tmp_path):
    """Pauses are short, and the waits that a loaded machine could outlast are long."""
    monkeypatch.chdir(tmp_path)
    contexts._memory_notes.clear()
    monkeypatch.setattr(delivery, "FINAL_CONTENT_WAIT", 30)
    monkeypatch.setattr(registry, "_entry_cache", Cache())
    monkeypatch.setattr(retry, "BACKOFF_SECONDS", (0.001,) * len(retry.BACKOFF_SECONDS))
    monkeypatch.setattr(delivery, "MIN_POLL_INTERVAL", 0.001)
    monkeypatch.setattr(delivery, "CANCEL_WAIT", 30)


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
