"""The result of a branch. Checkpoints may store this module's path, so the class cannot move."""

from dataclasses import dataclass, field
from typing import Any, Literal

from fanflow.usage import NO_USAGE, Usage

BranchStatus = Literal["ok", "failed", "timeout", "cancelled", "skipped", "pending"]


@dataclass(frozen=True)
class BranchResult:
    """How one branch ended. `text` and `output` come from its last tagged message."""

    source: str
    status: BranchStatus = "ok"
    text: str = ""
    output: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    weight: float = 1.0
    usage: Usage = field(default=NO_USAGE, compare=False)
    seconds: float = field(default=0.0, compare=False)
    """How long the branch's nodes ran, excluding time spent queued or waiting for a person."""
    position: int = field(default=0, compare=False, repr=False)
    """The branch's index in its fan-out, in declared order. It breaks ties in a vote."""
