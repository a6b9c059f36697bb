"""The merges that a new project can have. Each has its text in `templates/_shared/merges/`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Merge:
    name: str
    suits: str
    join: str = "require=1"
    """The arguments of its Join."""
    branches: tuple[str, ...] = ()
    """In place of the template's own."""
    votes: bool = False
    has_arbiter: bool = False
    """Its last branch, which is a standby."""
    has_writer: bool = False
    """One more agent or model, which is no branch."""


_VOTED = "require=1, until=config.VOTE.decided"

MERGES = {
    merge.name: merge
    for merge in (
        Merge("collect", "Lists every answer by source. For agents that do different jobs."),
        Merge(
            "vote",
            "Gives the commonest answer. For short answers from branches that are about as good.",
            _VOTED,
            ("agent_a", "agent_b", "agent_c"),
            votes=True,
        ),
        Merge(
            "cascade",
            "Asks the last branch only if the others differ. For cheap models and a dear one.",
            _VOTED,
            ("agent_a", "agent_b", "arbiter"),
            votes=True,
            has_arbiter=True,
        ),
        Merge("first", "Gives the first answer. For speed, or as a fallback.", "first=1"),
        Merge(
            "synthesize",
            "Has one more agent or model write one answer from all. For long answers.",
            has_writer=True,
        ),
    )
}
DEFAULT_MERGE = "collect"

SHORT_ANSWER = "Reply with the answer alone, in as few words as you can, with no explanation."
WRITE_ONE = "Several answers follow the question. Write one answer from them, and settle conflicts."
MOOD_EXAMPLE = "The staff were friendly, and the room was great."
