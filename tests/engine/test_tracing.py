import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from fanflow import Join
from fanflow.engine import tracing
from tests.support.graphs import fails, fan, run


@pytest.fixture
def exporter(monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(tracing, "_tracer", provider.get_tracer("test"))
    return exporter


async def test_a_run_has_a_span_for_each_node_and_calls_nest_within(exporter):
    def calls(state):
        tracing._tracer.start_span("call").end()

    await run(fan(x=calls, y=fails("secret"), join=Join(require=1)))
    found = {span.name: span for span in exporter.get_finished_spans()}
    names = {span.context.span_id: name for name, span in found.items()}
    assert {name: span.parent and names[span.parent.span_id] for name, span in found.items()} == {
        "flow run": None,
        **{f"node {name}": "flow run" for name in "pxyj"},
        "call": "node x",
    }
    assert [name for name, span in found.items() if not span.status.is_ok] == ["node y"]
    assert "secret" not in found["node y"].to_json()
