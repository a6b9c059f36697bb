"""Sending a key in the way that an agent's card asks for it."""

from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from fanflow.calls.a2a.cards import fields_of, listed
from fanflow.calls.http import Server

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
    for each in listed(card.get("securityrequirements") or card.get("security")):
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
