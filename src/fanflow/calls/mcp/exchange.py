"""One request to an MCP server: a call of one tool, or else the list of them all."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from mcp import Client, types

from fanflow.call_chain import onward
from fanflow.calls.mcp.client import Connection
from fanflow.calls.mcp.server import Mcp
from fanflow.calls.mcp.tools import IS_ERROR, ListedTool, find_tool, text_argument_of
from fanflow.calls.request import Reply, Request
from fanflow.errors import AgentError
from fanflow.state.attachments import File
from fanflow.usage import NO_USAGE, UNKNOWN_CALL

MOST_PAGES = 100


async def start(request: Request) -> None:
    """A command's start-up is no part of how long its tool takes."""
    if isinstance(request.callee, Mcp) and isinstance(request.callee.server, tuple):
        async with Connection(request.callee).opened():
            pass


async def exchange(request: Request) -> Reply:
    assert isinstance(request.callee, Mcp)
    connection = Connection(request.callee)
    # A model's tools count for nothing, whether they are functions or a server's.
    usage = NO_USAGE if request.is_for_a_model else UNKNOWN_CALL
    try:
        async with connection.opened() as client:
            tools = await _tools_of(client)
            if request.tool is None:
                return Reply("", tools, usage=NO_USAGE)
            tool, arguments = find_tool(request.tool, tools, request.callee), request.data
            if arguments is None:
                arguments = {text_argument_of(tool): request.messages[-1].text}
            connection.has_called = True
            meta: Any = onward() or None
            result = await client.call_tool(request.tool, arguments, meta=meta)
        reply = replace(_reply_of(result), usage=usage)
        if result.is_error and not request.is_for_a_model:
            problem = f'the tool "{request.tool}" of {connection.name} failed'
            raise AgentError(f"{problem}{connection.quoted(reply.text)}")
    except BaseException as failure:  # A cancellation too. `send` reads these two marks.
        is_accepted = connection.has_called and getattr(failure, "may_be_accepted", True)
        vars(failure).update(may_be_accepted=is_accepted, usage=usage if is_accepted else None)
        raise
    if result.is_error:  # A model is told of it, and it is stored with the tool loop.
        return replace(reply, text=connection.masked(reply.text), other_keys={IS_ERROR: True})
    return reply


async def _tools_of(client: Client) -> list[ListedTool]:
    tools, cursor = [], None
    for _ in range(MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            break
    return [
        ListedTool(name=t.name, description=t.description, schema=t.input_schema) for t in tools
    ]


def _reply_of(result: types.CallToolResult) -> Reply:
    parts = list(_parts_of(result))
    text = "\n".join(each for each in parts if isinstance(each, str))
    return Reply(text, result.structured_content, [e for e in parts if not isinstance(e, str)])


def _parts_of(result: types.CallToolResult) -> Iterator[str | File]:
    for block in result.content:
        match block.resource if isinstance(block, types.EmbeddedResource) else block:
            case types.TextContent(text=text) | types.TextResourceContents(text=text):
                yield text
            case types.ImageContent() | types.AudioContent() as media:
                yield _file(base64=media.data, media_type=media.mime_type)
            case types.BlobResourceContents() as blob:
                name = unquote(blob.uri.rpartition("/")[2])
                yield _file(base64=blob.blob, media_type=blob.mime_type, filename=name)
            case types.ResourceLink() as link:
                yield _file(url=link.uri, media_type=link.mime_type, filename=link.name)


def _file(**fields: Any) -> File:
    return {name: value for name, value in fields.items() if value is not None}
