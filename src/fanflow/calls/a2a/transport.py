"""Sending a request to an A2A agent: at the right address, and in the right context."""

import uuid
from dataclasses import replace

from a2a.types import Message, Role

from fanflow.calls.a2a.contexts import context_of
from fanflow.calls.a2a.delivery import Delivery
from fanflow.calls.a2a.discovery import AgentLocator
from fanflow.calls.a2a.parts import message_parts
from fanflow.calls.a2a.remote import Remote
from fanflow.calls.request import OnChunk, Reply, Request, Transport
from fanflow.calls.retry import HttpFailure
from fanflow.calls.sanitize import mask_secrets
from fanflow.errors import AgentError, InputRequired


class A2ATransport(Transport):
    """Sends one request to an A2A agent.

    The message is sent again only if no agent was at the address, or its context was rejected.
    """

    _delivery: Delivery | None = None

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        assert isinstance(request.callee, str | Remote)
        locator, self._delivery = AgentLocator(request.callee, request.auth), None
        try:
            return await self._deliver(locator, request, on_chunk)
        except BaseException as failure:
            accepted = self._delivery if self._delivery and self._delivery.may_be_accepted else None
            vars(failure).update(may_be_accepted=bool(accepted), usage=accepted and accepted.usage)
            raise
        finally:
            if not (self._delivery and self._delivery.received.is_finished):
                locator.invalidate()

    async def _deliver(
        self, locator: AgentLocator, request: Request, on_chunk: OnChunk | None
    ) -> Reply:
        async with context_of(request) as context:
            located = await locator.locate()
            while True:
                interface, message = located.interfaces[0], _message(request, context.id)
                delivery = self._delivery = Delivery(located.server, interface, message, on_chunk)
                received = delivery.received
                try:
                    reply = Reply.of(await delivery.run())
                except InputRequired as asked:
                    secrets = [locator.key, *located.server.url_secrets]
                    # The question may be stored in a checkpoint.
                    asked.question = mask_secrets(asked.question, secrets)
                    await context.remember(received.context_id)
                    raise
                except AgentError as error:
                    if isinstance(error, HttpFailure) and error.is_wrong_address:
                        may_resend = located.fail_over(interface)
                    else:
                        may_resend = context.drop_if_rejected(error, received)
                    if not may_resend:
                        raise
                else:
                    await context.remember(received.context_id)
                    return replace(reply, usage=delivery.usage)


def _message(request: Request, context_id: str | None) -> Message:
    parts = message_parts(str(request.messages[-1].text), request.data, request.files)
    return Message(
        message_id=str(uuid.uuid4()),
        role=Role.ROLE_USER,
        parts=[] if request.is_poll_only else parts,
        context_id=context_id,
        task_id=request.task_id,
    )
