"""Agent discovery: from a URL, a `demo:` name or a registry id to the agent's card and address."""

import re
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from urllib.parse import urlsplit

import httpx

from fanflow.calls.a2a.cache import Cache
from fanflow.calls.a2a.cards import (
    AuthScheme,
    Interface,
    address_in,
    best_interface,
    is_card,
    security_of,
)
from fanflow.calls.a2a.demos import demo_server, is_demo
from fanflow.calls.a2a.registry import RegistryClient, RegistryEntry
from fanflow.calls.a2a.remote import Remote, reference_of
from fanflow.calls.http import Server, json_of, origin_of
from fanflow.calls.retry import HttpFailure
from fanflow.errors import AgentError
from fanflow.keys import key_hint, missing_key, read_key
from fanflow.urls import WILDCARD_HOSTS, begins_as_url, display_address, is_loopback

CARD_PATHS = ("/.well-known/agent-card.json", "/.well-known/agent.json")
NO_KEY_HINT = 'name the variable that holds its key, as in Remote(URL, key_env="AGENT_KEY")'


@dataclass
class LocatedAgent:
    """An agent whose card has been read, with the interfaces to try, in order.

    `advertised_url` is the address in its card, which is not always the first to be tried.
    """

    server: Server
    interfaces: list[Interface]
    advertised_url: httpx.URL
    requires_key: bool

    def fail_over(self, tried: Interface) -> bool:
        """Drop an interface at which no agent answered, and return whether another is left."""
        if tried is self.interfaces[0] and self.interfaces[1:]:
            del self.interfaces[0]
        return tried is not self.interfaces[0]


_located = Cache[LocatedAgent]()


class AgentLocator:
    """Resolves an agent's URL, `demo:` name or registry id to a LocatedAgent, with a cache."""

    def __init__(self, agent: str | Remote, headers: Mapping[str, str] | None = None) -> None:
        self.reference = reference_of(agent)
        self.key_env = agent.key_env if isinstance(agent, Remote) else None
        self.key = read_key(self.key_env) if self.key_env else ""
        self.name = f"the agent {display_address(self.reference)}"
        self._headers = headers or {}
        self._registry: RegistryClient | None = None
        self._cache_key: Hashable = None

    @property
    def is_registry_id(self) -> bool:
        return not (begins_as_url(self.reference) or is_demo(self.reference))

    async def locate(self) -> LocatedAgent:
        """Look the agent up in the registry if need be, and read its card."""
        entry = RegistryEntry(self.reference)
        if self.key_env and not self.key:
            raise missing_key(self.name, self.key_env)
        if self.is_registry_id:
            self._registry = self._registry or RegistryClient()
            entry = await self._registry._look_up(self.reference)
        credentials = (self.key_env, self.key, *self._headers.items())
        self._cache_key = (self.reference, entry.url, *credentials)
        return await _located.get(self._cache_key, partial(self._read_card, entry))

    def invalidate(self) -> None:
        """Drop the cached look-up, because the agent may have moved or changed its card."""
        _located.invalidate(self._cache_key)
        if self._registry:
            self._registry._invalidate(self.reference)

    async def _read_card(self, entry: RegistryEntry) -> LocatedAgent:
        return await discover(self._server(entry.url), entry.card, self.key)

    def _server(self, url: str) -> Server:
        if is_demo(url):
            return demo_server(url)
        place = "the registry" if self.is_registry_id else "your code, such as app/config.py"
        return Server.at(
            url,
            name=self.name,
            headers=self._headers,
            address_hint=f"start the agent, or correct its address in {place}",
            access_hint=key_hint(self.key_env) if self.key_env else NO_KEY_HINT,
        )


async def discover(server: Server, registry_card: object = None, key: str = "") -> LocatedAgent:
    """Read an agent's card, and work out where to send requests and how to send its key.

    The card is fetched unless a registry has supplied it. For that fetch, `key` is a bearer token.
    """
    card_server = AuthScheme().apply(server, key) if key else server
    if registry_card:
        document, card_url = registry_card, server.url
    else:
        document, card_url = await _fetch_card(card_server)
    interface, security = best_interface(document, card_server, card_url), security_of(document)
    advertised = httpx.URL(interface.url)
    urls = [advertised]
    if not (registry_card or origin_of(advertised) in (server.origin, origin_of(card_url))):
        urls = await _candidate_urls(card_server, advertised, card_url, document)
    authenticated = security.scheme.apply(server, key) if key else server
    interfaces = [replace(interface, url=str(url)) for url in urls]
    addresses = [*server.addresses, str(card_url), str(advertised)]
    authenticated = replace(authenticated, addresses=addresses)
    return LocatedAgent(authenticated, interfaces, advertised, security.is_required)


async def _candidate_urls(
    server: Server, advertised: httpx.URL, card_url: httpx.URL, document: object
) -> list[httpx.URL]:
    """Return the URLs to try when a card advertises another origin than the one it came from.

    Behind a port mapping, or by its framework's default, a card may advertise an address that
    belongs to another agent. So the card's own host is tried first.
    """
    on_card_host = card_url.copy_with(raw_path=advertised.raw_path)
    urls = [
        card_url.copy_with(raw_path=path) for path in _paths_near_the_card(advertised, card_url)
    ]
    if on_card_host not in urls and not await _has_other_agent_at_root(server, card_url, document):
        urls.append(on_card_host)
    is_remote_localhost = is_loopback(advertised.host) and not is_loopback(card_url.host)
    if advertised.host not in WILDCARD_HOSTS and not is_remote_localhost:
        urls.append(advertised)
    return urls or [on_card_host]


async def _fetch_card(server: Server) -> tuple[object, httpx.URL]:
    """Fetch an agent's card, and return it with the URL that it came from.

    The server's URL may be the card's own URL, the agent's base URL, or one of its endpoints.
    """
    path = _path_of(server.url)
    base, own = path.rstrip("/"), list(_own_card_paths(path))
    access_error, problems = None, []
    for candidate in dict.fromkeys([*own, *_parent_card_paths(base), path or "/"]):
        try:
            response = await server.get(server.url.copy_with(path=candidate))
        except HttpFailure as failure:
            if not failure.is_permanent:
                raise
            # Some gateways deny a path that they do not have, so the others are still tried.
            access_error = access_error or (failure if failure.is_access_denied else None)
            continue
        document, is_own = json_of(response), candidate in (*own, path or "/")
        # A card further up may be another agent's, unless it names the path that we were given.
        if is_card(document) and (is_own or address_in(document).rstrip("/").endswith(base)):
            return document, response.url
        if candidate in own:
            kind = "not JSON" if document is None else "JSON with no `url` or `supportedInterfaces`"
            shown = next(filter(candidate.endswith, CARD_PATHS), "the reply from its URL")
            problems.append(f": {shown} is {kind}")
    problem = f"{server.name} has no agent card{problems[0] if problems else ''}"
    raise access_error or AgentError(problem, hint=server.address_hint)


def _own_card_paths(path: str) -> Iterator[str]:
    """Yield the paths at which a card would certainly belong to the agent at `path`."""
    base = path.rstrip("/")
    if base.endswith(".json") or re.search(r"card(/[^/]*)?$", base, re.IGNORECASE):
        yield path
    if not base.endswith(".json"):
        yield from (base + each for each in CARD_PATHS)


def _parent_card_paths(path: str) -> Iterator[str]:
    """Yield the other paths at which frameworks put the card of an endpoint at `path`."""
    yield from CARD_PATHS
    folder, _, name = path.rpartition("/")
    if folder.endswith("/a2a"):  # Mastra's layout.
        yield f"{folder.removesuffix('/a2a')}/.well-known/{name}/agent-card.json"
    while folder:
        yield folder + CARD_PATHS[0]
        folder = folder.rpartition("/")[0]
    if name == "a2a":  # Vertex AI's layout.
        yield f"{path}/v1/card"


def _paths_near_the_card(advertised: httpx.URL, card_url: httpx.URL) -> Iterator[bytes]:
    """Yield the advertised path, under the card's folder if a proxy has added a prefix."""
    folder, is_standard, _ = _path_of(card_url).partition("/.well-known/")
    has_same_prefix = _path_of(advertised).split("/")[1:2] == folder.split("/")[1:2]
    if (is_standard and not folder) or has_same_prefix:
        yield advertised.raw_path
        return
    folder = folder if is_standard else folder.rpartition("/")[0]
    while folder:
        yield folder.encode() + advertised.raw_path
        if advertised.raw_path == b"/":
            yield folder.encode()
        folder = "" if is_standard else folder.rpartition("/")[0]


async def _has_other_agent_at_root(server: Server, card_url: httpx.URL, document: object) -> bool:
    with suppress(HttpFailure):
        other = json_of(await server.get(card_url.copy_with(path=CARD_PATHS[0])))
        return is_card(other) and other != document
    return False


def _path_of(url: httpx.URL) -> str:
    return urlsplit(str(url)).path  # httpx's own `path` would decode a %2F.
