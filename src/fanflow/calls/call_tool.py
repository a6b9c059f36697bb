"""Calling one tool of an MCP server."""

import json
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import HumanMessage

from fanflow.calls.journal import journaled
from fanflow.calls.mcp.server import Mcp
from fanflow.calls.mcp.transport import McpTransport
from fanflow.calls.request import Request
from fanflow.calls.sanitize import repair_surrogates
from fanflow.calls.send import send
from fanflow.errors import AgentError
from fanflow.state.attachments import Attachments
from fanflow.state.json_values import to_jsonable

TIMEOUT = 120.0


async def call_tool(
    mcp: Mcp,
    name: str,
    arguments: Mapping[str, Any] | str | None = None,
    *,
    timeout: float | None = TIMEOUT,
) -> dict[str, Any]:
    """Call a tool of an MCP server. A string for `arguments` fills its one required argument.

    Returns `output_text`, with `output_data` and `files` where the tool gave them.
    """
    if not (isinstance(mcp, Mcp) and isinstance(name, str)):
        hint = 'write it as in call_tool(Mcp("http://localhost:9001/mcp"), "search", {…})'
        raise AgentError("call_tool needs an Mcp and a tool's name", hint=hint)
    if not isinstance(arguments, Mapping | str | None):
        problem = f"a tool's arguments cannot be a {type(arguments).__name__}"
        raise AgentError(problem, hint="give a dict or a string")
    if isinstance(arguments, str):
        text, data = repair_surrogates(arguments), None
    else:
        text = repair_surrogates(
            json.dumps(dict(arguments or {}), default=to_jsonable, ensure_ascii=False)
        )
        data = to_jsonable(json.loads(text))
    request = Request(
        callee=mcp,
        tool=name,
        messages=[HumanMessage(text)],
        data=data,
        timeout=timeout,
        timeout_hint="give call_tool a longer `timeout`",
    )

    async def call() -> dict[str, Any]:
        return (await send(request, McpTransport())).as_result()

    return await journaled(request, (name, text), Attachments(data=None, files=[]), call)
