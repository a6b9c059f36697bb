"""From an agent reference (a URL, a `demo:` name or a registry id) to a server and its card."""

from collections.abc import Hashable, Mapping
from functools import partial

from fanflow.calls.a2a.cache import Cache
from fanflow.calls.a2a.demos import demo_server, is_demo
from fanflow.calls.a2a.discovery import Found, find
from fanflow.calls.a2a.registry import Listing, RegistryClient
from fanflow.calls.a2a.remote import Remote, reference_of
from fanflow.calls.http import Server
from fanflow.keys import key_hint, key_in, missing_key
from fanflow.urls import begins_as_url, display_address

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
