"""BranchResult, alone: a checkpoint may name this module, so the class cannot move."""

from dataclasses import dataclass, field
from typing import Any, Literal

BranchStatus = Literal["ok", "failed", "timeout", "cancelled"]


@dataclass(frozen=True)
class BranchResult:
    """How one branch ended. `text` and `output` come from its last tagged message."""

    source: str
    status: BranchStatus = "ok"
    text: str = ""
    output: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    weight: float = 1.0
