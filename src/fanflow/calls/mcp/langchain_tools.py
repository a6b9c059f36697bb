"""Offering the tools of an Agent's MCP servers to its model, as LangChain tools."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any, NoReturn

from langchain_core.messages import HumanMessage
from langchain_core.tools import BaseTool, ToolException
from pydantic import SkipValidation

from fanflow.calls.function_tools import UNRECORDED
from fanflow.calls.mcp.server import IS_ERROR, Mcp
from fanflow.calls.mcp.transport import McpTransport
from fanflow.calls.request import Request
from fanflow.calls.send import send
from fanflow.errors import AgentError
from fanflow.state.json_values import as_json
from fanflow.state.merging import display_text

MAX_NAME_LENGTH = 64  # Every provider accepts this many letters, digits, _ and - in a tool name.


async def tools_of(servers: Iterable[Mcp], call: Request, taken: Collection[str]) -> list[BaseTool]:
    """List the servers' tools, and return them as LangChain tools.

    Their requests share the timeout of `call`, the request to the model. `taken` holds the names of
    the Agent's other tools, with which these must not clash.
    """
    timing: Any = {"timeout": call.timeout, "timeout_hint": call.timeout_hint, "began": call.began}
    tools: dict[str, BaseTool] = {}
    for server in dict.fromkeys(servers):
        listing = Request(callee=server, messages=[HumanMessage("")], is_model_tool=True, **timing)
        for listed in (await send(listing, McpTransport())).data:
            name = re.sub(r"[^\w-]", "_", listed["name"], flags=re.ASCII)[:MAX_NAME_LENGTH]
            if name in tools or name in taken:
                raise AgentError(
                    f'the MCP server {server} has a tool "{name}", '
                    "and the Agent has another of that name",
                    hint="rename your own tool, or give the two to different Agents",
                )
            tools[name] = McpTool(
                name=name,
                description=listed["description"] or name,
                args_schema={"properties": {}, **listed["schema"]},
                handle_tool_error=True,
                metadata={UNRECORDED: True},  # Its request to the server is recorded instead.
                request=replace(listing, tool=listed["name"]),
            )
    return list(tools.values())


class McpTool(BaseTool):
    """A LangChain tool that calls one tool of an MCP server.

    It is not a StructuredTool, which would intercept an argument named `config`.
    """

    request: SkipValidation[Any]

    async def _arun(self, /, **arguments: Any) -> str:
        request = replace(self.request, data=arguments, messages=[HumanMessage(as_json(arguments))])
        reply = await send(request, McpTransport())
        text = display_text(replace(reply, other_keys={}).as_result())
        if reply.other_keys.get(IS_ERROR):
            raise ToolException(text)
        return text

    def _run(self) -> NoReturn:
        raise NotImplementedError("the tool loop is async")
