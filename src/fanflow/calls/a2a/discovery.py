"""Finding an agent's card from the URL that a user gave, and the agent from its card.

From an agent reference (a URL, a `demo:` name or a registry id) to a server and its card.
"""

import re
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from urllib.parse import urlsplit

import httpx

from fanflow.calls.a2a.cache import Cache
from fanflow.calls.a2a.cards import (
    Interface,
    Scheme,
    address_in,
    best_interface,
    is_card,
    security_of,
)
from fanflow.calls.a2a.demos import demo_server, is_demo
from fanflow.calls.a2a.registry import Listing, RegistryClient
from fanflow.calls.a2a.remote import Remote, reference_of
from fanflow.calls.http import Server, json_of, origin_of
from fanflow.calls.retry import HttpFailure
from fanflow.errors import AgentError
from fanflow.keys import key_hint, key_in, missing_key
from fanflow.urls import WILDCARDS, begins_as_url, display_address, is_loopback

CARD_PATHS = ("/.well-known/agent-card.json", "/.well-known/agent.json")


@dataclass
class Found:
    """An agent, with each address to try. `named` is the one that its card gave."""

    server: Server
    interfaces: list[Interface]
    named: httpx.URL
    asks_for_a_key: bool

    def move_on(self, tried: Interface) -> bool:
        """No agent answered at this one. Whether another is left."""
        if tried is self.interfaces[0] and self.interfaces[1:]:
            del self.interfaces[0]
        return tried is not self.interfaces[0]


async def find(server: Server, listed: object = None, key: str = "") -> Found:
    """`listed` is its card, if a registry holds that. Until it is read, a key is a bearer token."""
    reader = Scheme().signing(server, key) if key else server
    document, found_at = (listed, server.url) if listed else await _fetch_card(reader)
    interface, security = best_interface(document, reader, found_at), security_of(document)
    named = httpx.URL(interface.url)
    urls = [named]
    if not (listed or origin_of(named) in (server.origin, origin_of(found_at))):
        urls = await _places_to_try(reader, named, found_at, document)
    signed = security.scheme.signing(server, key) if key else server
    interfaces = [replace(interface, url=str(url)) for url in urls]
    signed = replace(signed, addresses=[*server.addresses, str(found_at), str(named)])
    return Found(signed, interfaces, named, security.is_required)


async def _places_to_try(
    server: Server, named: httpx.URL, found_at: httpx.URL, document: object
) -> list[httpx.URL]:
    # Behind a port mapping, or by its framework's default, a card names what another agent holds.
    as_named = found_at.copy_with(raw_path=named.raw_path)
    urls = [found_at.copy_with(raw_path=path) for path in _paths_near_the_card(named, found_at)]
    if as_named not in urls and not await _has_another_at_its_root(server, found_at, document):
        urls.append(as_named)
    if named.host not in WILDCARDS and (is_loopback(found_at.host) or not is_loopback(named.host)):
        urls.append(named)
    return urls or [as_named]


async def _fetch_card(server: Server) -> tuple[object, httpx.URL]:
    """The card that a URL names, or is the base of, or is an endpoint in."""
    path = _path_of(server.url)
    base, own = path.rstrip("/"), list(_own_places(path))
    denial, faults = None, []
    for place in dict.fromkeys([*own, *_places_above(base), path or "/"]):
        try:
            response = await server.get(server.url.copy_with(path=place))
        except HttpFailure as failure:
            if not failure.is_final_refusal:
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
            shown = next(filter(place.endswith, CARD_PATHS), "the reply from its URL")
            faults.append(f": {shown} is {kind}")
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


def _paths_near_the_card(named: httpx.URL, found_at: httpx.URL) -> Iterator[bytes]:
    """The named path, under the card's folder if a proxy has added one."""
    folder, is_standard, _ = _path_of(found_at).partition("/.well-known/")
    if (is_standard and not folder) or _path_of(named).split("/")[1:2] == folder.split("/")[1:2]:
        yield named.raw_path
        return
    folder = folder if is_standard else folder.rpartition("/")[0]
    while folder:
        yield folder.encode() + named.raw_path
        if named.raw_path == b"/":
            yield folder.encode()
        folder = "" if is_standard else folder.rpartition("/")[0]


async def _has_another_at_its_root(server: Server, found_at: httpx.URL, document: object) -> bool:
    with suppress(HttpFailure):
        other = json_of(await server.get(found_at.copy_with(path=CARD_PATHS[0])))
        return is_card(other) and other != document
    return False


def _path_of(url: httpx.URL) -> str:
    return urlsplit(str(url)).path  # httpx's own `path` would undo a %2F.


KEYLESS_HINT = 'name the variable that holds its key, as in Remote(URL, key_env="AGENT_KEY")'

_located = Cache[Found]()


class Reference:
    def __init__(self, agent: str | Remote, headers: Mapping[str, str] | None = None) -> None:
        self.text = reference_of(agent)
        self.key_env = agent.key_env if isinstance(agent, Remote) else None
        self.key = key_in(self.key_env) if self.key_env else ""
        self.name = f"the agent {display_address(self.text)}"
        self._headers = headers or {}
        self._registry: RegistryClient | None = None
        self._entry: Hashable = None

    @property
    def is_id(self) -> bool:
        return not (begins_as_url(self.text) or is_demo(self.text))

    async def locate(self) -> Found:
        listing = Listing(self.text)
        if self.key_env and not self.key:
            raise missing_key(self.name, self.key_env)
        if self.is_id:
            self._registry = self._registry or RegistryClient()
            listing = await self._registry._look_up(self.text)
        self._entry = (self.text, listing.url, self.key_env, self.key, *self._headers.items())
        return await _located.get(self._entry, partial(self._read_card, listing))

    def forget(self) -> None:
        """Look it up afresh next time: the agent may have moved, or changed its card."""
        _located.forget(self._entry)
        if self._registry:
            self._registry._forget(self.text)

    async def _read_card(self, listing: Listing) -> Found:
        return await find(self._server(listing.url), listing.card, self.key)

    def _server(self, url: str) -> Server:
        if is_demo(url):
            return demo_server(url)
        place = "the registry" if self.is_id else "your code, such as app/config.py"
        return Server.at(
            url,
            name=self.name,
            headers=self._headers,
            address_hint=f"start the agent, or correct its address in {place}",
            access_hint=key_hint(self.key_env) if self.key_env else KEYLESS_HINT,
        )
