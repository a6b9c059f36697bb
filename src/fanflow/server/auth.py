"""Who is calling, and turning them away."""

import hashlib
from functools import cache
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from fanflow.log import log
from fanflow.runs.run import ANYONE
from fanflow.settings import Settings
from fanflow.urls import is_http_url, is_loopback

FOREIGN = "a page of another site may not call this flow; if it is yours, set FLOW_PUBLIC_URL"


def caller_of(authorization: str, settings: Settings) -> str | None:
    """The name under which a caller's runs are stored, or None if it may not come in."""
    if not settings.api_keys:
        return ANYONE
    scheme, _, key = authorization.partition(" ")
    # Digests are compared, so the time that it takes says nothing of a key.
    caller = _digest(key.strip())
    return caller if scheme.lower() == "bearer" and caller in _digests(settings.api_keys) else None


def is_foreign(request: Request, settings: Settings) -> bool:
    """Whether a web page sent the request that is neither this machine's nor the flow's own."""
    if (origin := request.headers.get("origin")) is None:
        return False
    if not is_http_url(origin):
        return True
    site, own = urlsplit(origin), urlsplit(settings.public_url or "")
    if is_loopback(str(site.hostname)) or site[:2] == own[:2]:
        return False
    host, port = request.scope.get("server") or ("", None)
    if site.scheme == "http" and (site.port or 80) == port and is_loopback(host):
        return True  # No proxy is in front, so a site has made its name lead to this machine.
    hosts = (request.headers.get("host"), request.headers.get("x-forwarded-host"))
    is_ours = site.netloc in hosts or site.hostname in hosts  # Some proxies drop the port.
    return not is_ours and request.headers.get("sec-fetch-site") != "same-origin"


def refusal(status: int, reason: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": {"code": status, "message": reason}}, status, headers)


def warn_if_open(host: str, settings: Settings) -> None:
    if not (settings.api_keys or is_loopback(host)):
        _warn_once()


@cache
def _warn_once() -> None:
    log.warning(
        "serving beyond this machine with no keys: whoever can connect can run the flow, "
        "and read every task. Set FLOW_API_KEYS"
    )


@cache
def _digests(keys: tuple[str, ...]) -> set[str]:
    return set(map(_digest, keys))


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()
