"""What is released stays: a change to these lists may only add to them."""

import inspect
import re
from pathlib import Path

import pytest
import typer

import fanflow
import fanflow.testing
from fanflow.cli.main import _app

REFERENCE = (Path(__file__).parents[1] / "docs" / "reference.md").read_text(encoding="utf-8")

VALUES = """
    AIMessage AgentError AgentTimeout END FlowState HumanMessage InputRequired
    InvalidGraph JoinFailed START Settings Update
"""
PARAMETERS = {
    "Agent": "model * provider instructions tools base_url options output key_env price limit",
    "BranchResult": "source status text output error weight usage seconds position",
    "Card": "name description version skills * id",
    "FlowError": "message * code hint at",
    "FlowGraph.ask": "self text * data files max_cost",
    "GraphBuilder": "state * inputs",
    "GraphBuilder.build": "self checkpointer max_iterations",
    "GraphBuilder.conditional_edge": "self source router targets",
    "GraphBuilder.edge": "self source target",
    "GraphBuilder.fan_out": "self source items worker",
    "GraphBuilder.node": (
        "self name fn * node_kind timeout retries weight side_effects join standby"
    ),
    "Join": "* require first timeout max_concurrency until hedge",
    "Limit": "concurrent per_minute",
    "Mcp": "server * key_env",
    "RegistryClient": "host * path url_field token",
    "RegistryClient.resolve_url": "self agent_id",
    "Remote": "ref * key_env limit",
    "Skill": "id name description tags examples",
    "Usage": "calls input_tokens output_tokens cost * unpriced_calls",
    "Vote": "key * arbiter choices agree otherwise",
    "Vote.decided": "self results",
    "Vote.merge": "self results",
    "attachments": "state",
    "branch_results": "state",
    "build_agent_context": "state",
    "call_agent": "agent text * timeout headers context_id task_id data files relay",
    "call_agent_auto": "agent text * state timeout headers context_id task_id data files relay",
    "call_llm": "agent prompt * state timeout data files",
    "call_tool": "mcp name arguments * timeout",
    "chain": "steps",
    "create_app": "build_graph card",
    "create_registry_node": "agent * source",
    "extract_latest_files": "state",
    "extract_latest_output_data": "state",
    "extract_latest_text": "state",
    "extract_query": "state",
    "final_answer": "text",
    "load_env": "path",
    "load_graph": "path * agent tools checkpointer",
    "merge_results": "results",
    "runtime_output_text": "output",
    "serve": "app",
    "tagged": "source reply",
}


def parameters_of(path):
    owner, _, method = path.partition(".")
    function = getattr(getattr(fanflow, owner), method) if method else getattr(fanflow, owner)
    found = inspect.signature(function).parameters.values()
    named = [each.name for each in found if each.kind is each.KEYWORD_ONLY]
    placed = [each.name for each in found if each.kind is not each.KEYWORD_ONLY]
    return " ".join([*placed, "*", *named] if named else placed)


def commands(command, path="flow"):
    for name, each in getattr(command, "commands", {}).items():
        yield from commands(each, f"{path} {name}")
    if not hasattr(command, "commands"):
        yield path, {flag for each in command.params for flag in each.opts if flag[0] == "-"}


def test_the_public_names():
    assert set(fanflow.__all__) == {*VALUES.split(), *(path.split(".")[0] for path in PARAMETERS)}
    fakes = {"Call", "Fake", "FakeFlow", "FakeRun", "Sample", "fake_agents", "recorded"}
    assert set(fanflow.testing.__all__) == fakes
    assert all(getattr(fanflow, name) for name in fanflow.__all__)
    with pytest.raises(AttributeError):
        fanflow.GraphBilder  # noqa: B018


def test_their_parameters():
    assert {path: parameters_of(path) for path in PARAMETERS} == PARAMETERS


def test_the_reference_has_every_name_and_setting():
    settings = [f"FLOW_{name.upper()}" for name in fanflow.Settings.model_fields]
    words = set(re.findall(r"\w+", REFERENCE))
    assert {*fanflow.__all__, *fanflow.testing.__all__} <= words
    assert {word for word in words if word.startswith("FLOW_")} == {*settings, "FLOW_RECORD"}


def test_the_reference_has_exactly_the_commands_and_their_flags():
    rows = re.findall(
        r"^\| `(flow[a-z ]+?)(?: [A-Z\[].*?)?` \|.*\|(.*)\|$", REFERENCE, re.MULTILINE
    )
    documented = {path: set(re.findall(r"`(-[-a-z]+)`", flags)) for path, flags in rows}
    assert documented == dict(commands(typer.main.get_command(_app("--help"))))
