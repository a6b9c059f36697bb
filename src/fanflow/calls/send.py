"""The one way out. Each request gets its span, deadline, turn, resending and usage here."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager

from opentelemetry import trace

from fanflow.attempt import Attempt, current_attempt
from fanflow.calls.function_tools import ToolRequest, ToolTransport
from fanflow.calls.models.agent import Agent, provider_of
from fanflow.calls.rate_limits import slot_in, throttle_of, turn_in
from fanflow.calls.request import OnChunk, Reply, Request, Transport
from fanflow.calls.retry import (
    HttpFailure,
    may_be_accepted,
    resending,
    time_limit,
    usage_of_failure,
)
from fanflow.errors import AgentTimeout, FlowError
from fanflow.usage import Meter, span_attributes

Interceptor = Callable[[Request, Transport], Transport]
"""Gives the transport to use in place of the one that it is shown."""

_interceptors: list[Interceptor] = []  # Not a context variable, which would not reach a served app.

_tracer = trace.get_tracer("fanflow")


async def send(request: Request, transport: Transport) -> Reply:
    attempt = current_attempt.get() or Attempt(node="")
    tries = _Tries(request, _intercepted(request, transport), attempt)
    # An agent or a tool may act on what it accepts, and a model only answers. Counted from the
    # start, as a node may fail on one call while another is about to send.
    acts = not (isinstance(request.callee, Agent) or request.is_listing)
    attempt.sends += acts
    try:
        with _span(request, tries.meter), tries.explaining_a_wait():
            async with in_time(request) as deadline:
                await tries.transport.prepare(request)
                return await resending(tries.once, deadline)
    finally:
        attempt.sends -= acts and not tries.is_accepted


async def send_to_tool(request: ToolRequest) -> Reply:
    """A function tool runs in this process, so it has no rate limit and is never tried again."""
    transport = _intercepted(request, ToolTransport())
    await transport.prepare(request)
    return await transport.send(request, None)


def _intercepted(request: Request, transport: Transport) -> Transport:
    for interceptor in _interceptors:
        transport = interceptor(request, transport)
    return transport


@contextmanager
def intercept(interceptor: Interceptor) -> Iterator[None]:
    """For every request of the process."""
    _interceptors.append(interceptor)
    try:
        yield
    finally:
        _interceptors.remove(interceptor)


def in_time(request: Request) -> AbstractAsyncContextManager[float | None]:
    spent = time.monotonic() - request.began
    return time_limit(request.timeout, request.name, request.timeout_hint, spent=spent)


class _Tries:
    """Those of one request."""

    def __init__(self, request: Request, transport: Transport, attempt: Attempt) -> None:
        self.transport, self.meter = transport, Meter.within_current()
        self.is_accepted, self._waits_for = False, ""
        self._request = request
        self._send_chunk = attempt.send_chunk if request.streams else None
        self._new_draft = None if request.output_type else attempt.new_draft
        self._has_streamed = False

    async def once(self) -> Reply:
        if self.transport.is_replay:
            return await self._counted()
        request, throttle = self._request, throttle_of(self._request.endpoint)
        while True:
            self._waits_for = "its rate limit (HTTP 429)"
            await throttle.wait(request.began + (request.timeout or math.inf))
            self._waits_for = "its Limit"
            async with slot_in(request.limit):
                await turn_in(request.limit)
                # A hold that began meanwhile is sat out with no slot, which another model may use.
                if not throttle.is_holding:
                    self._waits_for = ""
                    with throttle.watching():
                        return await self._counted()

    async def _counted(self) -> Reply:
        try:
            reply = await self.transport.send(self._request, self._chunk_taker())
        except BaseException as failure:
            if self._has_streamed and isinstance(failure, HttpFailure):
                failure.worth_resending = False  # A chunk cannot be taken back.
            self.is_accepted = may_be_accepted(failure)
            if (usage := usage_of_failure(failure)).calls:
                self.meter.add(usage)
            raise
        self.is_accepted = True
        self.meter.add(reply.usage)
        return reply

    def _chunk_taker(self) -> OnChunk | None:
        if not (send_chunk := self._send_chunk):
            return self._new_draft() if self._new_draft else None

        def pass_on(text: str) -> None:
            self._has_streamed = True
            send_chunk(text)

        return pass_on

    @contextmanager
    def explaining_a_wait(self) -> Iterator[None]:
        try:
            yield
        except AgentTimeout as late:
            if not self._waits_for:
                raise
            hint = f"{late.hint}, or make fewer calls at once"
            message = f"{late}, waiting for a turn under {self._waits_for}"
            raise AgentTimeout(message, hint=hint) from None


def _provider(request: Request) -> str | None:
    if isinstance(callee := request.callee, Agent):
        return provider_of(callee) or getattr(callee.model, "_llm_type", None)
    return None if request.tool or request.is_listing else "a2a"


@contextmanager
def _span(request: Request, meter: Meter) -> Iterator[None]:
    """It costs nothing until the user sets up an OpenTelemetry SDK."""
    operation, key, target = "invoke_agent", "gen_ai.agent.id", request.tool or request.target
    if isinstance(request.callee, Agent):
        operation, key = "chat", "gen_ai.request.model"
    elif request.is_listing:
        operation, key = "list_tools", "server.address"
    elif request.tool:
        operation, key = "execute_tool", "gen_ai.tool.name"
    attributes = {"gen_ai.operation.name": operation, key: target}
    if provider := _provider(request):
        attributes["gen_ai.provider.name"] = provider
    # A recorded exception would bring its causes along, and their text may hold a secret.
    with _tracer.start_as_current_span(
        f"{operation} {target}",
        kind=trace.SpanKind.CLIENT,
        attributes=attributes,
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield
        except FlowError as error:
            span.set_attribute("error.type", error.code)
            span.set_status(trace.StatusCode.ERROR, str(error))
            raise
        finally:
            if span.is_recording():
                span.set_attributes(span_attributes(meter.total))
