"""How a flow describes itself to callers. The server adds its addresses and capabilities."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass


@dataclass(frozen=True)
class Skill:
    """One thing that the flow can do, with `examples` of what to ask."""

    id: str
    name: str
    description: str = ""
    tags: Sequence[str] = ()
    examples: Sequence[str] = ()


@dataclass(frozen=True)
class Card:
    """A flow's public description. With no `skills`, the flow as a whole is its one skill.

    `id` tells this flow from others on a shared database, and is not shown to callers.
    """

    name: str
    description: str = ""
    version: str = "0.1.0"
    skills: Sequence[Skill] = ()
    _: KW_ONLY
    id: str | None = None
