"""Offering the tools of an Agent's MCP servers to its model, as LangChain tools."""

import json
import re
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import Any, NoReturn

from langchain_core.messages import HumanMessage
from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import SkipValidation

from fanflow.calls.function_tools import UNRECORDED
from fanflow.calls.mcp.server import IS_ERROR, ListedTool, Mcp
from fanflow.calls.mcp.session import Session
from fanflow.calls.mcp.transport import McpTransport
from fanflow.calls.models.agent import Agent
from fanflow.calls.models.content import tool_result_content, unshown_file
from fanflow.calls.request import Reply, Request
from fanflow.calls.send import send
from fanflow.errors import AgentError
from fanflow.log import log
from fanflow.state.json_values import as_json

MAX_NAME_LENGTH = 64  # Every provider accepts this many letters, digits, _ and - in a tool name.

_JSON_LAYOUT = str.maketrans("", "", ' \t\r\n",[]')


@asynccontextmanager
async def tools_of(
    servers: Iterable[Mcp], call: Request, taken: Collection[str]
) -> AsyncIterator[list[BaseTool]]:
    """Yield the servers' tools as LangChain tools. Inside the block, each server has one session.

    Their requests share the timeout of `call`, the request to the model. `taken` holds the names of
    the Agent's other tools, with which these must not clash.
    """
    timing: Any = {"timeout": call.timeout, "timeout_hint": call.timeout_hint, "began": call.began}
    tools: dict[str, BaseTool] = {}
    async with AsyncExitStack() as sessions:
        for server in dict.fromkeys(servers):
            session = Session()
            sessions.push_async_callback(session.close)
            ask = Request(callee=server, messages=[HumanMessage("")], is_model_tool=True, **timing)
            for listed in (await send(ask, McpTransport(session))).data:
                tool = _tool_for(listed, replace(ask, tool=listed["name"]), session, call.callee)
                if tool.name in tools or tool.name in taken:
                    raise AgentError(
                        f'the MCP server {server} has a tool "{tool.name}", '
                        "and the Agent has another of that name",
                        hint="rename your own tool, or give the two to different Agents",
                    )
                if _has_valid_schema(tool):
                    tools[tool.name] = tool
                else:
                    tool.warn_of_schema("is not valid")
        yield list(tools.values())


class McpTool(BaseTool):
    """A LangChain tool that calls one tool of an MCP server.

    It is not a StructuredTool, which would intercept an argument named `config`.
    """

    request: SkipValidation[Any]
    session: SkipValidation[Session]
    agent: SkipValidation[Any]

    def warn_of_schema(self, problem: str) -> None:
        """Log that the model is not offered this tool, because of its schema."""
        message = 'the tool "%s" of %s is left out, as its schema %s'
        log.warning(message, self.name, self.request.name, problem)

    async def _arun(self, /, **arguments: Any) -> Any:
        request = replace(self.request, data=arguments, messages=[HumanMessage(as_json(arguments))])
        reply = await send(request, McpTransport(self.session))
        assert isinstance(self.agent, Agent)
        if reply.other_keys.get(IS_ERROR):
            files = (unshown_file(dict(each)) for each in reply.files)
            raise ToolException("\n\n".join(filter(None, (_text_and_data(reply), *files))))
        return tool_result_content(self.agent, _text_and_data(reply), [*map(dict, reply.files)])

    def _run(self) -> NoReturn:
        raise NotImplementedError("the tool loop is async")


def _tool_for(listed: ListedTool, request: Request, session: Session, agent: object) -> McpTool:
    name = re.sub(r"[^\w-]", "_", listed["name"], flags=re.ASCII)[:MAX_NAME_LENGTH]
    return McpTool(
        name=name,
        description=listed["description"] or name,
        args_schema={"properties": {}, **listed["schema"]},
        handle_tool_error=True,
        metadata={UNRECORDED: True},  # Its request to the server is recorded instead.
        request=request,
        session=session,
        agent=agent,
    )


def _has_valid_schema(tool: McpTool) -> bool:
    """Return whether a tool's arguments have a JSON Schema, with no dangling `$ref`."""
    from jsonschema import Draft7Validator  # Takes 0.1 s to import.

    try:
        convert_to_openai_tool(tool)
    except (LookupError, TypeError, ValueError):
        return False
    # Draft 7 ignores the keywords of later drafts, and still has the tuples that they dropped.
    return bool(Draft7Validator(Draft7Validator.META_SCHEMA).is_valid(tool.args_schema))


def _text_and_data(reply: Reply) -> str:
    """Return a result's text, and its structured content unless the text already is that."""
    if reply.data is None:
        return reply.text
    # Most servers wrap a result that is not an object.
    is_wrapped = isinstance(reply.data, dict) and reply.data.keys() == {"result"}
    value = reply.data["result"] if is_wrapped else reply.data
    written = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if reply.text and reply.text.translate(_JSON_LAYOUT) == written.translate(_JSON_LAYOUT):
        return reply.text
    return "\n\n".join(filter(None, (reply.text, as_json(reply.data))))
