"""Finding the agents, models and MCP servers that the entered project uses, without calling any."""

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

Found = tuple[str, str | Remote | Agent]
"""An agent or a model, after the name or place by which the user will find it."""


def agents_in_use() -> list[Found]:
    modules = _app_modules()
    named = [*_constants(modules), *_in_graph_files(modules)]
    references = {agent for _, agent in named}
    for at, reference in _first_arguments(modules, AGENT_CALLS):
        if reference not in references:
            references.add(reference)
            named.append((at, reference))
    return named


def mcp_servers_in_use() -> list[tuple[str, Mcp, list[str]]]:
    """Each after its name, and with the tools that are called by theirs."""
    modules = _app_modules()
    everything = _top_level(modules)
    names = {value: name for name, value in everything.items() if isinstance(value, Mcp)}
    for name, value in everything.items():
        for tool in value.tools if isinstance(value, Agent) else ():
            if isinstance(tool, Mcp):
                names.setdefault(tool, f"{name}.tools")
    called = list(_tools_called(modules))
    return [(name, mcp, [t for m, t in called if m == mcp]) for mcp, name in names.items()]


def _tools_called(modules: list[ModuleType]) -> Iterator[tuple[object, str]]:
    for module in modules:
        for call in ast.walk(_tree(module)):
            match call:
                case ast.Call(called, [server, tool, *_]) if _value(called, module) is call_tool:
                    if isinstance(name := _value(tool, module), str):
                        yield _value(server, module), name


def unnamed_callees() -> Iterator[str]:
    """The place of each Agent, Remote or Mcp that is made where no constant holds it."""
    for module in _app_modules():
        tree = _tree(module)
        named = {each.value for each in tree.body if isinstance(each, ast.Assign | ast.AnnAssign)}
        agents = [e for e in named if isinstance(e, ast.Call) and _value(e.func, module) is Agent]
        reached = {*named, *(part for agent in agents for part in ast.walk(agent))}  # Its tools.
        for call in (each for each in ast.walk(tree) if isinstance(each, ast.Call)):
            if call not in reached and _value(call.func, module) in (Agent, Remote, Mcp):
                yield format_location(str(module.__file__), call.lineno)


def _app_modules() -> list[ModuleType]:
    """The config first, then all else that the graph imports."""
    package = package_of()
    with catching_user_errors():
        for name in ("config", "graph", "nodes"):  # A graph file imports its own as it loads.
            if Path(package, f"{name}.py").is_file():
                import_module(f"{package}.{name}")
    names = [name for name in sys.modules if name.startswith(f"{package}.")]
    return [sys.modules[n] for n in sorted(names, key=lambda name: name != f"{package}.config")]


def _top_level(modules: list[ModuleType]) -> dict[str, Any]:
    return {name: value for module in modules for name, value in vars(module).items()}


def _constants(modules: list[ModuleType]) -> Iterator[Found]:
    called = {reference for _, reference in _first_arguments(modules, AGENT_CALLS)}
    nodes = {f"{name.upper()}_ID" for _, name in _first_arguments(modules, ("node",))}

    def is_agent_id(name: str, value: str) -> bool:
        """A project has other ids too, such as TENANT_ID."""
        return name in nodes or value in called or begins_as_url(value) or is_demo(value)

    for name, value in _top_level(modules).items():
        is_id = name.endswith("_ID") and isinstance(value, str)
        if isinstance(value, Agent | Remote) or (is_id and is_agent_id(name, value)):
            yield name, value


def _in_graph_files(modules: list[ModuleType]) -> Iterator[Found]:
    if not (path := Path(package_of(), "graph.yaml")).is_file():
        return
    default = next(_given_to_load_graph(modules), None)
    callees = Callees(default)
    for node in read_file(path).outline.file.nodes:
        if node.agent:
            yield node.id, callees.remote_for(node)
        elif node.model or (default and (node.base_url or node.key_env)):
            yield node.id, callees.model_for(node)


def _given_to_load_graph(modules: list[ModuleType]) -> Iterator[Agent]:
    for module in modules:
        for call in ast.walk(_tree(module)):
            if isinstance(call, ast.Call) and _value(call.func, module) is load_graph:
                given = (_value(keyword.value, module) for keyword in call.keywords)
                yield from (each for each in given if isinstance(each, Agent))


def _first_arguments(
    modules: list[ModuleType], functions: tuple[str, ...]
) -> Iterator[tuple[str, str]]:
    """The place and value of each text that is plainly given first to one of these functions."""
    for module in modules:
        for call in ast.walk(_tree(module)):
            match call:
                case ast.Call(ast.Name(name) | ast.Attribute(attr=name), [first, *_]):
                    if name in functions and isinstance(value := _value(first, module), str):
                        yield format_location(str(module.__file__), call.lineno), value


def _tree(module: ModuleType) -> ast.Module:
    return ast.parse(Path(module.__file__).read_bytes() if module.__file__ else b"")


def _value(expression: ast.expr, module: ModuleType) -> object:
    match expression:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return getattr(module, name, None)
        case ast.Attribute(owner, name):
            return getattr(_value(owner, module), name, None)
    return None
