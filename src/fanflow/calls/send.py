"""The one way out. Each request gets its span, its deadline and its resending here."""

import time
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager

from opentelemetry import trace

from fanflow.attempt import Attempt, current_attempt
from fanflow.calls.request import Reply, Request, Transport
from fanflow.calls.retry import may_be_accepted, resending, time_limit
from fanflow.errors import FlowError

# The last one takes every request. Not a context variable, which would not reach a served app.
stand_ins: list[Transport] = []

_tracer = trace.get_tracer("fanflow")


async def send(request: Request, transport: Transport) -> Reply:
    transport = (stand_ins or [transport])[-1]
    attempt = current_attempt.get() or Attempt(node="")
    is_accepted = False

    async def once() -> Reply:
        nonlocal is_accepted
        is_accepted = True
        try:
            return await transport.send(request, attempt.send_chunk if request.streams else None)
        except BaseException as failure:
            is_accepted = may_be_accepted(failure)
            raise

    # An agent may act on what it accepts, and a model only answers. Counted from the start, as a
    # node may fail on one call while another is about to send.
    acts = isinstance(request.callee, str)
    attempt.sends += acts
    try:
        with _span(request):
            async with in_time(request) as deadline:
                return await resending(once, deadline)
    finally:
        attempt.sends -= acts and not is_accepted


def in_time(request: Request) -> AbstractAsyncContextManager[float | None]:
    spent = time.monotonic() - request.began
    return time_limit(request.timeout, request.name, request.timeout_hint, spent=spent)


@contextmanager
def _span(request: Request) -> Iterator[None]:
    """It costs nothing until the user sets up an OpenTelemetry SDK."""
    operation, key = "chat", "gen_ai.request.model"
    if isinstance(request.callee, str):
        operation, key = "invoke_agent", "gen_ai.agent.id"
    # A recorded exception would bring its causes along, and their text may hold a secret.
    with _tracer.start_as_current_span(
        f"{operation} {request.target}",
        kind=trace.SpanKind.CLIENT,
        attributes={"gen_ai.operation.name": operation, key: request.target},
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield
        except FlowError as error:
            span.set_attribute("error.type", error.code)
            span.set_status(trace.StatusCode.ERROR, str(error))
            raise
