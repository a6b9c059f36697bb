"""The servers that are measured or called, each run in a process of its own."""

import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import ASGIApp

import fanflow

PER_SECOND = 20


@contextmanager
def running(kind: str) -> Iterator[tuple[str, int]]:
    """Start the `bare` agent, the `flow` or the `limited` model. Gives its URL and process id."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, str(Path(__file__).resolve()), kind, str(port)]
    with (
        TemporaryDirectory() as folder,
        Path(folder, "log").open("w") as log,  # Three lines a request would bury the table.
        subprocess.Popen(command, cwd=folder, stderr=log) as server,
    ):
        try:
            _wait_for(f"{url}/.well-known/agent-card.json")
            yield url, server.pid
        finally:
            server.kill()


def _wait_for(url: str) -> None:
    for _ in range(300):
        try:
            httpx.get(url).raise_for_status()
            return
        except httpx.TransportError:
            time.sleep(0.1)
    raise TimeoutError(f"{url} did not answer")


def _bare_agent(url: str) -> Starlette:
    from a2a.helpers import new_task_from_user_message
    from a2a.server.agent_execution import AgentExecutor, RequestContext
    from a2a.server.events import EventQueue
    from a2a.server.request_handlers import DefaultRequestHandler
    from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
    from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
    from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, Part

    class Shouts(AgentExecutor):
        async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
            task = TaskUpdater(event_queue, context.task_id, context.context_id)
            await task.add_artifact([Part(text=context.get_user_input().upper())])
            await task.complete()

        async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
            await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()

    card = AgentCard(
        name="bare",
        description="Shouts.",
        version="1",
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="shout", name="Shout", description="Shouts.", tags=["text"])],
        capabilities=AgentCapabilities(streaming=True),
        supported_interfaces=[
            AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
        ],
    )
    handler = DefaultRequestHandler(Shouts(), InMemoryTaskStore(), card)
    return Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])


def _flow() -> ASGIApp:
    def shouts(source: str) -> object:
        async def node(state: fanflow.FlowState) -> fanflow.Update:
            return fanflow.tagged(source, fanflow.extract_query(state).upper())

        return node

    async def merge(state: fanflow.FlowState) -> fanflow.Update:
        return fanflow.merge_results(fanflow.branch_results(state))

    builder = fanflow.GraphBuilder().node("merge", merge, node_kind="merge")
    for name in "ab":
        builder.node(name, shouts(name)).edge(fanflow.START, name).edge(name, "merge")
    builder.edge("merge", fanflow.END)
    return fanflow.create_app(lambda settings: builder.build(), fanflow.Card("flow", "Shouts."))


def _limited_model() -> Starlette:
    taken, refused = deque([0.0] * PER_SECOND, PER_SECOND), []

    async def chat(request: Request) -> JSONResponse:
        if (now := time.monotonic()) < taken[0] + 1:
            refused.append(now)
            return JSONResponse({"error": {"message": "slow down"}}, 429, {"Retry-After": "1"})
        taken.append(now)
        said = {"role": "assistant", "content": "ok"}
        return JSONResponse({"choices": [{"index": 0, "message": said, "finish_reason": "stop"}]})

    count = Route("/{any:path}", lambda request: JSONResponse(len(refused)))
    return Starlette(routes=[Route("/chat/completions", chat, methods=["POST"]), count])


if __name__ == "__main__":
    kind, port = sys.argv[1], int(sys.argv[2])
    apps = {"flow": _flow, "limited": _limited_model}
    app = _bare_agent(f"http://127.0.0.1:{port}") if kind == "bare" else apps[kind]()
    uvicorn.run(app, port=port, log_level="warning", timeout_keep_alive=60)
