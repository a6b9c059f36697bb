"""Reaching an MCP server for one request, and saying what went wrong.

One request to an MCP server: a call of one tool, or else the list of them all.
"""

import logging
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import httpx2
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError

from fanflow.call_chain import chain_headers
from fanflow.calls.connections import CONNECT_TIMEOUT
from fanflow.calls.environment import (
    causes_of,
    connection_fault,
    environment_fault,
    proxy_advice,
    ssl_context,
)
from fanflow.calls.http import MAX_BYTES, Server
from fanflow.calls.mcp.processes import client_of_process
from fanflow.calls.mcp.server import IS_ERROR, ListedTool, Mcp, find_tool, text_argument_of
from fanflow.calls.request import Reply, Request
from fanflow.calls.retry import HttpFailure
from fanflow.calls.sanitize import mask_secrets, quote_reason
from fanflow.errors import AgentError, FlowError
from fanflow.keys import key_hint, key_in, missing_key
from fanflow.log import hiding_logged_urls
from fanflow.state.attachments import File
from fanflow.urls import display_address, secrets_in
from fanflow.usage import NO_USAGE, UNKNOWN_CALL

ADDRESS_HINT = "check its URL, which most often ends in /mcp, and that it is running"

# The package logs a traceback for much of what we then raise, and explain.
logging.getLogger("mcp.client").addHandler(logging.NullHandler())


class Connection:
    """A URL is connected to afresh, so that no session is shared between the flow's callers."""

    def __init__(self, server: Mcp) -> None:
        self.name = f"the MCP server {server}"
        self.has_called = False
        """Whether a tool's call has been sent, and so may have been acted on."""
        self._server, self._was_open = server, False
        self._key = key_in(server.key_env) if server.key_env else ""
        self._secrets = [self._key]
        if isinstance(server.server, tuple):
            self._secrets += _secrets_in_command(server.server)
        self._last: httpx2.Response | None = None
        if server.key_env and not self._key:
            raise missing_key(self.name, server.key_env)

    def quote_reason(self, words: str) -> str:
        return quote_reason(words, self._secrets)

    def mask_secrets(self, words: str) -> str:
        return mask_secrets(words, self._secrets)

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Client]:
        address = self._server.server
        try:
            is_url = isinstance(address, str)
            async with self._over_http() if is_url else client_of_process(self._server) as client:
                self._was_open = True
                yield client
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            raise (error if isinstance(error, FlowError) else self._explained(error)) from None

    @asynccontextmanager
    async def _over_http(self) -> AsyncIterator[Client]:
        place = Server.at(
            str(self._server.server),
            name=self.name,
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            address_hint=ADDRESS_HINT,
            access_hint=self._access_hint,
        )
        self._secrets += place.secrets
        http = httpx2.AsyncClient(
            headers=dict(place.headers),
            verify=ssl_context(),
            timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT),  # The call has a deadline.
            event_hooks={"response": [self._note]},
        )
        streams = streamable_http_client(
            str(place.url),
            http_client=http,
            max_sse_event_size=MAX_BYTES,
            keep_open_on_network_error=True,
        )
        with hiding_logged_urls():
            async with http, Client(streams, cache=None) as client:
                yield client

    async def _note(self, response: httpx2.Response) -> None:
        """The package's errors do not have the status."""
        if response.request.method == "POST":
            self._last = response
            self._secrets += secrets_in(str(response.url))  # It may have been redirected.

    @property
    def _access_hint(self) -> str:
        variable = self._server.key_env
        return key_hint(variable) if variable else "name its key's variable with key_env="

    def _explained(self, error: Exception) -> AgentError:
        if fault := environment_fault(self.name, error):
            return fault
        unconnected = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
        if any(isinstance(cause, unconnected) for cause in causes_of(error)):
            return connection_fault(self.name, error, f"{ADDRESS_HINT}{proxy_advice()}")
        if self._last and not self._last.is_success:
            return self._refusal(self._last)
        if isinstance(error, ConnectionClosedError) and isinstance(self._server.server, tuple):
            problem, hint = f"{self.name} exited", "look at what it printed"
            if self._was_open and not self.has_called:  # It died idle, and is started again.
                return HttpFailure(problem, hint=hint, connected=False)
            return AgentError(problem, hint=hint)
        if isinstance(error, ConnectionClosedError):
            return HttpFailure(f"the connection to {self.name} broke", hint="look at its log")
        if isinstance(error, MCPError):
            return AgentError(f"{self.name} reported an error{self.quote_reason(str(error))}")
        detail = f"{type(error).__name__}{self.quote_reason(str(error))}"
        return AgentError(f"{self.name} sent a reply that is not valid", hint=detail)

    def _refusal(self, response: httpx2.Response) -> HttpFailure:
        status, retry_after = response.status_code, response.headers.get("Retry-After", "")
        problem, hint = f"answered HTTP {status}", ADDRESS_HINT if status in (404, 405) else None
        if status in (401, 403):
            problem, hint = f"denied access (HTTP {status})", self._access_hint
        elif response.next_request:  # The package follows no redirect to another origin.
            problem = f"redirects to {display_address(str(response.next_request.url))}"
            hint = "if that is the server that you mean, give its URL"
        return HttpFailure(
            f"{self.name} {problem}", hint=hint, status=status, retry_after=retry_after
        )


def _secrets_in_command(command: Sequence[str]) -> Iterator[str]:
    """Every argument but an option's name, and of `NAME=value` the value."""
    for word in " ".join(command[1:]).split():  # One argument may be a script for `sh -c`.
        yield word.partition("=")[2].strip("'\"")
        if not word.startswith("-"):
            yield word.strip("'\"")
        if "://" in word:
            yield from secrets_in(word.split("=", 1)[-1] if word.startswith("-") else word)


MAX_PAGES = 100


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
            meta: Any = chain_headers() or None
            result = await client.call_tool(request.tool, arguments, meta=meta)
        reply = replace(_reply_of(result), usage=usage)
        if result.is_error and not request.is_for_a_model:
            problem = f'the tool "{request.tool}" of {connection.name} failed'
            raise AgentError(f"{problem}{connection.quote_reason(reply.text)}")
    except BaseException as failure:  # A cancellation too. `send` reads these two marks.
        is_accepted = connection.has_called and getattr(failure, "may_be_accepted", True)
        vars(failure).update(may_be_accepted=is_accepted, usage=usage if is_accepted else None)
        raise
    if result.is_error:  # A model is told of it, and it is stored with the tool loop.
        return replace(reply, text=connection.mask_secrets(reply.text), other_keys={IS_ERROR: True})
    return reply


async def _tools_of(client: Client) -> list[ListedTool]:
    tools, cursor = [], None
    for _ in range(MAX_PAGES):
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
