"""Finding the agents, models and MCP servers that the current project uses, without calling any."""

import ast
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from fanflow.calls.a2a.demos import is_demo
from fanflow.calls.a2a.remote import Remote
from fanflow.calls.call_tool import call_tool
from fanflow.calls.mcp.server import Mcp
from fanflow.calls.models.agent import Agent
from fanflow.graphfile.load import load_graph
from fanflow.graphfile.read import read_file
from fanflow.graphfile.runtime.callees import Callees
from fanflow.project import catching_user_errors, format_location, package_of
from fanflow.urls import begins_as_url

AGENT_CALLS = ("call_agent", "call_agent_auto", "create_registry_node")

LabelledAgent = tuple[str, str | Remote | Agent]
"""A label (a constant's name, a node's id or `file:line`), and the agent or model found there."""


def agents_in_use() -> list[LabelledAgent]:
    """Return the agents and models in the project's constants, graph file and calls."""
    modules = _app_modules()
    named = [*_agents_in_constants(modules), *_agents_in_graph_file(modules)]
    references = {agent for _, agent in named}
    for at, reference in _first_arguments(modules, AGENT_CALLS):
        if reference not in references:
            references.add(reference)
            named.append((at, reference))
    return named


def mcp_servers_in_use() -> list[tuple[str, Mcp, list[str]]]:
    """Return each MCP server's label, the server, and the tool names passed to `call_tool`."""
    modules = _app_modules()
    variables = _module_globals(modules)
    names = {value: name for name, value in variables.items() if isinstance(value, Mcp)}
    for name, value in variables.items():
        for tool in value.tools if isinstance(value, Agent) else ():
            if isinstance(tool, Mcp):
                names.setdefault(tool, f"{name}.tools")
    called = list(_tools_called(modules))
    return [(name, mcp, [t for m, t in called if m == mcp]) for mcp, name in names.items()]


def unnamed_callees() -> Iterator[str]:
    """Yield the location of each Agent, Remote or Mcp that is not assigned to a constant."""
    for module in _app_modules():
        tree = _parse(module)
        assigned = {
            each.value for each in tree.body if isinstance(each, ast.Assign | ast.AnnAssign)
        }
        agents = [
            e for e in assigned if isinstance(e, ast.Call) and _resolve(e.func, module) is Agent
        ]
        # An Mcp among the tools of an Agent is found through that Agent.
        findable = {*assigned, *(part for agent in agents for part in ast.walk(agent))}
        for call in (each for each in ast.walk(tree) if isinstance(each, ast.Call)):
            if call not in findable and _resolve(call.func, module) in (Agent, Remote, Mcp):
                yield format_location(str(module.__file__), call.lineno)


def _app_modules() -> list[ModuleType]:
    """Import the project, and return the modules that this loads, with `config` first."""
    package = package_of()
    with catching_user_errors():
        # `nodes` is listed because a graph file imports it only when the graph is built.
        for name in ("config", "graph", "nodes"):
            if Path(package, f"{name}.py").is_file():
                import_module(f"{package}.{name}")
    names = [name for name in sys.modules if name.startswith(f"{package}.")]
    return [sys.modules[n] for n in sorted(names, key=lambda name: name != f"{package}.config")]


def _module_globals(modules: list[ModuleType]) -> dict[str, Any]:
    return {name: value for module in modules for name, value in vars(module).items()}


def _agents_in_constants(modules: list[ModuleType]) -> Iterator[LabelledAgent]:
    called = {reference for _, reference in _first_arguments(modules, AGENT_CALLS)}
    nodes = {f"{name.upper()}_ID" for _, name in _first_arguments(modules, ("node",))}

    def is_agent_id(name: str, value: str) -> bool:
        """Tell an agent's id from the project's other ids, such as TENANT_ID."""
        return name in nodes or value in called or begins_as_url(value) or is_demo(value)

    for name, value in _module_globals(modules).items():
        is_id = name.endswith("_ID") and isinstance(value, str)
        if isinstance(value, Agent | Remote) or (is_id and is_agent_id(name, value)):
            yield name, value


def _agents_in_graph_file(modules: list[ModuleType]) -> Iterator[LabelledAgent]:
    if not (path := Path(package_of(), "graph.yaml")).is_file():
        return
    default = next(_agents_passed_to_load_graph(modules), None)
    callees = Callees(default)
    for node in read_file(path).outline.file.nodes:
        if node.agent:
            yield node.id, callees.remote_for(node)
        elif node.model or (default and (node.base_url or node.key_env)):
            yield node.id, callees.model_for(node)


def _agents_passed_to_load_graph(modules: list[ModuleType]) -> Iterator[Agent]:
    for module in modules:
        for call in ast.walk(_parse(module)):
            if isinstance(call, ast.Call) and _resolve(call.func, module) is load_graph:
                given = (_resolve(keyword.value, module) for keyword in call.keywords)
                yield from (each for each in given if isinstance(each, Agent))


def _tools_called(modules: list[ModuleType]) -> Iterator[tuple[object, str]]:
    """Yield the server and the tool name of each `call_tool` call."""
    for module in modules:
        for call in ast.walk(_parse(module)):
            match call:
                case ast.Call(called, [server, tool, *_]) if _resolve(called, module) is call_tool:
                    if isinstance(name := _resolve(tool, module), str):
                        yield _resolve(server, module), name


def _first_arguments(
    modules: list[ModuleType], functions: tuple[str, ...]
) -> Iterator[tuple[str, str]]:
    """Yield the location and value of each constant string passed first to one of `functions`."""
    for module in modules:
        for call in ast.walk(_parse(module)):
            match call:
                case ast.Call(ast.Name(name) | ast.Attribute(attr=name), [first, *_]):
                    if name in functions and isinstance(value := _resolve(first, module), str):
                        yield format_location(str(module.__file__), call.lineno), value


def _parse(module: ModuleType) -> ast.Module:
    return ast.parse(Path(module.__file__).read_bytes() if module.__file__ else b"")


def _resolve(expression: ast.expr, module: ModuleType) -> object:
    """Return the value of a literal, a global name or an attribute of one, and otherwise None."""
    match expression:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return getattr(module, name, None)
        case ast.Attribute(owner, name):
            return getattr(_resolve(owner, module), name, None)
    return None
