"""The transport to an MCP server."""

from functools import cache
from importlib import import_module

from fanflow.calls.request import OnChunk, Reply, Request, Transport
from fanflow.extras import needing_mcp
from fanflow.threads import in_thread


class McpTransport(Transport):
    async def prepare(self, request: Request) -> None:
        await in_thread(_import_package)  # A second, which other branches need not wait.
        from fanflow.calls.mcp.exchange import start

        await start(request)

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        from fanflow.calls.mcp.exchange import exchange

        return await exchange(request)


@cache
def _import_package() -> None:
    with needing_mcp("an Mcp"):
        import_module("fanflow.calls.mcp.exchange")
