"""The transport to an MCP server."""

from fanflow.calls.request import OnChunk, Reply, Request, Transport
from fanflow.extras import import_with_mcp


class McpTransport(Transport):
    async def prepare(self, request: Request) -> None:
        await import_with_mcp("fanflow.calls.mcp.client", "an Mcp")
        from fanflow.calls.mcp.client import start

        await start(request)

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        from fanflow.calls.mcp.client import exchange

        return await exchange(request)
