"""Sending one request to an MCP server, to call a tool or list them all, and explaining errors."""

import json
import logging
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import unquote

import httpx2
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from fanflow.call_chain import chain_headers
from fanflow.calls.connections import CONNECT_TIMEOUT
from fanflow.calls.http import Server
from fanflow.calls.mcp.listing import list_tools, new_client
from fanflow.calls.mcp.processes import client_of_process
from fanflow.calls.mcp.server import FOLLOW_UP, IS_ERROR, Mcp, find_tool, text_argument_of
from fanflow.calls.mcp.session import Session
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
from fanflow.calls.size_limit import MAX_REPLY_BYTES, ReplyTooLarge, SizeLimitedStream
from fanflow.errors import AgentError, FlowError
from fanflow.keys import key_hint, missing_key, read_key
from fanflow.log import hiding_logged_urls
from fanflow.state.attachments import File
from fanflow.urls import display_address, secrets_in
from fanflow.usage import NO_USAGE, UNKNOWN_CALL

ADDRESS_HINT = "check its URL, which usually ends in /mcp, and that it is running"

# Requests may share a session, whose HTTP hook must tell whose response it has.
_current_connection: ContextVar["_Connection"] = ContextVar("current_connection")

# The mcp package logs a traceback for many errors that we go on to raise with an explanation.
logging.getLogger("mcp.client").addHandler(logging.NullHandler())


async def start_process(request: Request) -> None:
    """Start the server if it is a command, so that start-up is not timed as part of a tool call."""
    if isinstance(request.callee, Mcp) and isinstance(request.callee.server, tuple):
        async with _Connection(request.callee).opened():
            pass


async def send_request(request: Request, session: Session | None) -> Reply:
    """Call the request's tool, or list the server's tools if it names none."""
    assert isinstance(request.callee, Mcp)
    connection = _Connection(request.callee, session)
    # A model's tool calls are not counted in usage, whether they go to a function or a server.
    usage = NO_USAGE if request.is_model_tool else UNKNOWN_CALL
    try:
        async with connection.opened() as client:
            if request.tool is None:
                return Reply("", await list_tools(client), usage=NO_USAGE)
            call = _call_for_model if request.is_model_tool else _call
            return replace(await call(request, client, connection), usage=usage)
    except BaseException as failure:  # `send` reads these attributes, on a cancellation too.
        is_accepted = connection.has_called_tool and getattr(failure, "may_be_accepted", True)
        vars(failure).update(may_be_accepted=is_accepted, usage=usage if is_accepted else None)
        raise


async def _call(request: Request, client: Client, connection: "_Connection") -> Reply:
    """Call a tool, and raise if it fails or its result does not fit its own schema."""
    result = await _result_of(request, client, connection)
    reply = _reply_of(result)
    if result.is_error:
        problem = f'the tool "{request.tool}" of {connection.name} failed'
        raise AgentError(f"{problem}{connection.quote_reason(reply.text)}")
    await client.session.validate_tool_result(str(request.tool), result)
    return reply


async def _call_for_model(request: Request, client: Client, connection: "_Connection") -> Reply:
    """Call a tool, and return any error of its own as the reply, so that the model can go on."""
    try:
        result = await _result_of(request, client, connection)
    except MCPError as error:
        if not connection.is_tool_error(error):
            raise
        reply = Reply(f"Error {error.code}: {error.message}", error.data)
    else:
        if not result.is_error:
            return _reply_of(result)
        reply = _reply_of(result)
    # The error goes to the model and into checkpoints, so it is masked.
    text, data = map(connection.mask_secrets, (reply.text, json.dumps(reply.data)))
    return replace(reply, text=text, data=_parsed_or_text(data), other_keys={IS_ERROR: True})


async def _result_of(
    request: Request, client: Client, connection: "_Connection"
) -> types.CallToolResult:
    assert isinstance(request.callee, Mcp)
    name, arguments = str(request.tool), request.data
    # Listing first also shows a lost connection while it is still safe to try again.
    tools = await list_tools(client)
    if not request.is_model_tool:
        tool = find_tool(name, tools, request.callee)
        if arguments is None:
            arguments = {text_argument_of(tool): request.messages[-1].text}
    connection.has_called_tool = True
    meta: Any = chain_headers() or None
    return await client.call_tool(name, arguments, meta=meta)


def _parsed_or_text(masked: str) -> Any:
    try:
        return json.loads(masked)
    except ValueError:  # The secret was a number.
        return masked


class _Connection:
    """The connection to an MCP server for one request.

    Without a `session`, a request to a URL opens its own, so the flow's callers never share one.
    """

    def __init__(self, server: Mcp, session: Session | None = None) -> None:
        self.name = f"the MCP server {server}"
        self.has_called_tool = False
        """Whether a tool call has been sent, so that the server may have acted on it."""
        self._server, self._session, self._was_open = server, session, False
        self._key = read_key(server.key_env) if server.key_env else ""
        self._secrets = [self._key]
        if isinstance(server.server, tuple):
            self._secrets += _secrets_in_command(server.server)
        self._last_response: httpx2.Response | None = None
        self._streams: list[SizeLimitedStream] = []
        if server.key_env and not self._key:
            raise missing_key(self.name, server.key_env)

    def quote_reason(self, text: str) -> str:
        return quote_reason(text, self._secrets)

    def mask_secrets(self, text: str) -> str:
        return mask_secrets(text, self._secrets)

    def is_tool_error(self, error: MCPError) -> bool:
        """Return whether the server answered a tool call with this JSON-RPC error.

        The mcp package also makes one up for a lost connection, and for any HTTP error.
        """
        if not self.has_called_tool or type(error) is not MCPError:
            return False
        response = self._last_response
        return not response or response.is_success or _is_rpc_error(response)

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Client]:
        """Yield a connected client, and convert any exception in the block to an AgentError."""
        address, token = self._server.server, _current_connection.set(self)
        try:
            is_url = isinstance(address, str)
            async with self._over_http() if is_url else client_of_process(self._server) as client:
                self._was_open = True
                yield client
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            raise (error if isinstance(error, FlowError) else self._to_agent_error(error)) from None
        finally:
            _current_connection.reset(token)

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
        session = self._session or Session()
        try:
            client = await session.client(partial(_http_client, server))
            try:
                with hiding_logged_urls():
                    yield client
            except MCPError as error:
                if not self._is_session_ended(error):
                    raise
                session.drop(client)  # The retry opens a new one.
                problem = f"{self.name} has ended the session{self.quote_reason(str(error))}"
                raise HttpFailure(problem, connected=False) from None
        finally:
            if not self._session:
                await session.close()

    def _is_session_ended(self, error: MCPError) -> bool:
        """Return whether the server no longer knows the session, as after a restart.

        The protocol says so with a 404, but many servers answer the next listing with a 400.
        """
        response = self._last_response
        if self._session and response and not self.has_called_tool and response.status_code == 400:
            return "Mcp-Session-Id" in response.request.headers
        return isinstance(error, SessionNotFoundError)

    async def receive(self, response: httpx2.Response) -> None:
        """Limit a response's size, and keep it, as the mcp package's errors lack its status."""
        self._streams.append(limited := SizeLimitedStream(response, self.name))
        response.stream = limited
        if response.is_error:
            await response.aread()
        if response.request.method == "POST":
            self._last_response = response
            self._secrets += secrets_in(str(response.url))  # A redirect may change the URL.

    @property
    def _access_hint(self) -> str:
        if variable := self._server.key_env:
            return key_hint(variable)
        return "name the variable that holds its key with key_env="

    def _to_agent_error(self, error: Exception) -> AgentError:
        if any(stream.size > MAX_REPLY_BYTES for stream in self._streams):
            return ReplyTooLarge(self.name)  # The mcp package reports it as a lost connection.
        if fault := environment_error(self.name, error):
            return fault
        connect_errors = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
        if any(isinstance(cause, connect_errors) for cause in causes_of(error)):
            return connection_error(self.name, error, f"{ADDRESS_HINT}{proxy_hint()}")
        response = self._last_response
        if response and not (response.is_success or _is_rpc_error(response)):
            return self._response_error(response)
        # If an idle process exited or an idle connection was closed, a retry is safe.
        was_idle = self._was_open and not self.has_called_tool
        if isinstance(error, ConnectionClosedError) and isinstance(self._server.server, tuple):
            problem, hint = f"{self.name} exited", "look at what it printed"
            if was_idle:
                return HttpFailure(problem, hint=hint, connected=False)
            return AgentError(problem, hint=hint)
        if isinstance(error, ConnectionClosedError):
            problem = f"the connection to {self.name} broke"
            is_stale = was_idle and self._session is not None
            return HttpFailure(problem, hint="look at its log", connected=not is_stale)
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
        body = response.text if response.is_error else ""
        message = f"{self.name} {problem}"
        return HttpFailure(message, hint=hint, status=status, retry_after=retry_after, body=body)


@asynccontextmanager
async def _http_client(server: Server) -> AsyncIterator[Client]:
    http = httpx2.AsyncClient(
        headers=dict(server.headers),
        verify=ssl_context(),
        timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT),  # The call has a deadline.
        event_hooks={"response": [_on_response]},
    )
    streams = streamable_http_client(
        str(server.url), http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
    )
    with hiding_logged_urls():
        async with http, new_client(streams) as client:
            yield client


async def _on_response(response: httpx2.Response) -> None:
    await _current_connection.get().receive(response)


def _is_rpc_error(response: httpx2.Response) -> bool:
    """Return whether a response with an error status holds a JSON-RPC error."""
    return response.status_code in (400, 422, 500) and b'"jsonrpc"' in response.content


def _secrets_in_command(command: Sequence[str]) -> Iterator[str]:
    """Yield what may be secret in a command: all its arguments, except for the names of options."""
    for word in " ".join(command[1:]).split():  # One argument may be a script for `sh -c`.
        yield word.partition("=")[2].strip("'\"")
        if not word.startswith("-"):
            yield word.strip("'\"")
        if "://" in word:
            yield from secrets_in(word.split("=", 1)[-1] if word.startswith("-") else word)


def _reply_of(result: types.CallToolResult) -> Reply:
    parts = list(_parts_of(result))
    text = "\n".join(each for each in parts if isinstance(each, str))
    return Reply(text, result.structured_content, [e for e in parts if not isinstance(e, str)])


def _parts_of(result: types.CallToolResult) -> Iterator[str | File]:
    for block in result.content:
        if FOLLOW_UP in (block.meta or ()):
            continue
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
