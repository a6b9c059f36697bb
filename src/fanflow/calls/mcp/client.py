"""Sending one request to an MCP server, to call a tool or list them all, and explaining errors."""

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
from fanflow.calls.http import MAX_REPLY_BYTES, Server
from fanflow.calls.mcp.processes import client_of_process
from fanflow.calls.mcp.server import IS_ERROR, ListedTool, Mcp, find_tool, text_argument_of
from fanflow.calls.proxy_and_tls import (
    causes_of,
    connection_error,
    environment_error,
    proxy_hint,
    ssl_context,
)
from fanflow.calls.request import Reply, Request
from fanflow.calls.retry import HttpFailure
from fanflow.calls.sanitize import mask_secrets, quote_reason
from fanflow.errors import AgentError, FlowError
from fanflow.keys import key_hint, missing_key, read_key
from fanflow.log import hiding_logged_urls
from fanflow.state.attachments import File
from fanflow.urls import display_address, secrets_in
from fanflow.usage import NO_USAGE, UNKNOWN_CALL

ADDRESS_HINT = "check its URL, which usually ends in /mcp, and that it is running"
MAX_TOOL_PAGES = 100

# The mcp package logs a traceback for many errors that we go on to raise with an explanation.
logging.getLogger("mcp.client").addHandler(logging.NullHandler())


async def start_process(request: Request) -> None:
    """Start the server if it is a command, so that start-up is not timed as part of a tool call."""
    if isinstance(request.callee, Mcp) and isinstance(request.callee.server, tuple):
        async with _Connection(request.callee).opened():
            pass


async def send_request(request: Request) -> Reply:
    """Call the request's tool, or list the server's tools if it names none."""
    assert isinstance(request.callee, Mcp)
    connection = _Connection(request.callee)
    # A model's tool calls are not counted in usage, whether they go to a function or a server.
    usage = NO_USAGE if request.is_model_tool else UNKNOWN_CALL
    try:
        async with connection.opened() as client:
            tools = await _list_tools(client)
            if request.tool is None:
                return Reply("", tools, usage=NO_USAGE)
            tool, arguments = find_tool(request.tool, tools, request.callee), request.data
            if arguments is None:
                arguments = {text_argument_of(tool): request.messages[-1].text}
            connection.has_called_tool = True
            meta: Any = chain_headers() or None
            result = await client.call_tool(request.tool, arguments, meta=meta)
        reply = replace(_reply_of(result), usage=usage)
        if result.is_error and not request.is_model_tool:
            problem = f'the tool "{request.tool}" of {connection.name} failed'
            raise AgentError(f"{problem}{connection.quote_reason(reply.text)}")
    except BaseException as failure:  # `send` reads these attributes, on a cancellation too.
        is_accepted = connection.has_called_tool and getattr(failure, "may_be_accepted", True)
        vars(failure).update(may_be_accepted=is_accepted, usage=usage if is_accepted else None)
        raise
    if result.is_error:  # The error goes to the model and into checkpoints, so it is masked.
        return replace(reply, text=connection.mask_secrets(reply.text), other_keys={IS_ERROR: True})
    return reply


class _Connection:
    """The connection to an MCP server for one request.

    Each request to a URL opens a new session, so that the flow's callers never share one.
    """

    def __init__(self, server: Mcp) -> None:
        self.name = f"the MCP server {server}"
        self.has_called_tool = False
        """Whether a tool call has been sent, so that the server may have acted on it."""
        self._server, self._was_open = server, False
        self._key = read_key(server.key_env) if server.key_env else ""
        self._secrets = [self._key]
        if isinstance(server.server, tuple):
            self._secrets += _secrets_in_command(server.server)
        self._last_response: httpx2.Response | None = None
        if server.key_env and not self._key:
            raise missing_key(self.name, server.key_env)

    def quote_reason(self, text: str) -> str:
        return quote_reason(text, self._secrets)

    def mask_secrets(self, text: str) -> str:
        return mask_secrets(text, self._secrets)

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Client]:
        """Yield a connected client, and convert any exception in the block to an AgentError."""
        address = self._server.server
        try:
            is_url = isinstance(address, str)
            async with self._over_http() if is_url else client_of_process(self._server) as client:
                self._was_open = True
                yield client
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            raise (error if isinstance(error, FlowError) else self._to_agent_error(error)) from None

    @asynccontextmanager
    async def _over_http(self) -> AsyncIterator[Client]:
        server = Server.at(
            str(self._server.server),
            name=self.name,
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            address_hint=ADDRESS_HINT,
            access_hint=self._access_hint,
        )
        self._secrets += server.secrets
        http = httpx2.AsyncClient(
            headers=dict(server.headers),
            verify=ssl_context(),
            timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT),  # The call has a deadline.
            event_hooks={"response": [self._remember_response]},
        )
        streams = streamable_http_client(
            str(server.url),
            http_client=http,
            max_sse_event_size=MAX_REPLY_BYTES,
            keep_open_on_network_error=True,
        )
        with hiding_logged_urls():
            async with http, Client(streams, cache=None) as client:
                yield client

    async def _remember_response(self, response: httpx2.Response) -> None:
        """Keep the latest response to a POST, because the mcp package's errors lack its status."""
        if response.request.method == "POST":
            self._last_response = response
            self._secrets += secrets_in(str(response.url))  # A redirect may change the URL.

    @property
    def _access_hint(self) -> str:
        if variable := self._server.key_env:
            return key_hint(variable)
        return "name the variable that holds its key with key_env="

    def _to_agent_error(self, error: Exception) -> AgentError:
        if fault := environment_error(self.name, error):
            return fault
        connect_errors = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
        if any(isinstance(cause, connect_errors) for cause in causes_of(error)):
            return connection_error(self.name, error, f"{ADDRESS_HINT}{proxy_hint()}")
        if self._last_response and not self._last_response.is_success:
            return self._response_error(self._last_response)
        if isinstance(error, ConnectionClosedError) and isinstance(self._server.server, tuple):
            problem, hint = f"{self.name} exited", "look at what it printed"
            # The process exited while idle, so a retry is safe and will start it again.
            if self._was_open and not self.has_called_tool:
                return HttpFailure(problem, hint=hint, connected=False)
            return AgentError(problem, hint=hint)
        if isinstance(error, ConnectionClosedError):
            return HttpFailure(f"the connection to {self.name} broke", hint="look at its log")
        if isinstance(error, MCPError):
            return AgentError(f"{self.name} reported an error{self.quote_reason(str(error))}")
        detail = f"{type(error).__name__}{self.quote_reason(str(error))}"
        return AgentError(f"{self.name} sent a reply that is not valid", hint=detail)

    def _response_error(self, response: httpx2.Response) -> HttpFailure:
        status, retry_after = response.status_code, response.headers.get("Retry-After", "")
        problem, hint = f"answered HTTP {status}", ADDRESS_HINT if status in (404, 405) else None
        if status in (401, 403):
            problem, hint = f"denied access (HTTP {status})", self._access_hint
        elif response.next_request:  # The mcp package follows no redirect to another origin.
            problem = f"redirects to {display_address(str(response.next_request.url))}"
            hint = "if that is the server that you mean, give its URL"
        return HttpFailure(
            f"{self.name} {problem}", hint=hint, status=status, retry_after=retry_after
        )


def _secrets_in_command(command: Sequence[str]) -> Iterator[str]:
    """Yield what may be secret in a command: all its arguments, except for the names of options."""
    for word in " ".join(command[1:]).split():  # One argument may be a script for `sh -c`.
        yield word.partition("=")[2].strip("'\"")
        if not word.startswith("-"):
            yield word.strip("'\"")
        if "://" in word:
            yield from secrets_in(word.split("=", 1)[-1] if word.startswith("-") else word)


async def _list_tools(client: Client) -> list[ListedTool]:
    tools, cursor = [], None
    for _ in range(MAX_TOOL_PAGES):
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
