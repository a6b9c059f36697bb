"""The endpoint `/mcp`. The extra takes a second to import, which waits for the first request."""

from a2a.types import AgentCard
from starlette.requests import Request
from starlette.responses import Response

from fanflow.errors import FlowError
from fanflow.extras import import_with_mcp
from fanflow.runs.service import Service
from fanflow.server.guard import Refusal


async def answer_mcp(
    service: Service, card: AgentCard, request: Request, caller: str, body: bytes
) -> Response:
    try:
        await import_with_mcp("fanflow.server.mcp.response", "/mcp")
    except FlowError as error:
        raise Refusal(404, f"{error}; {error.hint}") from None
    from fanflow.server.mcp.response import McpResponse
    from fanflow.server.mcp.tool import server_of

    return McpResponse(server_of(service, card, caller), body)
