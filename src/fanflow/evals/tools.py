"""The tools that an evaluation may really call: naming them beforehand, and counting their runs."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from fanflow.calls.function_tools import ToolRequest, is_recorded
from fanflow.calls.mcp.for_models import McpTool
from fanflow.calls.mcp.server import Mcp
from fanflow.calls.models.output_type import ANSWER
from fanflow.calls.request import OnChunk, Reply, Request, Transport
from fanflow.engine.flow_graph import FlowGraph, graph_model_of
from fanflow.graph.model import Chain
from fanflow.graphfile.runtime.nodes import ModelWork


class ToolLog:
    """A stand-in for the requests that are really sent.

    Before the first one, `announce` is given the names in `expected`. It is given any other tool's
    before the first request that offers or calls that tool.
    """

    def __init__(self, announce: Callable[[list[str]], None]) -> None:
        self.expected: list[str] = []
        self.requests = 0
        self.runs: Counter[str] = Counter()
        self._announce = announce
        self._announced: set[str] = set()

    def __call__(self, request: Request, real: Transport) -> Transport:
        return _Logged(self, real)

    def before(self, request: Request) -> None:
        names = [*self.expected, *names_of(request.tools), *filter(None, [_called_by(request)])]
        if new := [name for name in dict.fromkeys(names) if name not in self._announced]:
            self._announced.update(new)
            self._announce(new)


@dataclass
class _Logged(Transport):
    log: ToolLog
    real: Transport

    async def prepare(self, request: Request) -> None:
        self.log.before(request)
        await self.real.prepare(request)

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        self.log.requests += 1
        if tool := _called_by(request):
            self.log.runs[tool] += 1
        return await self.real.send(request, on_chunk)


def names_of(tools: Iterable[object]) -> Iterator[str]:
    """Of an Agent's or a request's tools. A dict is a schema, or a tool that the provider runs."""
    for tool in tools:
        name = getattr(tool, "name", None) or getattr(tool, "__name__", None)
        if isinstance(tool, Mcp):
            yield mcp_name(tool)
        elif isinstance(tool, McpTool):
            yield mcp_name(tool.request.callee, tool.request.tool)
        elif name and name != ANSWER and is_recorded(tool):
            yield name


def mcp_name(server: Mcp, tool: str | None = None) -> str:
    return f"{tool or 'any tool'} (MCP, {server})"


def graph_file_tools(action: object) -> Iterator[str]:
    """The names of the tools that the nodes of graph files have, at any depth of a graph."""
    if isinstance(action, ModelWork):
        caller = action.caller
        yield from names_of([*map(caller.box.get, caller.tools), *caller.servers])
    elif isinstance(action, Chain):
        for step in action.steps:
            yield from graph_file_tools(step)
    elif isinstance(action, FlowGraph):
        for node in graph_model_of(action).nodes:
            if not node.side_effects:
                yield from graph_file_tools(node.action)


def _called_by(request: Request) -> str | None:
    if isinstance(request.callee, Mcp) and request.tool:
        return mcp_name(request.callee, request.tool)
    return request.tool if isinstance(request, ToolRequest) else None
