"""Reading an agent's card, and speaking to the agent as it says.

Only what a call needs is read, so that a slip elsewhere in a card does no harm.

Sending a key in the way that an agent's card asks for it.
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


@dataclass(frozen=True)
class Interface:
    """One way to reach an agent."""

    url: str
    binding: str
    version: str
    tenant: str
    streams: bool
    agent_name: str


def is_card(document: object) -> bool:
    fields = fields_of(document)
    is_described = "name" in fields and fields.keys() & {"capabilities", "skills"}
    return bool(is_described or any(each.url for each in _interfaces(document)))


def best_interface(document: object, server: Server, found_at: httpx.URL) -> Interface:
    """The newest that we speak."""
    offered = list(_interfaces(document))
    spoken = [each for each in offered if _binding(each) and _version(each)]
    usable = [
        replace(each, url=str(url), binding=_binding(each), version=_version(each))
        for each in spoken
        if (url := _address(each.url, found_at))
    ]
    if not usable:
        raise _unusable(server, offered, spoken)
    return max(usable, key=lambda each: each.version)


def address_in(document: object) -> str:
    """Where a card that came from a registry says that its agent is."""
    interfaces = sorted(_interfaces(document), key=lambda each: not _binding(each))
    return interfaces[0].url if interfaces else ""


def transport_for(interface: Interface, http: httpx.AsyncClient) -> ClientTransport:
    """The SDK's Client would drop a stream, unclosed, at its first message."""
    is_rest, card = interface.binding == "HTTP+JSON", AgentCard()
    http.headers["A2A-Version"] = interface.version
    http.event_hooks["response"].append(normalize)
    if interface.version == "1.0":
        return (RestTransport if is_rest else JsonRpcTransport)(http, card, interface.url)
    # A fifth of a second, which only the callers of older agents need pay.
    from a2a.compat.v0_3.jsonrpc_transport import CompatJsonRpcTransport
    from a2a.compat.v0_3.rest_transport import CompatRestTransport

    return (CompatRestTransport if is_rest else CompatJsonRpcTransport)(http, card, interface.url)


def _interfaces(document: object) -> Iterator[Interface]:
    """As they are written, in the form of either protocol version."""
    card = fields_of(document)
    offered, version = as_list(card.get("supportedinterfaces")), "1.0"
    if not offered and card.get("url"):
        main = {"url": card["url"], "transport": card.get("preferredtransport")}
        offered, version = [main, *as_list(card.get("additionalinterfaces"))], "0.3"
    for each in map(fields_of, offered):
        yield Interface(
            url=_text(each.get("url")).strip(),
            binding=_text(each.get("protocolbinding") or each.get("transport")),
            version=str(each.get("protocolversion") or card.get("protocolversion") or version),
            tenant=_text(each.get("tenant")),
            streams=_streams(card.get("capabilities")),
            agent_name=_text(card.get("name")),
        )


def _unusable(server: Server, offered: list[Interface], spoken: list[Interface]) -> AgentError:
    hint = "its card must give an http(s) URL for JSONRPC or HTTP+JSON, in A2A 1.0 or 0.3"
    if offered and not spoken:
        offers = sorted({f"{each.binding} {each.version}" for each in offered})
        problem = (
            f"{server.name} has no interface that we speak{server.quote_reason(', '.join(offers))}"
        )
    elif spoken and spoken[0].url:
        problem = f"the card of {server.name} has a URL that is not valid"
        problem += server.quote_reason(display_address(spoken[0].url))
    else:
        problem = (
            f"the card of {server.name} gives no `url`, at its top or in `supportedInterfaces`"
        )
    return AgentError(problem, hint=hint)


def _binding(interface: Interface) -> str:
    return _BINDINGS.get(re.sub("[^a-z]", "", interface.binding.lower()) or "jsonrpc", "")


def _version(interface: Interface) -> str:
    """Cards from before 0.3 are still about, and their agents understand what we send."""
    major = re.search(r"\d+", interface.version)
    return {"0": "0.3", "1": "1.0"}.get(major[0], "") if major else ""


def _address(written: str, found_at: httpx.URL) -> httpx.URL | None:
    if re.match(r"[\w.-]+:\d+(/|$)", written):
        written = f"{found_at.scheme}://{written}"
    with suppress(httpx.InvalidURL):
        written = str(found_at.join(written)) if written.startswith(("/", ".")) else written
    return http_url(written)


def _streams(capabilities: object) -> bool:
    if isinstance(capabilities, list):
        return "streaming" in capabilities
    return str(fields_of(capabilities).get("streaming")).lower() in ("true", "1")


def fields_of(node: object) -> dict[str, Any]:
    """By names that are the same in camelCase and snake_case."""
    fields = node.items() if isinstance(node, dict) else ()
    return {name.replace("_", "").lower(): value for name, value in fields}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value] if isinstance(value, dict) else []


def _text(value: object) -> str:
    return repair_surrogates(value) if isinstance(value, str) else ""


_BEARERS = ("oauth2", "openidconnect")


@dataclass(frozen=True)
class Scheme:
    """`place` is `header`, `query` or `cookie`. `word` goes before the key."""

    place: str = "header"
    name: str = "Authorization"
    word: str = "Bearer"

    def signing(self, server: Server, key: str) -> Server:
        """A header that the user gave stays as it is."""
        if self.place == "query":
            return replace(server, params={self.name: key})
        name, value = self.name, f"{self.word} {key}".strip()
        if self.place == "cookie":
            name, value = "Cookie", f"{self.name}={key}"
        elif self.word == "Basic" and ":" in key:
            value = f"Basic {b64encode(key.encode()).decode()}"
        if name.lower() in map(str.lower, server.headers):
            return server
        return replace(server, headers={**server.headers, name: value})


@dataclass(frozen=True)
class Security:
    scheme: Scheme
    is_required: bool


def security_of(document: object) -> Security:
    """The first scheme that the card requires, or else offers, and that a key alone can meet."""
    card = fields_of(document)
    offered = card.get("securityschemes")
    offered = offered if isinstance(offered, dict) else {}
    choices = list(_requirements(card))
    names = [*(name for choice in choices for name in choice), *offered]
    schemes = filter(None, (_scheme(offered.get(name)) for name in names))
    return Security(next(schemes, Scheme()), is_required=bool(choices) and all(choices))


def _requirements(card: dict[str, Any]) -> Iterator[list[str]]:
    """Any one of them will do, so an empty one lets everyone in."""
    for each in as_list(card.get("securityrequirements") or card.get("security")):
        names = each.get("schemes", each) if isinstance(each, dict) else None
        yield list(names) if isinstance(names, dict) else []


def _scheme(written: object) -> Scheme | None:
    """A2A 0.3 gives its `type`, and 1.0 wraps it in a field that is named after that."""
    scheme = fields_of(written)
    wrapper = next((name for name in scheme if name.endswith("securityscheme")), "")
    kind = str(scheme.get("type", wrapper)).lower().removesuffix("securityscheme")
    scheme = scheme | fields_of(scheme.get(wrapper))
    if kind == "apikey" and isinstance(name := scheme.get("name"), str) and name:
        return Scheme(str(scheme.get("location") or scheme.get("in")).lower(), name, word="")
    if kind in ("http", "httpauth"):
        return Scheme(word=str(scheme.get("scheme") or "bearer").capitalize())
    return Scheme() if kind in _BEARERS else None
