"""An OpenTelemetry span for each call, which costs nothing until the user sets up an SDK."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from opentelemetry import trace

from fanflow.errors import FlowError

_tracer = trace.get_tracer("fanflow")


@contextmanager
def call_span(operation: str, target: str, attributes: Mapping[str, str]) -> Iterator[None]:
    # A recorded exception would bring its causes along, and their text may hold a secret.
    with _tracer.start_as_current_span(
        f"{operation} {target}",
        kind=trace.SpanKind.CLIENT,
        attributes={"gen_ai.operation.name": operation, **attributes},
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield
        except FlowError as error:
            span.set_attribute("error.type", error.code)
            span.set_status(trace.StatusCode.ERROR, str(error))
            raise
