"""One message to one agent: send it once, follow its task to the end, cancel it if we leave."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from a2a.types import (
    AgentCard,
    CancelTaskRequest,
    GetTaskRequest,
    Message,
    SendMessageRequest,
    StreamResponse,
    TaskStatus,
)
from a2a.utils.constants import INTERRUPTED_TASK_STATES

from fanflow.agents.cards import transport_for
from fanflow.agents.failures import HttpFailure
from fanflow.agents.peer import Peer
from fanflow.agents.reply import Reply
from fanflow.errors import AgentError

# All in seconds.
STREAM_END_WAIT = 0.1  # A stream that is read to its end leaves a connection that can be reused.
FIRST_POLL, SLOWEST_POLL = 0.05, 1.0
OUTAGE_WAIT = 15.0  # Long enough for an agent to restart.
TASK_ID_WAIT = 0.5
CANCEL_WAIT = 1.0

log = logging.getLogger("fanflow")


class Exchange:
    def __init__(self, message: Message, send_chunk: Callable[[str], None] | None) -> None:
        self.may_be_accepted = False
        self._message = message
        self._reply = Reply(send_chunk)
        self._heard = asyncio.Event()

    @property
    def is_over(self) -> bool:
        return self._reply.is_over

    async def run(self, peer: Peer, card: AgentCard) -> dict[str, Any]:
        """After an HttpFailure that is `worth_resending`, and only then, it may be run again."""
        self._peer, self._streams = peer, card.capabilities.streaming
        self._tenant = card.supported_interfaces[0].tenant
        self._heard.clear()
        async with peer.client() as http:
            self._agent = transport_for(card, http)
            # In a task of its own, which can still hear the task's id once we are cancelled.
            talking = asyncio.create_task(self._talk())
            try:
                await asyncio.wait([talking])
                talking.result()
            except BaseException:
                await _to_the_end(self._leave(talking))
                raise
        return self._reply.result(peer)

    async def _talk(self) -> None:
        try:
            await self._send()
        except HttpFailure as failure:
            self.may_be_accepted = failure.may_be_accepted
            if not (self._reply.task_id or self.is_over):
                raise
        except AgentError:
            if not self.is_over:
                raise
        finally:
            self._heard.set()
        if not self.is_over:
            await self._follow()

    async def _send(self) -> None:
        self.may_be_accepted = True
        request = SendMessageRequest(tenant=self._tenant, message=self._message)
        with self._peer.translating():
            await (self._stream(request) if self._streams else self._post(request))

    async def _post(self, request: SendMessageRequest) -> None:
        # Not waiting gets us the task's id at once. When we answer a question we have the id, and
        # an early reply could be the old question again.
        request.configuration.return_immediately = not self._message.task_id
        response = await self._agent.send_message(request)
        if response.HasField("task"):
            self._reply.add(StreamResponse(task=response.task))
        elif response.HasField("message"):
            self._reply.add(StreamResponse(message=response.message))

    async def _stream(self, request: SendMessageRequest) -> None:
        event = StreamResponse()
        # No `break`: the SDK's generators only close in order when they end or are cancelled.
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as stream_end:
                async for event in self._agent.send_message_streaming(request):
                    if not self.is_over:
                        self._hear(event)
                        if self.is_over:
                            stream_end.reschedule(_now() + STREAM_END_WAIT)
        if event.HasField("message") and not self.is_over:
            self._reply.complete()  # A 0.3 agent may end on a message, and leave its task open.

    def _hear(self, event: StreamResponse) -> None:
        self._reply.add(event)
        is_first_of_resumed = self._message.task_id and not self._heard.is_set()
        if is_first_of_resumed and event.task.status.state in INTERRUPTED_TASK_STATES:
            self._reply.status = TaskStatus()  # The task as it stood before our answer.
        self._heard.set()

    async def _follow(self) -> None:
        """Poll. Subscribing again would, in 0.3, silently miss the chunks sent in between."""
        if not self._reply.task_id:
            raise AgentError(f"{self._peer.name} ended its reply without an answer")
        request = GetTaskRequest(tenant=self._tenant, id=self._reply.task_id)
        pause, last_contact = FIRST_POLL, _now()
        while not self.is_over:
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, SLOWEST_POLL)
            try:
                with self._peer.translating():
                    self._reply.add(StreamResponse(task=await self._agent.get_task(request)))
                last_contact = _now()
            except HttpFailure as failure:
                if failure.is_final_refusal or _now() > last_contact + OUTAGE_WAIT:
                    # Not an HttpFailure, which would have the message sent again.
                    raise AgentError(f"lost the task: {failure}", hint=failure.hint) from failure
                await asyncio.sleep(failure.retry_after)

    async def _leave(self, talking: asyncio.Task[None]) -> None:
        if self.may_be_accepted:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._heard.wait(), TASK_ID_WAIT)
        talking.cancel()
        await asyncio.gather(talking, return_exceptions=True)
        # An answer that was only refused leaves its task waiting for another.
        unheard = self._message.task_id if talking.cancelled() and self.may_be_accepted else ""
        if (task_id := self._reply.task_id or unheard) and not self.is_over:
            await self._cancel(task_id)

    async def _cancel(self, task_id: str) -> None:
        try:
            async with asyncio.timeout(CANCEL_WAIT):
                with self._peer.translating():
                    await self._agent.cancel_task(
                        CancelTaskRequest(tenant=self._tenant, id=task_id)
                    )
        except (AgentError, TimeoutError):
            log.info("%s did not confirm that it cancelled task %r", self._peer.name, task_id)


async def _to_the_end(work: Awaitable[None]) -> None:
    """Finish a short piece of work, however often we are cancelled in the meantime."""
    task, cancelled = asyncio.ensure_future(work), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled


def _now() -> float:
    return asyncio.get_running_loop().time()
