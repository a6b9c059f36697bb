import os

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from fanflow import Agent, AgentError, AIMessage, call_agent, call_llm
from fanflow.calls import send
from fanflow.engine import tracing
from fanflow.testing import fake_agents
from tests.support.graphs import wired
from tests.support.models import PATHS, whole_reply
from tests.support.wire import CARD, STREAM, card, message, task


@pytest.fixture
def finished(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(send, "_tracer", provider.get_tracer("test"))
    return exporter.get_finished_spans


async def test_a_call_has_a_span_that_the_agent_is_told_of(agent, finished):
    agent.on(f"/secret{CARD}", card(agent.url))
    agent.on(STREAM, task("failed", words="no maps"))
    with pytest.raises(AgentError):
        await call_agent(agent.url.replace("//", "//ann:secret@") + "/secret", "?")
    (span,) = finished()
    assert span.name == f"invoke_agent {agent.url}"
    assert span.status.description.endswith("failed: no maps")
    assert span.attributes["gen_ai.provider.name"] == "a2a"
    assert "secret" not in span.to_json()
    ids = f"00-{span.context.trace_id:032x}-{span.context.span_id:016x}-"
    assert agent.seen[STREAM][0].headers["traceparent"].startswith(ids)


async def test_a_model_call_has_a_span(finished):
    with fake_agents(default="hello"):
        await call_llm(Agent("tiny"), "?")
        await call_llm(Agent("big", provider="anthropic"), "?")
    providers = {span.name: span.attributes["gen_ai.provider.name"] for span in finished()}
    assert providers == {"chat tiny": "ollama", "chat big": "anthropic"}


@pytest.mark.parametrize("path", ["", "/sk-secret"])
async def test_anthropics_package_has_no_span_where_the_url_may_hold_a_key(
    server, monkeypatch, path
):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr("opentelemetry.trace._TRACER_PROVIDER", provider)
    monkeypatch.setattr(send, "_tracer", provider.get_tracer("test"))
    monkeypatch.setattr(os, "environ", os.environ.copy())
    os.environ.pop("ANTHROPIC_OPEN_TELEMETRY", None)
    server.on(path + PATHS["anthropic"], whole_reply("anthropic", "ok"))
    await call_llm(Agent("traced", provider="anthropic", base_url=server.url + path), "?")
    has_url = ["url.full" in span.attributes for span in exporter.get_finished_spans()]
    assert has_url == ([False] if path else [True, False])


async def test_without_an_sdk_no_trace_is_sent(agent):
    agent.on(STREAM, message("ok"))
    await call_agent(agent.url, "?")
    assert "traceparent" not in agent.seen[STREAM][0].headers


async def test_tokens_and_cost_are_on_the_spans_of_a_request_its_node_and_its_run(
    finished, monkeypatch
):
    async def twice(state):
        for _ in range(2):
            await call_llm(Agent("tiny", price=(2, 10)), "?")

    monkeypatch.setattr(tracing, "_tracer", send._tracer)
    tokens = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
    with fake_agents(default=AIMessage("ok", usage_metadata=tokens)):
        await wired("START a END", a=twice).build().ask("?")
    keys = ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens", "fanflow.usage.cost")
    assert {span.name: [span.attributes[key] for key in keys] for span in finished()} == {
        "chat tiny": [1000, 100, 0.003],
        "node a": [2000, 200, 0.006],
        "flow run": [2000, 200, 0.006],
    }
