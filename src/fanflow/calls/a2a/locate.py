"""From an agent reference (a URL, a `demo:` name or a registry id) to a server and its card."""

from collections.abc import Hashable, Mapping
from functools import partial

from fanflow.calls.a2a.cache import Cache
from fanflow.calls.a2a.card_search import Found, find
from fanflow.calls.a2a.demo import demo_server, is_demo
from fanflow.calls.a2a.registry import Listing, RegistryClient
from fanflow.calls.http import Server
from fanflow.urls import begins_as_url, without_secrets

_located = Cache[Found]()


class Reference:
    def __init__(self, agent: str, headers: Mapping[str, str] | None = None) -> None:
        self.text = agent.strip()
        self.name = f"the agent {without_secrets(self.text)}"
        self._headers = headers or {}
        self._registry: RegistryClient | None = None
        self._key: Hashable = None

    @property
    def is_id(self) -> bool:
        return not (begins_as_url(self.text) or is_demo(self.text))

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
        return await find(self._server(listing.url), listing.card)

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
