"""The branches of a Python graph, and whom each one asks."""

import ast
import re
from collections.abc import Collection, Iterator
from contextlib import suppress

import libcst as cst

from fanflow.calls.mcp.server import Mcp
from fanflow.errors import FlowError
from fanflow.providers import DEFAULT_PROVIDER
from fanflow.scaffold.answers import Answers
from fanflow.scaffold.branch.draft import Draft, Unsure
from fanflow.scaffold.branch.groups import BranchGroup, find_groups
from fanflow.scaffold.branch.python.builder_calls import BuilderCalls
from fanflow.scaffold.branch.python.source import (
    Code,
    arguments,
    arguments_to,
    definition,
    read_source,
    string,
    value,
    walk,
)
from fanflow.scaffold.catalog import Template

ASKING = ("call_agent", "call_agent_auto", "call_llm", "call_tool", "create_registry_node")


def groups_of(draft: Draft, builder: BuilderCalls, template: Template) -> list[BranchGroup]:
    def asks(name: str) -> bool:
        if (kind := builder.model.by_name[name].kind) != "business":
            return kind in ("registry_node", "llm")
        action = builder.nodes[name].args["fn"]
        # A node that writes the answer is the user's last word, even if it asks a model for it.
        text = (definition(draft, action) or action).text
        is_own_step = action.last_name == f"{name}_node" and "tagged(" in text
        answers = re.search(r"""["']output["']""", text)
        return not answers and (is_own_step or any(asked_by(draft, action)))

    return find_groups(builder.checked().model, asks, template)


def readable_builder(draft: Draft) -> BuilderCalls:
    try:
        return BuilderCalls(draft)
    except Unsure as unsure:
        if not (builder := BuilderCalls(draft, scattered=True)).calls:
            raise unsure from None
        return builder


def callees(draft: Draft, answers: Answers) -> Iterator[tuple[BranchGroup, str, list[str]]]:
    builder = readable_builder(draft)
    for group in groups_of(draft, builder, answers.manifest):
        for name, members in group.branches.items():
            yield group, name, [_shown(draft, each) for each in asked(draft, builder, *members)]


def asked(draft: Draft, builder: BuilderCalls, *nodes: str) -> list[Code]:
    """The agents and models that these nodes ask, as written there: `config.WEB_ID`."""
    return [each for name in nodes for each in asked_by(draft, builder.nodes[name].args["fn"])]


def asked_by(draft: Draft, action: Code, calls: Collection[str] = ASKING) -> Iterator[Code]:
    """The `agent` of each such call, in this code and in all that it names in the package."""
    reached = [action]
    for code in reached:
        for part in map(code.part, walk(code.node, stop=cst.Attribute)):
            if isinstance(part.node, cst.Call) and part.part(part.node.func).last_name in calls:
                given = arguments(part, "agent")
                if agent := given.get("agent") or given.get("mcp"):
                    yield agent
            elif (found := definition(draft, part)) and found not in reached:
                reached.append(found)


def provider_and_model_of(draft: Draft, code: Code) -> tuple[str, str] | None:
    """The provider and the model of an `Agent(…)`, where they are written out."""
    written = arguments_to("Agent", code, "model") or {}
    given = {name: string(value(draft, each)) for name, each in written.items()}
    provider, model = given.get("provider", DEFAULT_PROVIDER), given.get("model")
    return (provider, model) if provider and model else None


def model_of_graph_file(draft: Draft) -> str | None:
    """The `agent` that graph.py gives to `load_graph`."""
    source = read_source(draft, draft.graph)
    function = Code(source, source.definitions.get("build_graph", source.tree))
    return next((_shown(draft, agent) for agent in asked_by(draft, function, ["load_graph"])), None)


def _shown(draft: Draft, agent: Code) -> str:
    """Never an expression itself, which may hold a secret."""
    meant = value(draft, agent)
    if remote := arguments_to("Remote", meant, "ref"):
        meant = value(draft, remote.get("ref", meant))
    if mcp := arguments_to("Mcp", meant, "server"):
        with suppress(FlowError, KeyError, SyntaxError, ValueError):
            return f"mcp:{Mcp(ast.literal_eval(value(draft, mcp['server']).text))}"
    written = string(meant) or ":".join(provider_and_model_of(draft, meant) or ())
    return written or (agent.text if agent.last_name else "chosen as it runs")
