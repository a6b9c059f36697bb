"""The HTTP routes: the card and health, and behind our keys and limits, A2A's and MCP's."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from hashlib import sha256
from typing import Any

from a2a.server.context import ServerCallContext
from a2a.server.routes import (
    DefaultServerCallContextBuilder,
    create_jsonrpc_routes,
    create_rest_routes,
)
from a2a.types import AgentCard
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Message

from fanflow.runs.run import LOCAL
from fanflow.runs.runner import STOP_WAIT
from fanflow.runs.service import Service
from fanflow.server.a2a.agent_card import CARD_PATHS, address_of, card_at
from fanflow.server.a2a.bodies import MOST_VALUES, has_more_values, with_integers_tagged
from fanflow.server.a2a.handler import VISIT, Handler, Visit
from fanflow.server.auth import FOREIGN, caller_of, is_foreign, refusal, warn_if_open
from fanflow.server.mcp.route import answer_mcp

Endpoint = Callable[[Request], Awaitable[Response]]

RETRY_SOON = {"Retry-After": "1"}
CARD_SECONDS = 300


def routes_of(service: Service, card: AgentCard, *, local: bool) -> list[Route]:
    async def show_card(request: Request) -> Response:
        address = service.settings.public_url or address_of(request)
        return _cacheable(JSONResponse(card_at(address, card)), request)

    async def health(request: Request) -> Response:
        trouble = await service.trouble()
        return refusal(503, trouble, RETRY_SOON) if trouble else JSONResponse({"status": "ok"})

    async def mcp(request: Request) -> Response:
        return await answer_mcp(request, service, card, request.scope[VISIT].caller)

    return [
        *(Route(path, show_card) for path in CARD_PATHS),
        Route("/healthz", health),
        Route("/mcp", _guarded(mcp, service, local), methods=["GET", "POST", "DELETE"]),
        *(
            Route(
                each.path,
                _guarded(_for_protobuf(each.endpoint), service, local),
                methods=each.methods,
            )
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


def _guarded(endpoint: Endpoint, service: Service, local: bool) -> Endpoint:
    """The SDK answers every JSON-RPC error with 200, so our 401, 413 and 503 are made here."""
    settings = service.settings

    async def answer(request: Request) -> Response:
        warn_if_open((request.scope.get("server") or ["localhost"])[0], settings)
        caller = LOCAL if local else caller_of(request.headers.get("authorization", ""), settings)
        if caller is None:
            reason = "send a key as `Authorization: Bearer KEY`"
            return refusal(401, reason, {"WWW-Authenticate": "Bearer"})
        if not settings.api_keys and is_foreign(request, settings):
            return refusal(403, FOREIGN)
        visit = request.scope[VISIT] = Visit(caller)
        try:
            body = await request.body()  # Raises Starlette's 413, where the SDK cannot catch it.
        except ClientDisconnect:
            return Response(status_code=400)
        if has_more_values(body, MOST_VALUES):
            reason = f"the request has more than {MOST_VALUES:,} JSON values; send them as a file"
            return refusal(413, reason)
        response = await _begun(await endpoint(request))
        return refusal(503, visit.turned_away, RETRY_SOON) if visit.turned_away else response

    return answer


def _for_protobuf(endpoint: Endpoint) -> Endpoint:
    async def answer(request: Request) -> Response:
        async def receive() -> Message:
            return {"type": "http.request", "body": with_integers_tagged(await request.body())}

        return await endpoint(Request(request.scope, receive))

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
