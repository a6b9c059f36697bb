import pytest

from fanflow.attempt import Attempt, current_attempt
from fanflow.calls import retry
from fanflow.calls.a2a import contexts, delivery, registry
from fanflow.calls.a2a.cache import Cache
from tests.support.mcp_server import result
from tests.support.scripted import Response, ScriptedServer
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


@pytest.fixture
async def older():
    """An MCP server that speaks the protocol of 2025, and lists its tools on two pages."""

    def tools(name, **more):
        return result(tools=[{"name": name, "inputSchema": {"type": "object"}}], **more)

    def page(request):
        is_second = request.body.get("params", {}).get("cursor") == "2"
        return (tools("send") if is_second else tools("other", nextCursor="2"))(request)

    about = {"name": "older", "version": "1"}
    async with ScriptedServer() as server:
        server.on("server/discover", Response(status=400))
        server.on(
            "initialize", result(protocolVersion="2025-06-18", capabilities={}, serverInfo=about)
        )
        server.on("notifications/initialized", Response(status=202))
        server.on("tools/list", page)
        yield server
