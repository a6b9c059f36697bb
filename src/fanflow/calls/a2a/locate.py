"""From an agent reference (a URL, a `demo:` name or a registry id) to a server and its card."""

from collections.abc import Hashable, Mapping
from functools import partial

from fanflow.calls.a2a.cache import Cache
from fanflow.calls.a2a.card_search import Found, as_listed, find
from fanflow.calls.a2a.demo import demo_server, is_demo
from fanflow.calls.a2a.registry import Listing, RegistryClient
from fanflow.calls.http import Server
from fanflow.errors import AgentError
from fanflow.urls import is_url, shown

_located = Cache[Found]()


class Reference:
    def __init__(self, agent: str, headers: Mapping[str, str] | None = None) -> None:
        if not isinstance(agent, str) or not agent.strip():
            raise AgentError(
                "an agent must be given as a URL, a demo: name or a registry id",
                hint="check its value in app/config.py; for an Agent, use call_llm",
            )
        self.text = agent.strip()
        self.shown = shown(self.text)
        self.name = f"the agent {self.shown}"
        self._headers = headers or {}
        self._registry: RegistryClient | None = None
        self._key: Hashable = None

    @property
    def is_id(self) -> bool:
        return not (is_url(self.text) or is_demo(self.text))

    async def locate(self) -> Found:
        listing = Listing(self.text)
        if self.is_id:
            self._registry = self._registry or RegistryClient()
            listing = await self._registry._look_up(self.text)
        self._key = (self.text, listing.url, *self._headers.items())
        return await _located.get(self._key, partial(self._read_card, listing))

    def forget(self) -> None:
        """Look it up afresh next time: the agent may have moved, or changed its card."""
        _located.forget(self._key)
        if self._registry:
            self._registry._forget(self.text)

    async def _read_card(self, listing: Listing) -> Found:
        server = self._server(listing.url)
        return as_listed(server, listing.card) if listing.card else await find(server)

    def _server(self, url: str) -> Server:
        if is_demo(url):
            return demo_server(url)
        place = "the registry" if self.is_id else "app/config.py"
        return Server.at(
            url,
            name=self.name,
            headers=self._headers,
            address_hint=f"start the agent, or correct its address in {place}",
            access_hint='give call_agent its key, as in headers={"Authorization": "Bearer …"}',
        )
