"""URLs: checking them, comparing them, and showing them safely."""

import re
from contextlib import suppress
from ipaddress import ip_address

import httpx


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def http_url(address: str) -> httpx.URL | None:
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(address)
        if url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 2**16:
            return url
    return None


def origin_of(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


def shown(address: str) -> str:
    """An address without the places where one may hold a secret: its login and its query."""
    scheme, rest = re.split(r"(?<=://)|^(?!\w+://)", address, maxsplit=1)
    host_and_path = re.sub(r"^([^/]*|[^/:]*:.*)@", "", rest)  # A password may hold / or #.
    return scheme + re.split(r"[?#]", host_and_path)[0]


def reachable(named: httpx.URL, reached: httpx.URL) -> httpx.URL:
    """Many cards name the address that the server is bound to, which means nothing from here."""
    if is_local(named) and not (_is_loopback(named) and _is_loopback(reached)):
        return reached.copy_with(raw_path=named.raw_path)
    return named


def is_local(url: httpx.URL) -> bool:
    return url.host in ("0.0.0.0", "::") or _is_loopback(url)


def _is_loopback(url: httpx.URL) -> bool:
    with suppress(ValueError):
        return ip_address(url.host).is_loopback
    return url.host == "localhost"
