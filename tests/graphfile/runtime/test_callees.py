"""A node's own model, key, options and limit."""

import pytest

from fanflow import Agent, FlowError, InvalidGraph, Limit
from fanflow.graphfile.format.compiled import compiled_text
from fanflow.graphfile.read import read_text
from fanflow.testing import fake_agents
from tests.support.graph_files import Conversation, one_node, problems

USUAL = Agent(
    "usual",
    provider="openai",
    instructions="Be brief.",
    base_url="https://usual.example",
    key_env="USUAL_KEY",
    options={"seed": 1},
    price=(1, 2),
    limit=Limit(2),
)
UNSET = {"base_url": None, "key_env": None, "options": {}, "price": None, "limit": None}


async def callees_of(tmp_path, text, agent=USUAL):
    with fake_agents(default="ok") as calls:
        await Conversation(tmp_path, text, agent=agent).ask()
    return [call.agent for call in calls]


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize(
    ("fields", "changes"),
    [
        ("", {}),
        ("model: big", {"model": "big", "price": None}),
        ("key_env: OWN_KEY, price: [0, 0.5]", {"key_env": "OWN_KEY", "price": (0, 0.5)}),
        (
            "options: {temperature: 0.5, think: False, stop: [END, 7up]}",
            {"options": {"seed": 1, "temperature": 0.5, "think": False, "stop": ["END", "7up"]}},
        ),
        ("base_url: 'http://gpu/v1'", {**UNSET, "base_url": "http://gpu/v1"}),
        ("provider: ollama, model: own", {**UNSET, "provider": "ollama", "model": "own"}),
    ],
)
async def test_a_node_inherits_only_what_suits_its_host(tmp_path, fields, changes, is_compiled):
    text = one_node(fields)
    text = compiled_text(read_text(text, "g.yaml").outline.file) if is_compiled else text
    (agent,) = await callees_of(tmp_path, text)
    assert vars(agent) == vars(USUAL) | changes


@pytest.mark.parametrize(
    ("fields", "top", "is_sent"),
    [
        ("", "", False),
        ("attachments: true", "", True),
        ("", "defaults: {attachments: true}", True),
        ("attachments: false", "defaults: {attachments: true}", False),
    ],
)
async def test_the_requests_data_goes_out_only_where_the_file_says(tmp_path, fields, top, is_sent):
    graph = Conversation(tmp_path, one_node(fields, top)).load()
    with fake_agents(default="ok") as calls:
        await graph.ask("?", data="private")
    assert ("private" in calls[0].text) == is_sent


async def test_a_node_with_a_model_needs_no_other(tmp_path):
    (agent,) = await callees_of(tmp_path, one_node("model: own"), None)
    assert (agent.provider, agent.model) == ("ollama", "own")
    with pytest.raises(InvalidGraph, match="needs a model"):
        await callees_of(tmp_path, one_node("key_env: OWN_KEY"), None)
    with pytest.raises(FlowError, match="cannot have an `output`"):
        await callees_of(tmp_path, one_node(), Agent("m", output=int))


async def test_nodes_share_the_same_limit_on_the_same_agent(tmp_path):
    text = """
    id: row
    nodes:
      - {id: a, kind: agent, agent: web, key_env: WEB_KEY, limit: {concurrent: 2}}
      - {id: b, kind: agent, agent: web, limit: {concurrent: 2}}
      - {id: c, kind: agent, agent: docs, limit: {concurrent: 2}}
    edges: [{from: a, to: b}, {from: b, to: c}, {from: c, to: finalize}]
    """
    a, b, c = await callees_of(tmp_path, text)
    assert (a.key_env, a.limit.concurrent) == ("WEB_KEY", 2)
    assert a.limit is b.limit is not c.limit


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ("key_env: sk-secret-1", "not a variable's name"),
        ("options: {api_key: sk-secret-1}", "has a key in its `options`"),
        ("base_url: 'ann:sk-secret-1@gpu'", "`base_url` that is not a URL"),
        ("provider: openai", "no `model`"),
        ("provider: groq, model: m", "a provider"),
        ("kind: agent, agent: web, model: m", "is of kind agent"),
        ("relay: true", "is of kind llm"),
        ("price: [1]", "price"),
        ("limit: {concurrent: 0}", "concurrent"),
    ],
)
def test_a_wrong_field_is_named_and_no_key_is_shown(fields, fault):
    (problem,) = problems(one_node(fields))
    assert (fault in problem.message, problem.at) == (True, "g.yaml:3"), problem
    assert "sk-secret" not in str(problem)
