"""One message to one agent: send it once, follow its task to the end, cancel it if we leave."""

import asyncio
from contextlib import suppress
from typing import Any

from a2a.types import CancelTaskRequest, GetTaskRequest, Message, SendMessageRequest, StreamResponse
from a2a.utils.constants import INTERRUPTED_TASK_STATES

from fanflow.calls.a2a.cards import Interface, transport_for
from fanflow.calls.a2a.reply_builder import ReplyBuilder, usage_between
from fanflow.calls.a2a.shielded import ShieldedTask
from fanflow.calls.http import Server
from fanflow.calls.request import OnChunk
from fanflow.calls.retry import HttpFailure, resending
from fanflow.errors import AgentError
from fanflow.log import log
from fanflow.usage import Usage

# All in seconds.
STREAM_END_WAIT = 0.1  # A stream that is read to its end leaves a connection that can be reused.
LAST_WORD_WAIT = 1.0  # For the end of a stream that may have more to say.
FIRST_POLL, SLOWEST_POLL = 0.05, 1.0
OUTAGE_WAIT = 15.0  # Long enough for an agent to restart.
TASK_ID_WAIT = 0.5
CANCEL_WAIT = 1.0


class Delivery:
    """A message with no parts is not sent, and only names the task to follow."""

    def __init__(
        self, server: Server, interface: Interface, message: Message, send_chunk: OnChunk | None
    ) -> None:
        self.may_be_accepted = False
        self.heard = ReplyBuilder(send_chunk)
        self._server, self._interface, self._message = server, interface, message
        self._has_heard = False
        self._is_left = False
        self._patience: asyncio.Timeout | None = None

    @property
    def usage(self) -> Usage:
        """A flow reports its task's total, of which an earlier message has paid for some."""
        heard = self.heard
        before = heard.first_metadata if self._message.task_id and self._message.parts else None
        return usage_between(before, heard.metadata, is_whole=heard.is_over)

    async def run(self) -> dict[str, Any]:
        # In a task of its own, which goes on to cancel the agent's once we are cancelled.
        talking = ShieldedTask(self._talk_then_cancel())
        try:
            await asyncio.wait([talking])
        except asyncio.CancelledError:
            self._is_left, self.heard.send_chunk = True, None
            if talking.done() and not talking.cancelled():
                talking.exception()  # Or asyncio would log it.
            self._stop_in(TASK_ID_WAIT if self.may_be_accepted and not self._has_heard else 0)
            raise
        talking.result()
        return self.heard.result(self._server)

    def _stop_in(self, seconds: float) -> None:
        if self._patience and not self._patience.expired():
            self._patience.reschedule(_now() + seconds)

    async def _talk_then_cancel(self) -> None:
        if self._is_left:
            return
        try:
            async with self._server.client() as http, asyncio.timeout(None) as self._patience:
                self._agent = transport_for(self._interface, http)
                try:
                    await self._talk()
                finally:
                    self._patience = None
        except Exception:
            if not self._is_left:  # Or nobody would hear of it but asyncio's log.
                raise
        finally:
            # An answer that was only refused leaves its task waiting for another.
            unheard = self._message.task_id if self._is_left and self.may_be_accepted else ""
            if (task_id := self.heard.task_id or unheard) and not self.heard.is_over:
                await self._cancel(task_id)

    async def _talk(self) -> None:
        try:
            await self._send()
        except HttpFailure as failure:
            self.may_be_accepted = failure.may_be_accepted
            if self._is_one_message():
                self.heard.complete()
            if not (self.heard.task_id or self.heard.is_over):
                raise
        except AgentError:
            if not self.heard.is_over:
                raise
        if not (self.heard.is_over or self._is_left):
            await self._follow()

    def _is_one_message(self) -> bool:
        """The protocol makes that a whole reply, whatever then becomes of the connection."""
        messages = self.heard.messages
        return len(messages) == 1 and not (self.heard.task_id or self.heard.is_mid_text)

    async def _send(self) -> None:
        self.may_be_accepted = True
        if not self._message.parts:
            self.heard.task_id = self._message.task_id
            return
        request = SendMessageRequest(tenant=self._interface.tenant, message=self._message)
        with self._server.translating():
            await (self._stream if self._interface.streams else self._post)(request)

    async def _post(self, request: SendMessageRequest) -> None:
        # Not waiting gets us the task's id at once. When we answer a question we have the id, and
        # an early reply could be the old question again.
        request.configuration.return_immediately = not self._message.task_id
        response = await self._agent.send_message(request)
        self._has_heard = True
        if response.HasField("task"):
            self.heard.add(StreamResponse(task=response.task))
        elif response.HasField("message"):
            self.heard.add(StreamResponse(message=response.message))
            self.heard.complete()

    async def _stream(self, request: SendMessageRequest) -> None:
        heard, event = self.heard, StreamResponse()
        # No `break`: the SDK's generators only close in order when they end or are cancelled.
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as stream_end:
                async for event in self._agent.send_message_streaming(request):
                    if self._hear(event) and not stream_end.expired():
                        stream_end.reschedule(self._end_of_waiting())
        # An agent may end on a message, and leave its task open. After chunks, that is a break.
        is_whole = not heard.task_id or (len(heard.messages) == 1 and not heard.is_mid_text)
        if event.HasField("message") and is_whole and not heard.is_over:
            heard.complete()

    def _hear(self, event: StreamResponse) -> bool:
        """Whether it counts. After a task's end only the whole task does, as Agno sends it."""
        heard = self.heard
        if heard.is_over and event.task.status.state != heard.status.state:
            return False
        heard.add(event)
        is_first_of_resumed = self._message.task_id and not self._has_heard
        if is_first_of_resumed and event.task.status.state in INTERRUPTED_TASK_STATES:
            heard.reopen()
        self._has_heard = True
        if self._is_left:
            self._stop_in(0)
        return True

    def _end_of_waiting(self) -> float | None:
        """When to stop reading a stream that seems to be over, and that stays open."""
        if self.heard.has_last_word:
            return _now() + STREAM_END_WAIT
        return _now() + LAST_WORD_WAIT if self.heard.is_over or self._is_one_message() else None

    async def _follow(self) -> None:
        """Poll. Subscribing again would, in 0.3, silently miss the chunks sent in between."""
        if not self.heard.task_id:
            raise AgentError(f"{self._server.name} ended its reply without an answer")
        request = GetTaskRequest(tenant=self._interface.tenant, id=self.heard.task_id)
        pause, last_contact = FIRST_POLL, _now()
        while not self.heard.is_over:
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, SLOWEST_POLL)
            try:
                with self._server.translating():
                    self.heard.add(StreamResponse(task=await self._agent.get_task(request)))
                last_contact = _now()
            except HttpFailure as failure:
                if failure.is_final_refusal or _now() > last_contact + OUTAGE_WAIT:
                    # Not an HttpFailure, which would have the message sent again.
                    raise AgentError(f"lost the task: {failure}", hint=failure.hint) from failure
                await asyncio.sleep(failure.retry_after)

    async def _cancel(self, task_id: str) -> None:
        async def ask() -> None:
            with self._server.translating():
                async with self._server.client() as http:
                    request = CancelTaskRequest(tenant=self._interface.tenant, id=task_id)
                    await transport_for(self._interface, http).cancel_task(request)

        try:
            async with asyncio.timeout(CANCEL_WAIT) as limit:
                await resending(ask, limit.when())
        except (AgentError, TimeoutError):
            log.info("%s did not confirm that it cancelled task %r", self._server.name, task_id)


def _now() -> float:
    return asyncio.get_running_loop().time()
