"""The HTTP routes. The card and `/healthz` are open, and every protocol is behind the guard."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import partial
from hashlib import sha256
from typing import Any

from a2a.server.context import ServerCallContext
from a2a.server.routes import (
    DefaultServerCallContextBuilder,
    create_jsonrpc_routes,
    create_rest_routes,
)
from a2a.types import AgentCard
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Message

from fanflow.errors import FlowError
from fanflow.extras import import_with_mcp
from fanflow.runs.background import CANCEL_WAIT_SECONDS
from fanflow.runs.service import Service
from fanflow.server.a2a.agent_card import CARD_PATHS, address_of, card_at
from fanflow.server.a2a.bodies import with_integers_tagged
from fanflow.server.a2a.handler import CALL_STATE, CallState, Handler
from fanflow.server.guard import RETRY_SOON, Endpoint, Guard, GuardedEndpoint, Refusal
from fanflow.server.openai.routes import openai_routes

CARD_CACHE_SECONDS = 300


def create_routes(service: Service, card: AgentCard, *, anonymous: str) -> list[Route]:
    """Return a flow's routes. `anonymous` is every caller's name if there are no keys."""

    async def show_card(request: Request) -> Response:
        address = service.settings.public_url or address_of(request)
        return _cacheable(JSONResponse(card_at(address, card)), request)

    async def health(request: Request) -> Response:
        if reason := await service.unavailable_reason():
            return Refusal(503, reason, RETRY_SOON).response()
        return JSONResponse({"status": "ok"})

    guard = Guard(service.settings, anonymous)
    # The MCP specification requires the check of the origin.
    mcp = guard.protect(partial(_answer_mcp, service, card), always_check_origin=True)
    return [
        *(Route(path, show_card) for path in CARD_PATHS),
        Route("/healthz", health),
        Route("/mcp", mcp, methods=["GET", "POST", "DELETE"]),
        *openai_routes(service, card.name, guard),
        *(
            Route(each.path, guard.protect(_through_sdk(each.endpoint)), methods=each.methods)
            for each in _sdk_routes(service)
        ),
    ]


async def _answer_mcp(
    service: Service, card: AgentCard, request: Request, caller: str, body: bytes
) -> Response:
    try:  # The extra takes a second to import, so that is put off until the first request.
        await import_with_mcp("fanflow.server.mcp.transports", "/mcp")
    except FlowError as error:
        raise Refusal(404, f"{error}; {error.hint}") from None
    from fanflow.server.mcp.tool import mcp_server
    from fanflow.server.mcp.transports import McpResponse

    return McpResponse(mcp_server(service, card, caller), body)


def _cacheable(response: Response, request: Request) -> Response:
    tag = f'"{sha256(response.body).hexdigest()[:32]}"'
    known = request.headers.get("if-none-match", "")
    response = Response(status_code=304) if tag in known or known == "*" else response
    response.headers.update({"ETag": tag, "Cache-Control": f"max-age={CARD_CACHE_SECONDS}"})
    return response


def _sdk_routes(service: Service) -> list[Route]:
    options: dict[str, Any] = {
        "request_handler": Handler(service),
        "context_builder": _ContextBuilder(),
        "enable_v0_3_compat": True,
        "shutdown_grace_period": service.settings.drain_seconds + CANCEL_WAIT_SECONDS,
    }
    routes = [*create_jsonrpc_routes(rpc_url="/", **options), *create_rest_routes(**options)]
    # The SDK also adds a mount for tenants, which are not served.
    return [route for route in routes if isinstance(route, Route)]


class _ContextBuilder(DefaultServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        context = super().build(request)
        context.state[CALL_STATE] = request.scope[CALL_STATE]
        return context


def _through_sdk(endpoint: Endpoint) -> GuardedEndpoint:
    """Adapt one of the A2A SDK's endpoints to the guard, which has already read the body."""

    async def answer(request: Request, caller: str, body: bytes) -> Response:
        async def receive() -> Message:
            return {"type": "http.request", "body": with_integers_tagged(body)}

        call = request.scope[CALL_STATE] = CallState(caller)
        response = await _with_stream_started(await endpoint(Request(request.scope, receive)))
        if call.unavailable_reason:  # The SDK gives every JSON-RPC error the status 200.
            raise Refusal(503, call.unavailable_reason, RETRY_SOON)
        return response

    return answer


async def _with_stream_started(response: Any) -> Response:
    """Read a stream's first event, so that the request can still be refused with an HTTP status.

    A 0.3 stream does not reach the handler until it is read.
    """
    if hasattr(response, "body_iterator"):
        events = response.body_iterator
        response.body_iterator = _prepend(await anext(events), events)
    started: Response = response
    return started


async def _prepend(first: object, rest: Any) -> AsyncIterator[object]:
    async with aclosing(rest):
        yield first
        async for each in rest:
            yield each
