"""A server's tools as it lists them, and finding one's way among them."""

from collections.abc import Sequence
from typing import Any, TypedDict

from fanflow.calls.mcp.server import Mcp
from fanflow.calls.sanitize import quoted
from fanflow.errors import AgentError, did_you_mean

IS_ERROR = "is_error"  # In the reply of a tool that failed, where a model is to be told of that.


class ListedTool(TypedDict):
    name: str
    description: str | None
    schema: dict[str, Any]


def find_tool(name: str, tools: Sequence[ListedTool], server: Mcp) -> ListedTool:
    by_name = {each["name"]: each for each in tools}
    if name not in by_name:
        hint = did_you_mean(name, by_name) or f"it has{quoted(', '.join(by_name) or 'none', ())}"
        problem = f'the MCP server {server} has no tool "{name}"'
        raise AgentError(problem, code="UNKNOWN_TOOL", hint=hint)
    return by_name[name]


def text_argument_of(tool: ListedTool) -> str:
    """The one argument that it needs, or else the one that it has."""
    arguments = tool["schema"].get("properties") or {}
    match list(tool["schema"].get("required") or arguments):
        case [str(name)]:
            return name
    raise AgentError(
        f'the tool "{tool["name"]}" does not take a text alone',
        hint=f"give call_tool a dict of its arguments{quoted(', '.join(arguments) or 'none', ())}",
    )
