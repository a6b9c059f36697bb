"""Sending one message to an agent, and following the agent's task to its end."""

import asyncio
from contextlib import suppress
from typing import Any

from a2a.types import CancelTaskRequest, GetTaskRequest, Message, SendMessageRequest, StreamResponse
from a2a.utils.constants import INTERRUPTED_TASK_STATES

from fanflow.calls.a2a.cards import Interface, transport_for
from fanflow.calls.a2a.reply_builder import ReplyBuilder, usage_between
from fanflow.calls.a2a.shielded_task import ShieldedTask
from fanflow.calls.http import Server
from fanflow.calls.request import OnChunk
from fanflow.calls.retry import HttpFailure, with_retries
from fanflow.errors import AgentError
from fanflow.log import log
from fanflow.usage import Usage

# How many seconds to wait:
STREAM_END_WAIT = 0.1  # For a finished stream to close, so that its connection can be reused.
FINAL_CONTENT_WAIT = 1.0  # For the rest of a stream that seems finished, but may send more.
OUTAGE_WAIT = 15.0  # For an unreachable agent to restart, while polling.
TASK_ID_WAIT = 0.5  # For the task's id after a call is cancelled, so as to cancel the task too.
CANCEL_WAIT = 1.0  # For the agent to confirm a cancellation.

MIN_POLL_INTERVAL = 0.05
MAX_POLL_INTERVAL = 1.0


class Delivery:
    """Sends a message once, and streams or polls its task until that is finished.

    If the call is cancelled or fails first, the agent's task is cancelled too. A message with no
    parts is not sent, and only names the task to poll.
    """

    def __init__(
        self, server: Server, interface: Interface, message: Message, send_chunk: OnChunk | None
    ) -> None:
        self.may_be_accepted = False
        self.received = ReplyBuilder(send_chunk)
        self._server, self._interface, self._message = server, interface, message
        self._has_response = False
        self._is_abandoned = False
        self._stop_timer: asyncio.Timeout | None = None

    @property
    def usage(self) -> Usage:
        """The usage that this message caused: the task's total, less that of earlier messages."""
        received = self.received
        before = received.first_metadata if self._message.task_id and self._message.parts else None
        return usage_between(before, received.metadata, is_final=received.is_finished)

    async def run(self) -> dict[str, Any]:
        """Return the agent's result, or raise its failure or question."""
        # The exchange has its own asyncio task, which outlives a cancelled call for long enough to
        # cancel the agent's task.
        exchange = ShieldedTask(self._exchange_then_clean_up())
        try:
            await asyncio.wait([exchange])
        except asyncio.CancelledError:
            self._is_abandoned, self.received.send_chunk = True, None
            if exchange.done() and not exchange.cancelled():
                exchange.exception()  # asyncio logs an exception that nobody retrieves.
            self._stop_in(TASK_ID_WAIT if self.may_be_accepted and not self._has_response else 0)
            raise
        exchange.result()
        return self.received.result(self._server)

    def _stop_in(self, seconds: float) -> None:
        if self._stop_timer and not self._stop_timer.expired():
            self._stop_timer.reschedule(_now() + seconds)

    async def _exchange_then_clean_up(self) -> None:
        if self._is_abandoned:
            return
        try:
            async with self._server.client() as http, asyncio.timeout(None) as self._stop_timer:
                self._transport = transport_for(self._interface, http)
                try:
                    await self._exchange()
                finally:
                    self._stop_timer = None
        except Exception:
            if not self._is_abandoned:  # With no caller left, asyncio would only log the error.
                raise
        finally:
            # If the agent did not accept our answer to its question, its task is left waiting for
            # another answer, and is not cancelled.
            may_have_resumed = self._is_abandoned and self.may_be_accepted
            task_id = self.received.task_id or (self._message.task_id if may_have_resumed else "")
            if task_id and not self.received.is_finished:
                await self._cancel(task_id)

    async def _exchange(self) -> None:
        try:
            await self._send()
        except HttpFailure as failure:
            self.may_be_accepted = failure.may_be_accepted
            if self._is_single_message_reply():
                self.received.mark_completed()
            if not (self.received.task_id or self.received.is_finished):
                raise
        except AgentError:
            if not self.received.is_finished:
                raise
        if not (self.received.is_finished or self._is_abandoned):
            await self._poll()

    def _is_single_message_reply(self) -> bool:
        """Return whether one message came with no task, which A2A defines as a complete reply."""
        messages = self.received.messages
        return len(messages) == 1 and not (self.received.task_id or self.received.is_mid_text)

    async def _send(self) -> None:
        self.may_be_accepted = True
        if not self._message.parts:
            self.received.task_id = self._message.task_id
            return
        request = SendMessageRequest(tenant=self._interface.tenant, message=self._message)
        with self._server.translating_errors():
            await (self._stream if self._interface.streams else self._post)(request)

    async def _post(self, request: SendMessageRequest) -> None:
        # An immediate response gives us the task's id early. When answering a question we already
        # have the id, and an immediate response could repeat the old question.
        request.configuration.return_immediately = not self._message.task_id
        response = await self._transport.send_message(request)
        self._has_response = True
        if response.HasField("task"):
            self.received.add(StreamResponse(task=response.task))
        elif response.HasField("message"):
            self.received.add(StreamResponse(message=response.message))
            self.received.mark_completed()

    async def _stream(self, request: SendMessageRequest) -> None:
        received, event = self.received, StreamResponse()
        # A timeout replaces `break`: the SDK's generators close cleanly only if they end or are
        # cancelled.
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as stream_end:
                async for event in self._transport.send_message_streaming(request):
                    if self._add_event(event) and not stream_end.expired():
                        stream_end.reschedule(self._stream_deadline())
        # Some agents end on one message and leave their task open. But if the messages were chunks,
        # the stream broke off.
        is_one_message = len(received.messages) == 1 and not received.is_mid_text
        is_complete = not received.task_id or is_one_message
        if event.HasField("message") and is_complete and not received.is_finished:
            received.mark_completed()

    def _add_event(self, event: StreamResponse) -> bool:
        """Apply a streamed event, and return whether it was used.

        Once the task is finished, only a snapshot in the same state is used. Agno sends one.
        """
        received = self.received
        if received.is_finished and event.task.status.state != received.status.state:
            return False
        received.add(event)
        is_first_of_resumed = self._message.task_id and not self._has_response
        if is_first_of_resumed and event.task.status.state in INTERRUPTED_TASK_STATES:
            received.reopen()
        self._has_response = True
        if self._is_abandoned:
            self._stop_in(0)
        return True

    def _stream_deadline(self) -> float | None:
        """Return when to stop reading a stream that seems finished but is still open."""
        if self.received.has_final_content:
            return _now() + STREAM_END_WAIT
        if self.received.is_finished or self._is_single_message_reply():
            return _now() + FINAL_CONTENT_WAIT
        return None

    async def _poll(self) -> None:
        """Poll the task until it is finished.

        Subscribing again is no alternative: in A2A 0.3 that silently misses the chunks in between.
        """
        if not self.received.task_id:
            raise AgentError(f"{self._server.name} ended its reply without an answer")
        request = GetTaskRequest(tenant=self._interface.tenant, id=self.received.task_id)
        interval, last_contact = MIN_POLL_INTERVAL, _now()
        while not self.received.is_finished:
            await asyncio.sleep(interval)
            interval = min(interval * 1.5, MAX_POLL_INTERVAL)
            try:
                with self._server.translating_errors():
                    self.received.add(StreamResponse(task=await self._transport.get_task(request)))
                last_contact = _now()
            except HttpFailure as failure:
                if failure.is_permanent or _now() > last_contact + OUTAGE_WAIT:
                    # An HttpFailure could cause the message to be sent again.
                    problem = f"could not poll the agent's task: {failure}"
                    raise AgentError(problem, hint=failure.hint) from failure
                await asyncio.sleep(failure.retry_after)

    async def _cancel(self, task_id: str) -> None:
        async def ask() -> None:
            with self._server.translating_errors():
                async with self._server.client() as http:
                    request = CancelTaskRequest(tenant=self._interface.tenant, id=task_id)
                    await transport_for(self._interface, http).cancel_task(request)

        try:
            async with asyncio.timeout(CANCEL_WAIT) as limit:
                await with_retries(ask, limit.when())
        except (AgentError, TimeoutError):
            log.info("%s did not confirm that it cancelled task %r", self._server.name, task_id)


def _now() -> float:
    return asyncio.get_running_loop().time()
