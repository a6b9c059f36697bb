"""The endpoint `/mcp`. The extra takes a second to import, which waits for the first request."""

from a2a.types import AgentCard
from starlette.requests import Request
from starlette.responses import Response

from fanflow.errors import FlowError
from fanflow.extras import import_with_mcp
from fanflow.runs.service import Service
from fanflow.server.auth import FOREIGN, is_foreign, refusal


async def answer_mcp(request: Request, service: Service, card: AgentCard, caller: str) -> Response:
    if is_foreign(request, service.settings):  # MCP asks for this even where there are keys.
        return refusal(403, FOREIGN)
    try:
        await import_with_mcp("fanflow.server.mcp.response", "/mcp")
    except FlowError as error:
        return refusal(404, f"{error}; {error.hint}")
    from fanflow.server.mcp.response import McpResponse
    from fanflow.server.mcp.tool import server_of

    return McpResponse(server_of(service, card, caller), await request.body())
