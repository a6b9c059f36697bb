"""Finding an agent's card, and choosing from it how to speak to the agent."""

import re
from contextlib import suppress
from urllib.parse import urlsplit

import httpx
from a2a.client.card_resolver import parse_agent_card
from a2a.client.transports import ClientTransport, JsonRpcTransport, RestTransport
from a2a.types import AgentCard, AgentInterface
from google.protobuf.json_format import ParseError

from fanflow.agents.addresses import http_url, reachable
from fanflow.agents.failures import HttpFailure
from fanflow.agents.peer import Peer
from fanflow.errors import AgentError

BINDINGS = ("JSONRPC", "HTTP+JSON")
CARD_PATHS = ("/.well-known/agent-card.json", "/.well-known/agent.json")


async def fetch_card(peer: Peer) -> AgentCard:
    """The card that a URL names, or is the base of, or is an endpoint in."""
    path = urlsplit(str(peer.url)).path.rstrip("/")  # httpx's own `path` would undo a %2F.
    own = [path] if path.endswith(".json") else [path + each for each in CARD_PATHS]
    denial = None
    for place in dict.fromkeys([*own, *CARD_PATHS]):
        try:
            card = card_in(await peer.get(peer.url.copy_with(path=place)))
        except HttpFailure as failure:
            if not failure.is_final_refusal:
                raise
            # Some gateways deny a path that they do not have, so the others are still tried.
            denial = failure if failure.is_denial else denial
            continue
        # The card at the root may be another agent's, unless it names the path that we were given.
        if card and (place in own or _names(card, path)):
            return card
    raise denial or AgentError(f"{peer.name} has no agent card", hint=peer.address_hint)


def card_in(document: object) -> AgentCard | None:
    """The card that a JSON document is, if it is one, in the form of either protocol version."""
    if isinstance(document, dict):
        with suppress(ParseError):
            card = parse_agent_card(document)
            return card if card.supported_interfaces else None
    return None


def narrowed(card: AgentCard, peer: Peer) -> AgentCard:
    """What a call needs of a card: one interface, the newest that we speak, at a usable address."""
    usable = [
        AgentInterface(
            url=str(reachable(url, peer.url)),
            protocol_binding=each.protocol_binding.upper(),
            protocol_version=version,
            tenant=each.tenant,
        )
        for each in card.supported_interfaces
        if each.protocol_binding.upper() in BINDINGS
        and (version := _spoken_version(each.protocol_version))
        and (url := http_url(each.url))
    ]
    if not usable:
        offers = {f"{i.protocol_binding} {i.protocol_version}" for i in card.supported_interfaces}
        raise AgentError(
            f"{peer.name} has no interface that we speak{peer.quoted(', '.join(sorted(offers)))}",
            hint="its card must give an http(s) URL for JSONRPC or HTTP+JSON, in A2A 1.0 or 0.3",
        )
    best = max(usable, key=lambda each: each.protocol_version)
    return AgentCard(name=card.name, capabilities=card.capabilities, supported_interfaces=[best])


def transport_for(card: AgentCard, http: httpx.AsyncClient) -> ClientTransport:
    """For a narrowed card. The SDK's Client would drop a stream, unclosed, at its first message."""
    (interface,) = card.supported_interfaces
    is_rest = interface.protocol_binding == "HTTP+JSON"
    http.headers["A2A-Version"] = interface.protocol_version
    if interface.protocol_version == "1.0":
        return (RestTransport if is_rest else JsonRpcTransport)(http, card, interface.url)
    # A fifth of a second, which only the callers of older agents need pay.
    from a2a.compat.v0_3.jsonrpc_transport import CompatJsonRpcTransport
    from a2a.compat.v0_3.rest_transport import CompatRestTransport

    return (CompatRestTransport if is_rest else CompatJsonRpcTransport)(http, card, interface.url)


def _names(card: AgentCard, path: str) -> bool:
    return any(each.url.rstrip("/").endswith(path) for each in card.supported_interfaces)


def _spoken_version(version: str) -> str | None:
    """Cards from before 0.3 are still about, and their agents understand what we send."""
    major = re.match(r"v?(\d+)", version or "1")
    return {"0": "0.3", "1": "1.0"}.get(major[1]) if major else None
