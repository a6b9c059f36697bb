"""Turns a flow's `Card` into the A2A agent card that callers fetch."""

from collections.abc import Sequence
from typing import Any

from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from starlette.requests import Request

from fanflow.errors import FlowError
from fanflow.project import location_of_value, project_value
from fanflow.server.card import Card, Skill
from fanflow.settings import Settings
from fanflow.urls import WILDCARD_HOSTS

CARD_PATHS = ("/.well-known/agent-card.json", "/.well-known/agent.json")
MEDIA_TYPES = ("text/plain", "application/json")


def project_card(settings: Settings) -> Card:
    """Return the current project's card, or raise if it is not valid."""
    card: Card = project_value("agent_card", "CARD")
    try:
        agent_card(card, settings)
    except FlowError as error:
        error.at = location_of_value("agent_card", "CARD")
        raise
    return card


def agent_card(card: Card, settings: Settings) -> AgentCard:
    """Return the A2A card without its addresses, which may depend on the request."""
    try:
        described = AgentCard(
            name=card.name,
            description=card.description or card.name,
            version=card.version,
            skills=map(_skill, card.skills or [Skill("flow", card.name, card.description)]),
            capabilities=AgentCapabilities(streaming=True, push_notifications=False),
            default_input_modes=MEDIA_TYPES,
            default_output_modes=MEDIA_TYPES,
        )
    except (AttributeError, TypeError, ValueError) as error:
        raise FlowError(
            f"the card is not valid: {_wrong_field_in(card) or error}",
            code="INVALID_CARD",
            hint="give a Card with a list of Skills, and write every value in them as text",
        ) from None
    if settings.api_keys:
        described.security_schemes["bearer"].http_auth_security_scheme.scheme = "bearer"
        described.security_requirements.add().schemes["bearer"].SetInParent()
    return described


def card_at(url: str, card: AgentCard) -> dict[str, Any]:
    """Return the card with its address, as JSON that both 1.0 and 0.3 clients can read."""
    placed = AgentCard(
        supported_interfaces=[
            AgentInterface(url=url, protocol_binding=binding, protocol_version=version)
            for version in ("1.0", "0.3")
            for binding in ("JSONRPC", "HTTP+JSON")
        ]
    )
    placed.MergeFrom(card)
    return agent_card_to_dict(placed)


def address_of(request: Request) -> str:
    """Return the URL at which the caller reached this app, replacing a wildcard such as 0.0.0.0."""
    url = request.url.replace(path=request.scope.get("root_path", ""), query="")
    if url.hostname in WILDCARD_HOSTS:
        host = (request.scope.get("server") or ["localhost"])[0]
        host = "localhost" if host in WILDCARD_HOSTS else host
        url = url.replace(hostname=f"[{host}]" if ":" in host else host)
    # A mounted app is reached only by the path with a closing slash.
    return f"{url}/" if url.path else str(url)


def _wrong_field_in(card: object) -> str | None:
    """Say which field is not text, as protobuf's error does not."""
    for name in ("name", "description", "version") if isinstance(card, Card) else ():
        if not isinstance(value := getattr(card, name), str | None):
            return f"its {name} is {value!r}, which is not text"
    return None


def _skill(skill: Skill) -> AgentSkill:
    # The protocol requires a description and a tag, and fasta2a's client requires the modes.
    return AgentSkill(
        id=skill.id,
        name=skill.name,
        description=skill.description or skill.name,
        tags=_as_list(skill.tags) or [skill.id],
        examples=_as_list(skill.examples),
        input_modes=MEDIA_TYPES,
        output_modes=MEDIA_TYPES,
    )


def _as_list(texts: Sequence[str]) -> Sequence[str]:
    return [texts] if isinstance(texts, str) else texts
