"""OpenTelemetry spans for executions and nodes. They do nothing until the user sets up an SDK."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from opentelemetry import context, trace
from opentelemetry.trace import Span, StatusCode

from fanflow.engine.failures import is_failure
from fanflow.usage import Meter, span_attributes

_tracer = trace.get_tracer("fanflow")


def start_execution_span() -> Span:
    """Start the span of one execution.

    It is never made the current span, because a streamed run yields to its caller's code.
    """
    return _tracer.start_span("flow run")


def node_span(parent: Span, node: str, source: str | None) -> AbstractContextManager[None]:
    """Return a context that runs a node in its own span, with the node's usage as attributes."""
    # With no SDK, even a span that records nothing would add 5% to the cost of an empty branch.
    return nullcontext() if parent is trace.INVALID_SPAN else _span(parent, node, source)


def end_span(span: Span, error: BaseException | None, meter: Meter) -> None:
    """End a span, recording its usage and the type of any failure."""
    if span.is_recording():
        span.set_attributes(span_attributes(meter.total))
    if is_failure(error):
        span.set_status(StatusCode.ERROR, type(error).__name__)  # The message may hold a secret.
    span.end()


@contextmanager
def _span(parent: Span, node: str, source: str | None) -> Iterator[None]:
    attributes = {"fanflow.source": source} if source else None
    span = _tracer.start_span(
        f"node {node}", trace.set_span_in_context(parent), attributes=attributes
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
