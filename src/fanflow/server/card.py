"""`Card` and `Skill`, with which a flow describes itself to callers."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from fanflow.errors import FlowError

MAX_ID_LENGTH = 256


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

    def __post_init__(self) -> None:
        if self.id is not None and (problem := _id_problem(self.id)):
            raise FlowError(
                f"the card is not valid: its id {problem}",
                code="INVALID_CARD",
                hint=f"give it 1 to {MAX_ID_LENGTH} characters of text that no other flow has",
            )


def _id_problem(given: object) -> str | None:
    if not isinstance(given, str):
        return f"is {given!r}, which is not text"
    if not given.strip():
        return "is empty"
    if len(given) > MAX_ID_LENGTH:
        return "is too long"
    if given != given.strip() or not given.isprintable():
        return "has a control character, or a space at one end"
    return None
