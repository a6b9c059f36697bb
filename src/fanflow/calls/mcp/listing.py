"""Listing an MCP server's tools, so that one with a broken description does not fail the others."""

from collections.abc import Awaitable, Callable
from typing import Any

from mcp import Client
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from fanflow.calls.mcp.server import ListedTool
from fanflow.log import log

MAX_TOOL_PAGES = 100

_STRICTEST_VERSION = "2025-11-25"  # Later versions of the protocol allow more in a schema.


def new_client(streams: Any, *middleware: Any) -> Client:
    """Return a client that repairs its server's list of tools, and validates no tool's result."""
    layers = [_repair_listing, *middleware]
    return Client(streams, cache=None, middleware=layers, validate_tool_results=False)


async def list_tools(client: Client) -> list[ListedTool]:
    """Return the tools on all the pages of a server's list."""
    tools, cursor = [], None
    for _ in range(MAX_TOOL_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            break
    return [
        ListedTool(name=t.name, description=t.description, schema=t.input_schema) for t in tools
    ]


async def _repair_listing(message: Any, send: Callable[[Any], Awaitable[Any]]) -> Any:
    """Repair or leave out each tool for which the mcp package would reject the whole list."""
    result = await send(message)
    if message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    return {**result, "tools": [*filter(None, map(_repaired, result["tools"]))]}


def _repaired(tool: Any) -> Any:
    if _is_valid(tool):
        return tool
    fields = tool if isinstance(tool, dict) else {}
    name, schema = fields.get("name"), fields.get("inputSchema") or {}
    essentials = {"name": name, "description": fields.get("description")}
    if isinstance(schema, dict):
        given = {key: value for key, value in schema.items() if value is not None}
        if _is_valid(repaired := {**essentials, "inputSchema": {"type": "object", **given}}):
            return repaired
    log.warning("an MCP server's tool %.80r is left out, as its schema is not valid", name)
    return None


def _is_valid(tool: object) -> bool:
    try:
        validate_server_result("tools/list", _STRICTEST_VERSION, {"tools": [tool]})
    except ValidationError:
        return False
    return True
