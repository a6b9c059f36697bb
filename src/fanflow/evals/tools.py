"""Names the tools that an evaluation may really run, before it does, and counts their runs."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from fanflow.calls.function_tools import ToolRequest, is_recorded
from fanflow.calls.mcp.langchain_tools import McpTool
from fanflow.calls.mcp.server import Mcp
from fanflow.calls.models.output_type import ANSWER_TOOL
from fanflow.calls.request import OnChunk, Reply, Request, Transport
from fanflow.calls.send import TransportWrapper
from fanflow.engine.flow_graph import FlowGraph, graph_model_of
from fanflow.graph.model import Chain
from fanflow.graphfile.runtime.nodes import ModelWork


class ToolLog:
    """An interceptor that announces tools, and counts the requests that are really sent.

    Before the first request, `announce` is called with the names in `expected`. It is called with
    the name of any other tool before the first request that offers or calls that tool.
    `on_first_request` is called once, before anything is paid for.
    """

    def __init__(self, announce: Callable[[list[str]], None]) -> None:
        self.expected: list[str] = []
        self.requests = 0
        self.runs: Counter[str] = Counter()
        self.on_first_request: Callable[[], None] | None = None
        self._announce = announce
        self._announced: set[str] = set()

    def __call__(self, request: Request, transport: Transport) -> Transport:
        return _LoggingTransport(transport, self)

    def announce_new(self, request: Request) -> None:
        """Announce the tools that are expected or in the request, unless that was done before."""
        names = [*self.expected, *tool_names(request.tools), *filter(None, [_called_by(request)])]
        if new := [name for name in dict.fromkeys(names) if name not in self._announced]:
            self._announced.update(new)
            self._announce(new)
        if callback := self.on_first_request:
            self.on_first_request = None
            callback()


def tool_names(tools: Iterable[object]) -> Iterator[str]:
    """Yield the names of the function and MCP tools among an Agent's or a request's tools.

    A dict is skipped, as it is an output schema, or a tool that the provider runs.
    """
    for tool in tools:
        name = getattr(tool, "name", None) or getattr(tool, "__name__", None)
        if isinstance(tool, Mcp):
            yield mcp_tool_name(tool)
        elif isinstance(tool, McpTool):
            yield mcp_tool_name(tool.request.callee, tool.request.tool)
        elif name and name != ANSWER_TOOL and is_recorded(tool):
            yield name


def mcp_tool_name(server: Mcp, tool: str | None = None) -> str:
    """Return how to show one tool of an MCP server, or all of them."""
    return f"{tool or 'any tool'} (MCP, {server})"


def graph_file_tools(action: object) -> Iterator[str]:
    """Yield the names of the tools that graph files' nodes have, at any depth of a graph."""
    if isinstance(action, ModelWork):
        caller = action.caller
        yield from tool_names([*map(caller.supplied.get, caller.tools), *caller.servers])
    elif isinstance(action, Chain):
        for step in action.steps:
            yield from graph_file_tools(step)
    elif isinstance(action, FlowGraph):
        for node in graph_model_of(action).nodes:
            if not node.side_effects:
                yield from graph_file_tools(node.action)


class _LoggingTransport(TransportWrapper):
    def __init__(self, inner: Transport, log: ToolLog) -> None:
        super().__init__(inner)
        self._log = log

    async def prepare(self, request: Request) -> None:
        self._log.announce_new(request)
        await self.inner.prepare(request)

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        self._log.requests += 1
        if tool := _called_by(request):
            self._log.runs[tool] += 1
        return await self.inner.send(request, on_chunk)


def _called_by(request: Request) -> str | None:
    if isinstance(request.callee, Mcp) and request.tool:
        return mcp_tool_name(request.callee, request.tool)
    return request.tool if isinstance(request, ToolRequest) else None
