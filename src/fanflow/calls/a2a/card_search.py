"""Finding an agent's card from the URL that a user gave, and the agent from its card."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import urlsplit

import httpx
from a2a.types import AgentCard

from fanflow.calls.a2a.cards import address_in, is_card, narrowed
from fanflow.calls.http import Server, json_of
from fanflow.calls.retry import HttpFailure
from fanflow.errors import AgentError
from fanflow.urls import is_local, origin_of, reachable, shown

CARD_PATHS = ("/.well-known/agent-card.json", "/.well-known/agent.json")


@dataclass
class Found:
    """An agent with its narrowed card, which has the address to call."""

    server: Server
    card: AgentCard
    named: httpx.URL
    """The address that its card gave."""
    spare: AgentCard | None = None
    """For when no agent answers where the card came from."""


async def find(server: Server) -> Found:
    document, found_at = await _fetch_card(server)
    card = narrowed(document, server, found_at)
    named = httpx.URL(card.supported_interfaces[0].url)
    if origin_of(named) in (server.origin, origin_of(found_at)):
        return Found(server, card, named)
    # Behind a port mapping, or by its framework's default, a card names what another agent holds.
    near, far = _beside_the_card(named, found_at), reachable(named, found_at)
    return Found(server, _at(card, near), named, None if far == near else _at(card, far))


def as_listed(server: Server, document: object) -> Found:
    """For a card that a registry holds."""
    card = narrowed(document, server, server.url)
    return Found(server, card, httpx.URL(card.supported_interfaces[0].url))


async def _fetch_card(server: Server) -> tuple[object, httpx.URL]:
    """The card that a URL names, or is the base of, or is an endpoint in."""
    path = _path_of(server.url)
    base, own = path.rstrip("/"), list(_own_places(path))
    denial, faults = None, []
    for place in dict.fromkeys([*own, *_places_above(base), path or "/"]):
        try:
            response = await server.get(server.url.copy_with(path=place))
        except HttpFailure as failure:
            if not (failure.is_final_refusal or failure.is_absent):
                raise
            # Some gateways deny a path that they do not have, so the others are still tried.
            denial = denial or (failure if failure.is_denial else None)
            continue
        document, is_own = json_of(response), place in (*own, path or "/")
        # A card further up may be another agent's, unless it names the path that we were given.
        if is_card(document) and (is_own or address_in(document).rstrip("/").endswith(base)):
            return document, response.url
        if place in own:
            kind = "not JSON" if document is None else "JSON with no `url` or `supportedInterfaces`"
            faults.append(f": {shown(str(response.url))} is {kind}")
    fault = faults[0] if faults else ""
    raise denial or AgentError(f"{server.name} has no agent card{fault}", hint=server.address_hint)


def _own_places(path: str) -> Iterator[str]:
    base = path.rstrip("/")
    if base.endswith(".json") or re.search(r"card(/[^/]*)?$", base, re.IGNORECASE):
        yield path
    if not base.endswith(".json"):
        yield from (base + each for each in CARD_PATHS)


def _places_above(path: str) -> Iterator[str]:
    yield from CARD_PATHS
    folder, _, name = path.rpartition("/")
    if folder.endswith("/a2a"):  # Mastra's.
        yield f"{folder.removesuffix('/a2a')}/.well-known/{name}/agent-card.json"
    while folder:
        yield folder + CARD_PATHS[0]
        folder = folder.rpartition("/")[0]
    if name == "a2a":  # Vertex's.
        yield f"{path}/v1/card"


def _beside_the_card(named: httpx.URL, found_at: httpx.URL) -> httpx.URL:
    """The named path where the card is, and under the card's folder if a proxy has added one."""
    folder, is_standard, _ = _path_of(found_at).partition("/.well-known/")
    if not is_standard:
        folder = "" if is_local(named) else folder.rpartition("/")[0]
    is_inside = _path_of(named).split("/")[1:2] == folder.split("/")[1:2]
    prefix = b"" if is_inside else folder.encode()
    return found_at.copy_with(raw_path=prefix + named.raw_path)


def _at(card: AgentCard, url: httpx.URL) -> AgentCard:
    moved = AgentCard()
    moved.CopyFrom(card)
    moved.supported_interfaces[0].url = str(url)
    return moved


def _path_of(url: httpx.URL) -> str:
    return urlsplit(str(url)).path  # httpx's own `path` would undo a %2F.
