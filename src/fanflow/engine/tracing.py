"""OpenTelemetry spans for runs and nodes. They do nothing until the user sets up an SDK."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from opentelemetry import context, trace
from opentelemetry.trace import Span, StatusCode

from fanflow.engine.failures import is_failure
from fanflow.usage import Meter, span_attributes

_tracer = trace.get_tracer("fanflow")


def start_execution_span() -> Span:
    """It is never made current, as a streamed run hands control back to its caller."""
    return _tracer.start_span("flow run")


def node_span(execution: Span, node: str, source: str | None) -> AbstractContextManager[None]:
    """With no SDK, even a span that records nothing costs a twentieth of an empty branch."""
    return nullcontext() if execution is trace.INVALID_SPAN else _span(execution, node, source)


@contextmanager
def _span(execution: Span, node: str, source: str | None) -> Iterator[None]:
    attributes = {"fanflow.source": source} if source else None
    span = _tracer.start_span(
        f"node {node}", trace.set_span_in_context(execution), attributes=attributes
    )
    token = context.attach(trace.set_span_in_context(span))
    failure, meter = None, Meter.within_current()
    try:
        with meter:
            yield
    except Exception as error:
        failure = error
        raise
    finally:
        context.detach(token)
        end_span(span, failure, meter)


def end_span(span: Span, error: BaseException | None, meter: Meter) -> None:
    if span.is_recording():
        span.set_attributes(span_attributes(meter.total))
    if is_failure(error):
        span.set_status(StatusCode.ERROR, type(error).__name__)  # Its text may hold a secret.
    span.end()
