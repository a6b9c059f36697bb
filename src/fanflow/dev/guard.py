"""Refuses requests to `flow dev` from other machines and sites, as it asks for no key."""

from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fanflow.server.guard import why_not_local

CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
HEADERS = {
    "content-security-policy": CONTENT_SECURITY_POLICY,
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}
REFUSAL = "flow dev answers only its own page, and programs on this machine"


@dataclass(frozen=True)
class LocalOnly:
    """Middleware that refuses requests that are not local, and adds security headers."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message = {**message, "headers": list(message.get("headers", ()))}
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        is_allowed = scope["type"] == "lifespan" or _is_allowed(scope)
        app = self.app if is_allowed else PlainTextResponse(REFUSAL, 403)
        await app(scope, receive, send_with_headers)


def _is_allowed(scope: Scope) -> bool:
    """Apply the rules of a server with no keys, and also refuse a page on another local port."""
    headers = Headers(scope=scope)
    site = f"http://{headers.get('host', '')}"
    return not why_not_local(scope) and headers.get("origin", site) == site
