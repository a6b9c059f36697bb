"""Sends every request to an agent, a model or a tool.

This is where a request gets its interceptors, budgets, span, deadline, rate limit and retries, and
where its usage is counted.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from contextvars import ContextVar
from functools import lru_cache

from opentelemetry import trace

from fanflow.attempt import Attempt, current_attempt
from fanflow.budget import Budget, current_budgets, require_price
from fanflow.calls.function_tools import ToolRequest, ToolTransport, usage_of_failed_request
from fanflow.calls.models.agent import Agent, provider_of
from fanflow.calls.rate_limits import concurrency_slot, throttle_of, wait_for_rate_limit
from fanflow.calls.request import OnChunk, Reply, Request, Transport
from fanflow.calls.retry import (
    HttpFailure,
    may_be_accepted,
    time_limit,
    usage_of_failure,
    with_retries,
)
from fanflow.errors import AgentTimeout, FlowError
from fanflow.log import log
from fanflow.usage import Meter, span_attributes

Interceptor = Callable[[Request, Transport], Transport]
"""Given a request and its transport, returns the transport to use: a wrapper, or a replacement."""

_run_interceptors: ContextVar[tuple[Interceptor, ...]] = ContextVar("interceptors", default=())
_process_interceptors: list[Interceptor] = []
# The budgets that admitted the request which the current code runs in, such as a tool call.
_admitted_by: ContextVar[tuple[Budget, ...]] = ContextVar("admitted_by", default=())

_tracer = trace.get_tracer("fanflow")


class TransportWrapper(Transport):
    """The base of a transport that an interceptor puts around another."""

    def __init__(self, inner: Transport) -> None:
        self.inner = inner
        self.is_replay = inner.is_replay

    async def prepare(self, request: Request) -> None:
        await self.inner.prepare(request)


class BudgetedTransport(TransportWrapper):
    """Sends a request only if the budget admits it, and then charges its usage."""

    def __init__(self, inner: Transport, budget: Budget) -> None:
        super().__init__(inner)
        self._budget = budget

    async def prepare(self, request: Request) -> None:
        if self._budget.is_strict and not isinstance(request, ToolRequest):
            require_price(request.callee)  # The check at the start misses a model made in a node.
        await super().prepare(request)

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        self._budget.admit(is_nested=self._budget in _admitted_by.get())
        token = _admitted_by.set((*_admitted_by.get(), self._budget))
        try:
            reply = await self.inner.send(request, on_chunk)
        except BaseException as failure:
            self._budget.charge(usage_of_failed_request(request, failure))
            raise
        finally:
            _admitted_by.reset(token)
        self._budget.charge(reply.usage)
        if self._budget.is_strict and reply.usage.calls and reply.usage.cost is None:
            _warn_of_unknown_cost(request.name)
        return reply


@lru_cache(maxsize=256)  # Once for each callee.
def _warn_of_unknown_cost(name: str) -> None:
    log.warning("%s did not say what it used, so the budget cannot count that call", name)


async def send(request: Request, transport: Transport) -> Reply:
    """Send a request within its timeout, and retry it after each retryable failure."""
    attempt = current_attempt.get() or Attempt(node="")
    sender = _Sender(request, _intercepted(request, transport), attempt)
    # A node is not retried once an agent or a tool may have acted, whereas a model only answers.
    # The request counts from the start, as the node may fail on another call while this one waits.
    may_act = not (isinstance(request.callee, Agent) or request.is_listing)
    attempt.accepted_sends += may_act
    try:
        with _span(request, sender.meter), sender.explaining_timeout():
            async with request_deadline(request) as deadline:
                await sender.transport.prepare(request)
                return await with_retries(sender.try_once, deadline)
    finally:
        attempt.accepted_sends -= may_act and not sender.is_accepted


async def send_to_tool(request: ToolRequest) -> Reply:
    """Call a function tool. It runs in this process, so it has no rate limit and no retries."""
    transport = _intercepted(request, ToolTransport())
    await transport.prepare(request)
    return await transport.send(request, None)


@contextmanager
def intercept(interceptor: Interceptor) -> Iterator[None]:
    """Apply an interceptor to the requests of this block, and of the tasks that it starts.

    Concurrent runs are not affected. An inner block's interceptor wraps those of the outer ones.
    """
    token = _run_interceptors.set((*_run_interceptors.get(), interceptor))
    try:
        yield
    finally:
        _run_interceptors.reset(token)


@contextmanager
def intercept_process(interceptor: Interceptor) -> Iterator[None]:
    """Apply an interceptor to every request of the process, including those of a served app.

    Budgets wrap it, and so count the replies of a fake. A run's own interceptors wrap those.
    """
    _process_interceptors.append(interceptor)
    try:
        yield
    finally:
        _process_interceptors.remove(interceptor)


def request_deadline(request: Request) -> AbstractAsyncContextManager[float | None]:
    """Return a context that raises AgentTimeout once the rest of the request's timeout is up."""
    spent = time.monotonic() - request.began
    return time_limit(request.timeout, request.name, request.timeout_hint, spent=spent)


def _intercepted(request: Request, transport: Transport) -> Transport:
    for interceptor in _process_interceptors:
        transport = interceptor(request, transport)
    for budget in current_budgets.get():
        transport = BudgetedTransport(transport, budget)
    for interceptor in _run_interceptors.get():
        transport = interceptor(request, transport)
    return transport


class _Sender:
    """Makes the tries of one request, and keeps what they share."""

    def __init__(self, request: Request, transport: Transport, attempt: Attempt) -> None:
        self.transport, self.meter = transport, Meter.within_current()
        self.is_accepted, self._waits_for = False, ""
        self._request = request
        self._send_chunk = attempt.send_chunk if request.streams else None
        self._new_draft = None if request.output_type else attempt.new_draft
        self._has_streamed = False

    async def try_once(self) -> Reply:
        """Wait until the rate limits allow the request, and send it."""
        if self.transport.is_replay:
            return await self._send_and_count()
        request, throttle = self._request, throttle_of(self._request.endpoint)
        while True:
            self._waits_for = "its rate limit (HTTP 429)"
            await throttle.wait(request.began + (request.timeout or math.inf))
            self._waits_for = "its Limit"
            async with concurrency_slot(request.limit):
                await wait_for_rate_limit(request.limit)
                # If a 429 came meanwhile, wait again without the slot, so another model can use it.
                if not throttle.is_holding:
                    self._waits_for = ""
                    with throttle.tracking():
                        return await self._send_and_count()

    async def _send_and_count(self) -> Reply:
        try:
            reply = await self.transport.send(self._request, self._chunk_callback())
        except BaseException as failure:
            if self._has_streamed and isinstance(failure, HttpFailure):
                failure.is_retryable = False  # The caller would get its chunks twice.
            self.is_accepted = may_be_accepted(failure)
            if (usage := usage_of_failure(failure)).calls:
                self.meter.add(usage)
            raise
        self.is_accepted = True
        self.meter.add(reply.usage)
        return reply

    def _chunk_callback(self) -> OnChunk | None:
        if not (send_chunk := self._send_chunk):
            return self._new_draft() if self._new_draft else None

        def forward(text: str) -> None:
            self._has_streamed = True
            send_chunk(text)

        return forward

    @contextmanager
    def explaining_timeout(self) -> Iterator[None]:
        """If the request times out while it waits for a rate limit, say so in the error."""
        try:
            yield
        except AgentTimeout as timeout:
            if not self._waits_for:
                raise
            hint = f"{timeout.hint}, or make fewer calls at once"
            message = f"{timeout}, waiting for a turn under {self._waits_for}"
            raise AgentTimeout(message, hint=hint) from None


def _provider(request: Request) -> str | None:
    if isinstance(callee := request.callee, Agent):
        return provider_of(callee) or getattr(callee.model, "_llm_type", None)
    return None if request.tool or request.is_listing else "a2a"


@contextmanager
def _span(request: Request, meter: Meter) -> Iterator[None]:
    """Trace a request. This costs nothing until the user sets up an OpenTelemetry SDK."""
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
