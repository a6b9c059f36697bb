"""Refuses an HTTP request for its key, host, origin or size, before any protocol sees it.

`runs/admission.py` may still refuse the run that it asks for. This module imports none of the
runtime, as the proxy process of `flow dev` uses it too.
"""

import hashlib
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cache
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Scope

from fanflow.errors import FlowError
from fanflow.settings import Settings
from fanflow.urls import is_http_url, is_loopback

Endpoint = Callable[[Request], Awaitable[Response]]
GuardedEndpoint = Callable[[Request, str, bytes], Awaitable[Response]]
"""An endpoint that is also given the caller's name, and the request's body."""

MAX_VALUES = 50_000  # The A2A SDK converts each JSON value in Python, blocking the event loop.
# The peers that httpx's ASGITransport and Starlette's TestClient report. No browser has either.
TEST_CLIENTS = (("127.0.0.1", 123), ("testclient", 50000))
PROXY_HEADERS = re.compile(r"forwarded|via|x-forwarded-.*|x-real-ip")

RETRY_SOON = {"Retry-After": "1"}

LOCAL_ONLY = "a flow with no keys serves only this machine"
HOW_TO_OPEN = "set FLOW_API_KEYS, or FLOW_ALLOW_ANONYMOUS=1 behind a gateway that checks callers"
FOREIGN_PAGE = "a page of another site may not call this flow; if it is yours, set FLOW_PUBLIC_URL"

_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


@dataclass(eq=False)
class Refusal(Exception):
    """Why a request is not served, as data, so that each protocol can write it in its own form."""

    status: int
    reason: str
    headers: Mapping[str, str] | None = None
    code: str | None = None
    param: str | None = None
    """The request's field that is to blame. Only OpenAI's form has this and `code`."""

    def response(self) -> Response:
        """Return the refusal as a JSON error response."""
        error = {"code": self.status, "message": self.reason}
        return JSONResponse({"error": error}, self.status, self.headers)


@dataclass(frozen=True)
class Guard:
    """Wraps a server's endpoints, so that each request is checked first.

    `anonymous` is the name that every caller gets if the server has no keys.
    """

    settings: Settings
    anonymous: str

    def protect(
        self,
        endpoint: GuardedEndpoint,
        *,
        always_check_origin: bool = False,
        refuse: Callable[[Refusal], Response] = Refusal.response,
    ) -> Endpoint:
        """Return an endpoint that checks each request before it calls `endpoint`.

        With keys, the origin is by default not checked, as another site's page has no key.
        `refuse` writes a refusal in the protocol's form.
        """

        async def guarded(request: Request) -> Response:
            try:
                caller = self._caller(request)
                if always_check_origin or not self.settings.api_keys:
                    self._check_origin(request.headers)
                return await endpoint(request, caller, await self._body(request))
            except Refusal as refusal:
                return refuse(refusal)

        return guarded

    def _caller(self, request: Request) -> str:
        """Authenticate the caller, and return the name under which their runs are stored."""
        if self.settings.api_keys:
            return _caller_of_key(request.headers.get("authorization", ""), self.settings.api_keys)
        if not self.settings.allow_anonymous and (reason := why_not_local(request.scope)):
            raise Refusal(403, f"{LOCAL_ONLY}, and {reason}; {HOW_TO_OPEN}")
        return self.anonymous

    def _check_origin(self, headers: Headers) -> None:
        """Refuse a page that is neither on this machine nor at FLOW_PUBLIC_URL."""
        # An Origin that matches the Host proves nothing, as DNS rebinding gives that too.
        if (origin := headers.get("origin")) is None:
            return
        if _is_loopback_url(origin) and (self.settings.api_keys or _has_loopback_host(headers)):
            return
        own = self.settings.public_url
        if not (own and is_http_url(origin) and _site(origin) == _site(own)):
            raise Refusal(403, FOREIGN_PAGE)

    async def _body(self, request: Request) -> bytes:
        body, limit = bytearray(), self.settings.max_body_bytes
        too_large = f"the request has more than {limit:,} bytes, which is FLOW_MAX_BODY_BYTES"
        length = request.headers.get("content-length", "")
        if length.isdecimal() and int(length) > limit:
            raise Refusal(413, too_large)
        try:
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise Refusal(413, too_large)
        except ClientDisconnect:
            raise Refusal(400, "the request was cut off") from None
        if has_more_values(content := bytes(body), MAX_VALUES):
            reason = f"the request has more than {MAX_VALUES:,} JSON values; send them as a file"
            raise Refusal(413, reason)
        return content


def check_listen_address(settings: Settings) -> None:
    """Refuse to listen where the guard would turn every caller away."""
    if not (settings.api_keys or settings.allow_anonymous or is_loopback(settings.host)):
        message = f'{LOCAL_ONLY}, so it will not listen on "{settings.host}"'
        raise FlowError(message, code="BAD_SETTING", hint=HOW_TO_OPEN)


def why_not_local(scope: Scope) -> str | None:
    """Return why a request does not count as sent directly from this machine, or None."""
    headers, peer = Headers(scope=scope), tuple(scope.get("client") or ())
    # These headers' values are not read, as a proxy may pass on whatever its caller wrote in them.
    if any(map(PROXY_HEADERS.fullmatch, headers)):
        return "this request came through a proxy"
    if scope.get("http_version") == "1.0":  # Older nginx sends it, and by default adds no header.
        return "this request is in HTTP/1.0, and so probably came through a proxy"
    # A Unix socket has no peer address, and nearly always has a proxy in front.
    if not (peer and (is_loopback(peer[0]) or peer in TEST_CLIENTS)):
        return "this request did not come from a loopback address"
    is_test = peer in TEST_CLIENTS and _host(headers) == (scope.get("server") or [""])[0]
    if not (is_test or _has_loopback_host(headers)):  # This stops DNS rebinding.
        return "this request's Host is not loopback"
    if "origin" in headers and not _is_loopback_url(headers["origin"]):
        return "this request came from a page of another site"
    return None


def has_more_values(body: bytes, limit: int) -> bool:
    """Return whether a JSON text has more than `limit` values, without parsing it."""
    if _separators_in(body) <= limit:
        return False
    # Strings may hold separators. A value and its key make at most two strings.
    return _separators_in(_JSON_STRING.sub(b"", body, count=2 * limit + 2)) > limit


def _has_loopback_host(headers: Headers) -> bool:
    return is_loopback(_host(headers) or "")


def _host(headers: Headers) -> str | None:
    url = f"http://{headers.get('host', '')}"
    return urlsplit(url).hostname if is_http_url(url) else None


def _is_loopback_url(url: str) -> bool:
    return is_http_url(url) and is_loopback(urlsplit(url).hostname or "")


def _site(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def _caller_of_key(authorization: str, keys: tuple[str, ...]) -> str:
    scheme, _, key = authorization.partition(" ")
    # Digests are compared, so that the comparison's timing reveals nothing about a key.
    if scheme.lower() == "bearer" and (caller := _digest(key.strip())) in _digests(keys):
        return caller
    raise Refusal(401, "send a key as `Authorization: Bearer KEY`", {"WWW-Authenticate": "Bearer"})


@cache
def _digests(keys: tuple[str, ...]) -> set[str]:
    return set(map(_digest, keys))


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def _separators_in(body: bytes) -> int:
    """Count the characters that come before each value of a list or an object."""
    return sum(map(body.count, (b",", b"[", b"{")))
