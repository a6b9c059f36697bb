"""The HTTP routes: the card and health, and behind the guard, A2A's and MCP's.

The endpoint `/mcp`. The extra takes a second to import, which waits for the first request.
"""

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
from fanflow.runs.run import ANYONE, LOCAL
from fanflow.runs.runner import STOP_WAIT
from fanflow.runs.service import Service
from fanflow.server.a2a.agent_card import CARD_PATHS, address_of, card_at
from fanflow.server.a2a.bodies import with_integers_tagged
from fanflow.server.a2a.handler import VISIT, Handler, Visit
from fanflow.server.guard import Endpoint, Guard, GuardedEndpoint, Refusal


async def answer_mcp(
    service: Service, card: AgentCard, request: Request, caller: str, body: bytes
) -> Response:
    try:
        await import_with_mcp("fanflow.server.mcp.response", "/mcp")
    except FlowError as error:
        raise Refusal(404, f"{error}; {error.hint}") from None
    from fanflow.server.mcp.response import McpResponse
    from fanflow.server.mcp.tool import server_of

    return McpResponse(server_of(service, card, caller), body)


RETRY_SOON = {"Retry-After": "1"}
CARD_SECONDS = 300


def routes_of(service: Service, card: AgentCard, *, local: bool) -> list[Route]:
    async def show_card(request: Request) -> Response:
        address = service.settings.public_url or address_of(request)
        return _cacheable(JSONResponse(card_at(address, card)), request)

    async def health(request: Request) -> Response:
        if trouble := await service.trouble():
            return Refusal(503, trouble, RETRY_SOON).response()
        return JSONResponse({"status": "ok"})

    guard = Guard(service.settings, anonymous=LOCAL if local else ANYONE)
    # The MCP specification requires the check of the origin.
    mcp = guard.protect(partial(answer_mcp, service, card), always_check_origin=True)
    return [
        *(Route(path, show_card) for path in CARD_PATHS),
        Route("/healthz", health),
        Route("/mcp", mcp, methods=["GET", "POST", "DELETE"]),
        *(
            Route(each.path, guard.protect(_through_sdk(each.endpoint)), methods=each.methods)
            for each in _sdk_routes(service)
        ),
    ]


def _cacheable(response: Response, request: Request) -> Response:
    tag = f'"{sha256(response.body).hexdigest()[:32]}"'
    known = request.headers.get("if-none-match", "")
    response = Response(status_code=304) if tag in known or known == "*" else response
    response.headers.update({"ETag": tag, "Cache-Control": f"max-age={CARD_SECONDS}"})
    return response


def _sdk_routes(service: Service) -> list[Route]:
    options: dict[str, Any] = {
        "request_handler": Handler(service),
        "context_builder": _ContextBuilder(),
        "enable_v0_3_compat": True,
        "shutdown_grace_period": service.settings.drain_seconds + STOP_WAIT,
    }
    routes = [*create_jsonrpc_routes(rpc_url="/", **options), *create_rest_routes(**options)]
    return [route for route in routes if isinstance(route, Route)]  # Less the mount for tenants.


class _ContextBuilder(DefaultServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        context = super().build(request)
        context.state[VISIT] = request.scope[VISIT]
        return context


def _through_sdk(endpoint: Endpoint) -> GuardedEndpoint:
    async def answer(request: Request, caller: str, body: bytes) -> Response:
        async def receive() -> Message:
            return {"type": "http.request", "body": with_integers_tagged(body)}

        visit = request.scope[VISIT] = Visit(caller)
        response = await _begun(await endpoint(Request(request.scope, receive)))
        if visit.turned_away:  # The SDK gives every JSON-RPC error the status 200.
            raise Refusal(503, visit.turned_away, RETRY_SOON)
        return response

    return answer


async def _begun(response: Any) -> Response:
    """A 0.3 stream does not reach the handler until it is read, when its status has been sent."""
    if hasattr(response, "body_iterator"):
        events = response.body_iterator
        response.body_iterator = _chained(await anext(events), events)
    begun: Response = response
    return begun


async def _chained(first: object, rest: Any) -> AsyncIterator[object]:
    async with aclosing(rest):
        yield first
        async for each in rest:
            yield each
