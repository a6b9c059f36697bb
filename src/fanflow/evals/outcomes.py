"""What is kept of each case, once it has been run and scored."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fanflow.evals.cases import Case
from fanflow.usage import NO_USAGE, Usage

ABSTAINS = -1


@dataclass(frozen=True, slots=True)
class Outcome:
    """How the flow, or one branch, did. A failure scores 0, if there are scores."""

    usage: Usage = NO_USAGE
    seconds: float = 0
    score: float | None = None
    answer: str = ""
    error: str | None = None
    ballot: int = ABSTAINS
    """The same number for the branches that agree."""


@dataclass(frozen=True, slots=True)
class Measured:
    case: Case
    flow: Outcome
    branches: Mapping[str, Outcome]
    """Those that the case reached."""
    shared: Usage = NO_USAGE
    """That of the nodes that any arrangement of the compared branches would keep."""
    is_asked_after: bool = False
    """Whether a node after their join made a call."""
    without: Mapping[str, float | None] = field(default_factory=dict)
    """By branch, the flow's score without it, where running only the merge again can tell."""
    left_out: frozenset[str] = frozenset()
    """The nodes with side effects that it reached."""
    replayed_tools: frozenset[str] = frozenset()
    """The function tools whose results came from the recording."""
    missed: int = 0
    """The requests that had no recorded reply, and were not sent."""
