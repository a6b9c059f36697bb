"""The rule of a join: given how its branches stand, what happens next. No clock, and no I/O."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from fanflow.graph.model import Join
from fanflow.graph.results import BranchResult

DEFAULT_CONCURRENCY = 64


@dataclass(frozen=True)
class Wait:
    """Until a branch ends, or for `seconds` at most."""

    seconds: float | None


@dataclass(frozen=True)
class Start:
    count: int


@dataclass(frozen=True)
class Close:
    """Wait for no more. Any branch that has not ended does so with this status."""

    status_of_the_rest: Literal["cancelled", "timeout"]


@dataclass(frozen=True)
class Fail:
    reason: str


class Ended(list[BranchResult]):
    """Results that keep count, so that a join of 10,000 does not read them all at each end."""

    def __init__(self, results: Iterable[BranchResult] = ()) -> None:
        super().__init__(results)
        self.successes = sum(result.status == "ok" for result in self)

    def append(self, result: BranchResult) -> None:
        super().append(result)
        self.successes += result.status == "ok"


def decide(
    join: Join, ended: Sequence[BranchResult], running: int, unstarted: int, elapsed: float
) -> Wait | Start | Close | Fail:
    """Ask again after each change. Once those that time out have ended, it may be a failure."""
    successes = (ended if isinstance(ended, Ended) else Ended(ended)).successes
    selected = len(ended) + running + unstarted
    wanted = join.first or join.require
    required = selected if wanted == "all" else min(wanted, selected)
    if successes + running + unstarted < required:
        return Fail(f"needs {required} of {selected} branches to succeed")
    if len(ended) == selected or (join.first and successes >= required):
        return Close("cancelled")
    if join.timeout and elapsed >= join.timeout:
        return Close("timeout")
    if (count := min(unstarted, (join.max_concurrency or DEFAULT_CONCURRENCY) - running)) > 0:
        return Start(count)
    return Wait(join.timeout and join.timeout - elapsed)


def may_close_early(join: Join) -> bool:
    return bool(join.first or join.timeout)
