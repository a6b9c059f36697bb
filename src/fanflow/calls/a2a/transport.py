"""Sending a request to an A2A agent: at the right address, and in the right context."""

import uuid
from dataclasses import replace

from a2a.types import Message, Role

from fanflow.calls.a2a.contexts import context_of
from fanflow.calls.a2a.delivery import Delivery
from fanflow.calls.a2a.discovery import Reference
from fanflow.calls.a2a.parts import message_parts
from fanflow.calls.a2a.remote import Remote
from fanflow.calls.request import OnChunk, Reply, Request, Transport
from fanflow.calls.retry import HttpFailure
from fanflow.calls.sanitize import mask_secrets
from fanflow.errors import AgentError, InputRequired


class A2ATransport(Transport):
    """For one request. It goes again only after an address or a context was turned down."""

    _delivery: Delivery | None = None

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        assert isinstance(request.callee, str | Remote)
        agent, self._delivery = Reference(request.callee, request.auth), None
        try:
            return await self._deliver(agent, request, on_chunk)
        except BaseException as failure:
            accepted = self._delivery if self._delivery and self._delivery.may_be_accepted else None
            vars(failure).update(may_be_accepted=bool(accepted), usage=accepted and accepted.usage)
            raise
        finally:
            if not (self._delivery and self._delivery.heard.is_over):
                agent.forget()

    async def _deliver(self, agent: Reference, request: Request, on_chunk: OnChunk | None) -> Reply:
        async with context_of(request) as context:
            found = await agent.locate()
            while True:
                way, message = found.interfaces[0], _message(request, context.id)
                delivery = self._delivery = Delivery(found.server, way, message, on_chunk)
                heard = delivery.heard
                try:
                    reply = Reply.of(await delivery.run())
                except InputRequired as asked:
                    secrets = [agent.key, *found.server.url_secrets]
                    asked.question = mask_secrets(asked.question, secrets)  # It may be stored.
                    await context.keep(heard.context_id)
                    raise
                except AgentError as error:
                    is_absent = isinstance(error, HttpFailure) and error.is_absent
                    if not (found.move_on(way) if is_absent else context.drop(error, heard)):
                        raise
                else:
                    await context.keep(heard.context_id)
                    return replace(reply, usage=delivery.usage)


def _message(request: Request, context_id: str | None) -> Message:
    parts = message_parts(str(request.messages[-1].text), request.data, request.files)
    return Message(
        message_id=str(uuid.uuid4()),
        role=Role.ROLE_USER,
        parts=[] if request.only_follows else parts,
        context_id=context_id,
        task_id=request.task_id,
    )
