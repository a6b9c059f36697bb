"""The servers that are measured or called, each run in a process of its own."""

import os
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import ASGIApp

import fanflow

PER_SECOND = 20
REPLY = "The app crashes, so it is a fault.\nAnswer: bug"


def running(kind: str, **env: str) -> AbstractContextManager[tuple[str, int]]:
    """Start one of SERVERS, and give its URL and process id."""
    script = [sys.executable, str(Path(__file__).resolve()), kind]
    return started(lambda port, _: [*script, str(port)], "/.well-known/agent-card.json", **env)


@contextmanager
def started(
    command: Callable[[int, Path], list[str]], ready_path: str, **env: str
) -> Iterator[tuple[str, int]]:
    """Start a server, and give its URL and process id. `command` gets its port and its folder."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with (
        TemporaryDirectory() as folder,
        Path(folder, "log").open("w") as log,  # Three lines a request would bury the table.
        subprocess.Popen(
            command(port, Path(folder)), cwd=folder, env=os.environ | env, stdout=log, stderr=log
        ) as server,
    ):
        try:
            _wait_for(url + ready_path, server)
            yield url, server.pid
        finally:
            server.kill()


def model_at(url: str) -> fanflow.Agent:
    """Return the Agent for the server `model`."""
    instructions = 'Sort this ticket. End with a line "Answer: …".'
    return fanflow.Agent(
        "tiny", provider="openai", base_url=url, instructions=instructions, price=(1, 4)
    )


def _wait_for(url: str, server: subprocess.Popen[bytes]) -> None:
    for _ in range(900):
        try:
            httpx.get(url, verify=False).raise_for_status()  # Loading certificates is slow.
            return
        except httpx.TransportError:
            if server.poll() is not None:
                break
            time.sleep(0.1)
    raise TimeoutError(f"{url} did not answer")


def _sdk_agent(url: str, answer: Callable[[str, str], Awaitable[str]], **options: Any) -> Starlette:
    """Return an SDK agent with tasks in memory. `answer` gets the question and its context id."""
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
            text = await answer(context.get_user_input(), context.context_id)
            await task.add_artifact([Part(text=text)])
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
    routes = [*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")]
    return Starlette(routes=routes, **options)


def _bare_agent(url: str) -> Starlette:
    async def shout(question: str, context_id: str) -> str:
        return question.upper()

    return _sdk_agent(url, shout)


def _by_hand(url: str) -> Starlette:
    """Return the flow below, as one would write it with LangGraph and the SDK."""
    from langchain_core.messages import AIMessage, HumanMessage
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import END, START, MessagesState, StateGraph

    class State(MessagesState):
        output: str

    def shouts(source: str) -> Any:
        async def node(state: State) -> dict[str, Any]:
            return {"messages": [AIMessage(state["messages"][-1].text.upper(), name=source)]}

        return node

    async def merge(state: State) -> dict[str, Any]:
        sections = (f"[{each.name}]\n{each.text}" for each in state["messages"][-2:])
        return {"output": "\n\n---\n\n".join(sections)}

    builder = StateGraph(State).add_node("merge", merge)
    for name in "ab":
        builder.add_node(name, shouts(name)).add_edge(START, name)
    graph = builder.add_edge(["a", "b"], "merge").add_edge("merge", END).compile()

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with AsyncSqliteSaver.from_conn_string("checkpoints.db") as graph.checkpointer:
            yield

    async def answer(question: str, context_id: str) -> str:
        config = {"configurable": {"thread_id": context_id}}
        return (await graph.ainvoke({"messages": [HumanMessage(question)]}, config))["output"]

    return _sdk_agent(url, answer, lifespan=lifespan)


def shouting_graph(settings: fanflow.Settings) -> fanflow.FlowGraph:
    """Return a flow of two branches that answer at once."""

    def shouts(source: str) -> object:
        async def node(state: fanflow.FlowState) -> fanflow.Update:
            return fanflow.tagged(source, fanflow.extract_query(state).upper())

        return node

    async def merge(state: fanflow.FlowState) -> fanflow.Update:
        return fanflow.merge_results(fanflow.branch_results(state))

    builder = fanflow.GraphBuilder().node("merge", merge, node_kind="merge")
    for name in "ab":
        builder.node(name, shouts(name)).edge(fanflow.START, name).edge(name, "merge")
    return builder.edge("merge", fanflow.END).build()


def _flow(url: str) -> ASGIApp:
    return fanflow.create_app(shouting_graph, fanflow.Card("flow", "Shouts."))


def _limited_model(url: str) -> Starlette:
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


def _instant_model(url: str) -> Starlette:
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": REPLY},
        "finish_reason": "stop",
    }
    usage = {"prompt_tokens": 40, "completion_tokens": 12, "total_tokens": 52}
    ids = {"id": "reply", "object": "chat.completion", "created": 1, "model": "tiny"}

    async def chat(request: Request) -> JSONResponse:
        await request.body()
        return JSONResponse({**ids, "choices": [choice], "usage": usage})

    return Starlette(routes=[Route("/{any:path}", chat, methods=["GET", "POST"])])


def _cascade(url: str) -> ASGIApp:
    """Return the flow that `flow new --merge cascade --choices …` writes for three models."""
    model = model_at(os.environ["MODEL_URL"])
    vote = fanflow.Vote(arbiter="strong", choices=["refund", "bug", "other"])

    def asks(source: str) -> object:
        async def node(state: fanflow.FlowState) -> fanflow.Update:
            text, attached = fanflow.build_agent_context(state), fanflow.attachments(state)
            return fanflow.tagged(
                source, await fanflow.call_llm(model, text, state=state, **attached)
            )

        return node

    def merge(state: fanflow.FlowState) -> fanflow.Update:
        return vote.merge(fanflow.branch_results(state))

    join = fanflow.Join(require=1, until=vote.decided)
    builder = fanflow.GraphBuilder().node("merge", merge, node_kind="merge", join=join)
    for name in ("nano", "mini", "strong"):
        builder.node(name, asks(name), standby=name == "strong")
        builder.edge(fanflow.START, name).edge(name, "merge")
    builder.node("business_logic", lambda state: {"output": state["output"]})
    builder.edge("merge", "business_logic").edge("business_logic", fanflow.END)
    return fanflow.create_app(lambda settings: builder.build(), fanflow.Card("cascade", "Sorts."))


SERVERS = {
    "model": _instant_model,
    "cascade": _cascade,
    "bare": _bare_agent,
    "by hand": _by_hand,
    "flow": _flow,
    "limited": _limited_model,
}

if __name__ == "__main__":
    kind, port = sys.argv[1], int(sys.argv[2])
    app = SERVERS[kind](f"http://127.0.0.1:{port}")
    if kind in (
        "flow",
        "cascade",
    ):  # A project's main.py does the same, which tunes the garbage collector.
        os.environ["FLOW_PORT"] = str(port)
        fanflow.serve(app)
    else:
        uvicorn.run(app, port=port, log_level="warning", timeout_keep_alive=60)
