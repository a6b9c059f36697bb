"""What a child process tells the supervisor once it has loaded, or failed to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fanflow.errors import Problem


@dataclass(frozen=True)
class LoadOutcome:
    """A child that could load listens on `port`, and any other exits."""

    problems: Sequence[Problem] = ()
    port: int | None = None
    description: Mapping[str, object] = field(default_factory=dict)
    storage: bytes | None = None
    """How to open the flow's runs. Pickled, as the supervisor does without the runtime."""
