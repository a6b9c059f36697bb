"""The transport for MCP servers. It can be imported without the `mcp` extra."""

from dataclasses import dataclass

from fanflow.calls.mcp.session import Session
from fanflow.calls.request import OnChunk, Reply, Request, Transport
from fanflow.extras import import_with_mcp


@dataclass
class McpTransport(Transport):
    """Sends one request to an MCP server, importing the `mcp` extra on first use."""

    session: Session | None = None
    """The session to use with a server at a URL. Without one, the request has its own."""

    async def prepare(self, request: Request) -> None:
        await import_with_mcp("fanflow.calls.mcp.client", "an Mcp")
        from fanflow.calls.mcp.client import start_process

        await start_process(request)

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        from fanflow.calls.mcp.client import send_request

        return await send_request(request, self.session)
