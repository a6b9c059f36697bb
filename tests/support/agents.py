"""Agents written directly on a2a-sdk, in a thread or in a process, each on a real socket.

By default one answers `NAME: TEXT`, a word a chunk. Three texts are special: `fail` fails the task,
`ask` asks "Which year?", and `hang` works until it is cancelled.
"""

import asyncio
import inspect
import os
import re
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, Part
from starlette.applications import Starlette

ROOT = Path(__file__).parents[2]


class SdkAgent(AgentExecutor):
    """`received` holds each A2A message. `working` and `cancelled` are set by `hang`."""

    def __init__(self, name, url, answer=None):
        self.name, self.url = name, url
        self.answer = answer or (lambda text: f"{name}: {text}")
        self.received = []
        self.working, self.cancelled = threading.Event(), threading.Event()

    async def execute(self, context, event_queue):
        self.received.append(context.message)
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        await self._work(context, task)

    async def _work(self, context, task):
        match context.get_user_input():
            case "fail":
                await task.failed(task.new_agent_message([Part(text="out of paper")]))
            case "ask":
                await task.requires_input(task.new_agent_message([Part(text="Which year?")]))
            case "hang":
                self.working.set()
                await asyncio.Event().wait()
            case text:
                await self._reply(task, text)

    async def cancel(self, context, event_queue):
        self.cancelled.set()
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()

    async def _reply(self, task, text):
        answer = self.answer(text)
        answer = await answer if inspect.isawaitable(answer) else answer
        for index, word in enumerate(re.findall(r"\s*\S+\s*", answer)):
            await task.add_artifact([Part(text=word)], artifact_id="answer", append=index > 0)
        await task.complete()

    def app(self, *, streaming=True, binding="JSONRPC", version="1.0"):
        interface = AgentInterface(url=self.url, protocol_binding=binding, protocol_version=version)
        card = AgentCard(
            name=self.name,
            description="An agent for tests.",
            version="1",
            capabilities=AgentCapabilities(streaming=streaming),
            supported_interfaces=[interface],
            default_input_modes=["text/plain"],
            default_output_modes=["text/plain"],
            skills=[AgentSkill(id="answer", name="Answer", description="Answers.", tags=["test"])],
        )
        handler = DefaultRequestHandler(self, InMemoryTaskStore(), card)
        older = {"enable_v0_3_compat": version == "0.3"}
        if binding == "JSONRPC":
            routes = create_jsonrpc_routes(handler, "/", **older)
        else:
            routes = create_rest_routes(handler, **older)
        return Starlette(routes=[*create_agent_card_routes(card), *routes])


class Booking(SdkAgent):
    """It asks "Class?" and "Seat?" on one task. With `held`, it waits before the second."""

    held = None

    async def _work(self, context, task):
        said = [each.parts[0].text for each in self.received if each.task_id == context.task_id]
        if len(said) == 2 and self.held:
            self.working.set()
            await asyncio.to_thread(self.held.wait, 60)
        if len(said) < 3:
            question = Part(text=["Class?", "Seat?"][len(said) - 1])
            await task.requires_input(task.new_agent_message([question]))
        else:
            await self._reply(task, " / ".join(said))

    @property
    def heard(self):
        return [each.parts[0].text for each in self.received]


@dataclass
class AgentProcess:
    url: str
    process: subprocess.Popen

    def stop(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def sdk_agent(name="agent", answer=None, *, kind=SdkAgent, **card):
    """An SdkAgent in a thread. `answer` is a function of the text, sync or async."""
    with listening() as listener:
        agent = kind(name, url_of(listener), answer)
        with serving(agent.app(**card), listener):
            yield agent


@contextmanager
def agent_process(name="agent", *, python=sys.executable, module="tests.support.agents", **env):
    """An agent in its own process. Calls made while it starts wait in the socket's queue."""
    with listening() as listener:
        command = [python, "-m", module, name, str(listener.fileno())]
        process = subprocess.Popen(
            command, cwd=ROOT, env=os.environ | env, pass_fds=[listener.fileno()]
        )
        agent = AgentProcess(url_of(listener), process)
    try:
        yield agent
    finally:
        agent.stop()


@contextmanager
def nobody_listening():
    """The URL of a port that refuses connections, and that no other test can take meanwhile."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield url_of(reserved)


@contextmanager
def serving(app, listener):
    config = uvicorn.Config(app, log_config=None, lifespan="off", ws="none")
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = server.force_exit = True
        thread.join(30)


def listening():
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each reply takes 40 ms.
    return listener


def url_of(listener):
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


if __name__ == "__main__":
    inherited = socket.socket(fileno=int(sys.argv[2]))
    app = SdkAgent(sys.argv[1], url_of(inherited)).app()
    uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none")).run([inherited])
