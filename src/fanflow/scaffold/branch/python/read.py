"""Finding the branches of a Python graph, and the agent, model or MCP server that each calls."""

import ast
import re
from collections.abc import Collection, Iterator
from contextlib import suppress

import libcst as cst

from fanflow.calls.mcp.server import Mcp
from fanflow.errors import FlowError
from fanflow.providers import DEFAULT_PROVIDER
from fanflow.scaffold.answers import Answers
from fanflow.scaffold.branch.draft import Draft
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
from fanflow.scaffold.changes import CannotEdit

CALL_FUNCTIONS = ("call_agent", "call_agent_auto", "call_llm", "call_tool", "create_registry_node")


def groups_of(draft: Draft, builder: BuilderCalls, template: Template) -> list[BranchGroup]:
    """Return the fan-outs and the sequence of agents that the builder calls declare."""

    def calls_out(name: str) -> bool:
        if (kind := builder.model.by_name[name].kind) != "business":
            return kind in ("registry_node", "llm")
        action = builder.nodes[name].args["fn"]
        # A node that writes `output` is a final step, not a branch, even if it calls a model.
        text = (definition(draft, action) or action).text
        is_own_step = action.last_name == f"{name}_node" and "tagged(" in text
        answers = re.search(r"""["']output["']""", text)
        return not answers and (is_own_step or any(callees_in(draft, action)))

    return find_groups(builder.checked().model, calls_out, template)


def readable_builder(draft: Draft) -> BuilderCalls:
    """Read the builder calls, even if they are not one chain and so cannot be edited."""
    try:
        return BuilderCalls(draft)
    except CannotEdit as error:
        if not (builder := BuilderCalls(draft, scattered=True)).calls:
            raise error from None
        return builder


def callees(draft: Draft, answers: Answers) -> Iterator[tuple[BranchGroup, str, list[str]]]:
    """Yield each branch's group, its name, and what its nodes call."""
    builder = readable_builder(draft)
    for group in groups_of(draft, builder, answers.manifest):
        for name, members in group.branches.items():
            yield (
                group,
                name,
                [_display_name(draft, each) for each in callees_of_nodes(draft, builder, *members)],
            )


def callees_of_nodes(draft: Draft, builder: BuilderCalls, *nodes: str) -> list[Code]:
    """Return the expressions, such as `config.WEB_ID`, for what these nodes call."""
    return [each for name in nodes for each in callees_in(draft, builder.nodes[name].args["fn"])]


def callees_in(
    draft: Draft, action: Code, calls: Collection[str] = CALL_FUNCTIONS
) -> Iterator[Code]:
    """Yield the `agent` or `mcp` argument of each call that `action` can reach.

    Only calls of the functions named in `calls` count. Names are followed to their definitions
    within the project's package.
    """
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
    """Return the provider and model of an `Agent(…)`, if both are known without running it."""
    written = arguments_to("Agent", code, "model") or {}
    given = {name: string(value(draft, each)) for name, each in written.items()}
    provider, model = given.get("provider", DEFAULT_PROVIDER), given.get("model")
    return (provider, model) if provider and model else None


def model_of_graph_file(draft: Draft) -> str | None:
    """Return a display name for the `agent` that graph.py passes to `load_graph`."""
    source = read_source(draft, draft.graph)
    function = Code(source, source.definitions.get("build_graph", source.tree))
    return next(
        (_display_name(draft, agent) for agent in callees_in(draft, function, ["load_graph"])), None
    )


def _display_name(draft: Draft, agent: Code) -> str:
    """Return a name to show for a callee. An expression is never shown, as it may hold a secret."""
    resolved = value(draft, agent)
    if remote := arguments_to("Remote", resolved, "ref"):
        resolved = value(draft, remote.get("ref", resolved))
    if mcp := arguments_to("Mcp", resolved, "server"):
        with suppress(FlowError, KeyError, SyntaxError, ValueError):
            return f"mcp:{Mcp(ast.literal_eval(value(draft, mcp['server']).text))}"
    written = string(resolved) or ":".join(provider_and_model_of(draft, resolved) or ())
    return written or (agent.text if agent.last_name else "chosen as it runs")
