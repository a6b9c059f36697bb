"""The page on a flow that calls a real model and an agent written on the SDK."""

import asyncio
import re

import pytest
from a2a.types import Part
from playwright.sync_api import expect

from fanflow import (
    Agent,
    call_llm,
    create_registry_node,
    tagged,
)
from fanflow.calls.a2a.parts import data_part
from tests.support.agents import SdkAgent, sdk_agent
from tests.support.graphs import fan
from tests.support.models import watched_ollama
from tests.support.page import (
    ask,
    button,
    card,
    expect_nodes,
    expect_run,
)

pytestmark = pytest.mark.services


class DataOnly(SdkAgent):
    async def _reply(self, task, text):
        await task.add_artifact([data_part({"stars": 4})])
        await task.complete()


class Halting(SdkAgent):
    """It stops halfway through its answer."""

    async def _reply(self, task, text):
        await task.add_artifact([Part(text="So far, so")], artifact_id="answer")
        await asyncio.Event().wait()


@pytest.fixture
def ollama(service):
    with watched_ollama(service("ollama")) as ollama:
        yield ollama


def model_and(agent, ollama, prompt):
    writer = Agent("smollm2", base_url=ollama.url, options={"stop": [".", "<|im_end|>"]})

    async def model(state):
        return tagged("model", await call_llm(writer, prompt))

    return fan(model=model, agent=create_registry_node(agent.url, source="agent"))


def test_a_models_text_and_tokens_stand_beside_an_agents_data(page, show, ollama):
    with sdk_agent(kind=DataOnly) as agent:
        ollama.let_go.set()
        show(model_and(agent, ollama, "What is the capital of France?"))
        ask(page, "hi")
        expect_run(page, "ok")

    expect(card(page, "agent").locator(".said")).to_have_text('{ "stars": 4 }')
    expect(card(page, "model").locator(".used")).to_contain_text(
        re.compile(r"\d+ tokens in, \d+ out")
    )
    button(page, "Copy model").click()
    expect(button(page, "Copy model")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()").strip() == ollama.said.strip() != ""


def test_both_are_read_as_they_write_and_cancel_reaches_both(page, show, ollama):
    with sdk_agent(kind=Halting) as agent:
        show(model_and(agent, ollama, "Describe the sea."))
        ask(page, "hi")
        expect(card(page, "agent").locator(".said")).to_have_text("So far, so")
        assert ollama.is_held.wait(120)
        expect(card(page, "model").locator(".said")).to_have_text(ollama.said)
        expect_nodes(page, model="running", agent="running")

        button(page, "Cancel").click()

        expect_run(page, "cancelled")
        assert agent.cancelled.wait(60)
        assert ollama.was_hung_up_on.wait(60)
    expect(card(page, "agent").locator(".said p")).to_have_text(["It had written:", "So far, so"])
