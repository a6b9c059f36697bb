"""The agent of agents.py on a2a-sdk 0.3, for `agent_process(python=…, module=…)`.

`streaming` or `polled` is its name. The text `cancelled?` asks how many tasks it has cancelled.
"""

import asyncio
import socket
import sys

import uvicorn
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import (
    AgentCapabilities,
    AgentCard,
    DataPart,
    FilePart,
    FileWithBytes,
    Part,
    TextPart,
)
from a2a.utils import new_task


def text(words):
    return [Part(TextPart(text=words))]


class OlderAgent(AgentExecutor):
    cancelled = 0

    async def execute(self, context, event_queue):
        if not context.current_task:
            await event_queue.enqueue_event(new_task(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        asked = context.get_user_input()
        if asked == "fail":
            return await task.failed(task.new_agent_message(text("out of paper")))
        if asked == "ask":
            question = task.new_agent_message(text("Which year?"))
            return await task.requires_input(question, final=True)
        if asked == "hang":
            await asyncio.Event().wait()
        if asked == "cancelled?":
            return await task.complete(task.new_agent_message(text(str(self.cancelled))))
        file = FileWithBytes(bytes="aGk=", name="hi.txt", mime_type="text/plain")
        rest = [*text(asked), Part(DataPart(data={"pages": 3})), Part(FilePart(file=file))]
        await task.add_artifact(text("older: "), artifact_id="answer")
        await task.add_artifact(rest, artifact_id="answer", append=True)
        return await task.complete()

    async def cancel(self, context, event_queue):
        self.cancelled += 1
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


if __name__ == "__main__":
    listener = socket.socket(fileno=int(sys.argv[2]))
    card = AgentCard(
        name=sys.argv[1],
        description="An older agent for tests.",
        version="1",
        url=f"http://0.0.0.0:{listener.getsockname()[1]}/",  # As so many real cards have it.
        capabilities=AgentCapabilities(streaming=sys.argv[1] == "streaming"),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[],
    )
    app = A2AStarletteApplication(card, DefaultRequestHandler(OlderAgent(), InMemoryTaskStore()))
    uvicorn.Server(uvicorn.Config(app.build(), log_level="warning")).run([listener])
