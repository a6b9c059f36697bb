"""Reading an agent card: the interface to call, and how to send the agent's key.

Only the fields that a call needs are read, so that a mistake elsewhere in a card does no harm.
"""

import re
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import httpx
from a2a.client.transports import ClientTransport, JsonRpcTransport, RestTransport
from a2a.types import AgentCard

from fanflow.calls.a2a.normalize import normalize
from fanflow.calls.http import Server, http_url
from fanflow.calls.sanitize import repair_surrogates
from fanflow.errors import AgentError
from fanflow.urls import display_address

_BINDINGS = {"jsonrpc": "JSONRPC", "httpjson": "HTTP+JSON", "rest": "HTTP+JSON"}
_BEARER_SCHEMES = ("oauth2", "openidconnect")


@dataclass(frozen=True)
class Interface:
    """An address at which an agent can be called, with the protocol to use there."""

    url: str
    binding: str
    version: str
    tenant: str
    streams: bool
    agent_name: str


@dataclass(frozen=True)
class AuthScheme:
    """How to send a key to an agent. The default is a bearer token.

    `location` is `header`, `query` or `cookie`. In a header, `prefix` goes before the key.
    """

    location: str = "header"
    name: str = "Authorization"
    prefix: str = "Bearer"

    def apply(self, server: Server, key: str) -> Server:
        """Return a copy of `server` that sends `key`. A header that the user set is kept."""
        if self.location == "query":
            return replace(server, params={self.name: key})
        name, value = self.name, f"{self.prefix} {key}".strip()
        if self.location == "cookie":
            name, value = "Cookie", f"{self.name}={key}"
        elif self.prefix == "Basic" and ":" in key:
            value = f"Basic {b64encode(key.encode()).decode()}"
        if name.lower() in map(str.lower, server.headers):
            return server
        return replace(server, headers={**server.headers, name: value})


@dataclass(frozen=True)
class Security:
    """A card's authentication scheme, and whether callers must use it."""

    scheme: AuthScheme
    is_required: bool


def is_card(document: object) -> bool:
    """Return whether a JSON document looks like an agent card."""
    fields = _fields(document)
    is_described = "name" in fields and fields.keys() & {"capabilities", "skills"}
    return bool(is_described or any(each.url for each in _interfaces(document)))


def best_interface(document: object, server: Server, card_url: httpx.URL) -> Interface:
    """Return the card's supported interface with the newest protocol version, or raise."""
    offered = list(_interfaces(document))
    supported = [each for each in offered if _binding(each) and _version(each)]
    usable = [
        replace(each, url=str(url), binding=_binding(each), version=_version(each))
        for each in supported
        if (url := _resolve_url(each.url, card_url))
    ]
    if not usable:
        raise _no_interface_error(server, offered, supported)
    return max(usable, key=lambda each: each.version)


def address_in(document: object) -> str:
    """Return the agent's URL as its card gives it, or "" if the card has none."""
    interfaces = sorted(_interfaces(document), key=lambda each: not _binding(each))
    return interfaces[0].url if interfaces else ""


def security_of(document: object) -> Security:
    """Return the first scheme that needs only a key, preferring those that the card requires."""
    card = _fields(document)
    offered = card.get("securityschemes")
    offered = offered if isinstance(offered, dict) else {}
    choices = list(_requirements(card))
    names = [*(name for choice in choices for name in choice), *offered]
    schemes = filter(None, (_scheme(offered.get(name)) for name in names))
    return Security(next(schemes, AuthScheme()), is_required=bool(choices) and all(choices))


def transport_for(interface: Interface, http: httpx.AsyncClient) -> ClientTransport:
    """Return the A2A SDK's transport for an interface, and configure `http` for it.

    The SDK's Client is not used, because it abandons a stream, unclosed, at the first message.
    """
    is_rest, card = interface.binding == "HTTP+JSON", AgentCard()
    http.headers["A2A-Version"] = interface.version
    http.event_hooks["response"].append(normalize)
    if interface.version == "1.0":
        return (RestTransport if is_rest else JsonRpcTransport)(http, card, interface.url)
    # These take 0.2 s to import, which only the callers of A2A 0.3 agents should pay.
    from a2a.compat.v0_3.jsonrpc_transport import CompatJsonRpcTransport
    from a2a.compat.v0_3.rest_transport import CompatRestTransport

    return (CompatRestTransport if is_rest else CompatJsonRpcTransport)(http, card, interface.url)


def _interfaces(document: object) -> Iterator[Interface]:
    """Yield the interfaces of an A2A 1.0 or 0.3 card as written, without validating them."""
    card = _fields(document)
    offered, version = _as_list(card.get("supportedinterfaces")), "1.0"
    if not offered and card.get("url"):
        main = {"url": card["url"], "transport": card.get("preferredtransport")}
        offered, version = [main, *_as_list(card.get("additionalinterfaces"))], "0.3"
    for each in map(_fields, offered):
        yield Interface(
            url=_text(each.get("url")).strip(),
            binding=_text(each.get("protocolbinding") or each.get("transport")),
            version=str(each.get("protocolversion") or card.get("protocolversion") or version),
            tenant=_text(each.get("tenant")),
            streams=_streams(card.get("capabilities")),
            agent_name=_text(card.get("name")),
        )


def _no_interface_error(
    server: Server, offered: list[Interface], supported: list[Interface]
) -> AgentError:
    hint = "its card must give an http(s) URL for JSONRPC or HTTP+JSON, in A2A 1.0 or 0.3"
    if offered and not supported:
        offers = sorted({f"{each.binding} {each.version}" for each in offered})
        problem = (
            f"{server.name} has no supported interface{server.quote_reason(', '.join(offers))}"
        )
    elif supported and supported[0].url:
        problem = f"the card of {server.name} has a URL that is not valid"
        problem += server.quote_reason(display_address(supported[0].url))
    else:
        problem = f"the card of {server.name} gives no `url`, "
        problem += "at the top level or in `supportedInterfaces`"
    return AgentError(problem, hint=hint)


def _binding(interface: Interface) -> str:
    """Return the interface's binding in its standard spelling, or "" if it is not supported."""
    return _BINDINGS.get(re.sub("[^a-z]", "", interface.binding.lower()) or "jsonrpc", "")


def _version(interface: Interface) -> str:
    """Return the protocol version to use, or "" if the interface's is not supported.

    Cards from before 0.3 are still in use, and their agents understand 0.3 requests.
    """
    major = re.search(r"\d+", interface.version)
    return {"0": "0.3", "1": "1.0"}.get(major[0], "") if major else ""


def _resolve_url(written: str, card_url: httpx.URL) -> httpx.URL | None:
    """Parse a URL from a card, which may be relative or lack its scheme."""
    if re.match(r"[\w.-]+:\d+(/|$)", written):
        written = f"{card_url.scheme}://{written}"
    with suppress(httpx.InvalidURL):
        written = str(card_url.join(written)) if written.startswith(("/", ".")) else written
    return http_url(written)


def _streams(capabilities: object) -> bool:
    if isinstance(capabilities, list):
        return "streaming" in capabilities
    return str(_fields(capabilities).get("streaming")).lower() in ("true", "1")


def _fields(node: object) -> dict[str, Any]:
    """Return a JSON object's fields, with names normalized so that camelCase equals snake_case."""
    fields = node.items() if isinstance(node, dict) else ()
    return {name.replace("_", "").lower(): value for name, value in fields}


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value] if isinstance(value, dict) else []


def _text(value: object) -> str:
    return repair_surrogates(value) if isinstance(value, str) else ""


def _requirements(card: dict[str, Any]) -> Iterator[list[str]]:
    """Yield the scheme names of each of the card's security requirements.

    A caller needs to meet only one requirement, so an empty one allows anonymous callers.
    """
    for each in _as_list(card.get("securityrequirements") or card.get("security")):
        names = each.get("schemes", each) if isinstance(each, dict) else None
        yield list(names) if isinstance(names, dict) else []


def _scheme(written: object) -> AuthScheme | None:
    """Parse a security scheme, or return None if it needs more than a key.

    A2A 0.3 gives the scheme a `type`, and 1.0 wraps it in a field that is named after the type.
    """
    scheme = _fields(written)
    wrapper = next((name for name in scheme if name.endswith("securityscheme")), "")
    kind = str(scheme.get("type", wrapper)).lower().removesuffix("securityscheme")
    scheme = scheme | _fields(scheme.get(wrapper))
    if kind == "apikey" and isinstance(name := scheme.get("name"), str) and name:
        return AuthScheme(str(scheme.get("location") or scheme.get("in")).lower(), name, prefix="")
    if kind in ("http", "httpauth"):
        return AuthScheme(prefix=str(scheme.get("scheme") or "bearer").capitalize())
    return AuthScheme() if kind in _BEARER_SCHEMES else None
