"""The rule of a join: given how its branches stand, what happens next. No clock, and no I/O."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from fanflow.graph.model import Join
from fanflow.graph.results import BranchResult

DEFAULT_CONCURRENCY = 64


@dataclass(frozen=True)
class Wait:
    """Until a branch starts or ends, or for `seconds` at most."""

    seconds: float | None


@dataclass(frozen=True)
class Start:
    count: int


@dataclass(frozen=True)
class CallStandby:
    """Start the next one."""


@dataclass(frozen=True)
class Close:
    """Wait for no more. Any branch that has not ended does so with this status, or is skipped."""

    status_of_the_rest: Literal["cancelled", "timeout"]


@dataclass(frozen=True)
class Fail:
    reason: str


Decision = Wait | Start | CallStandby | Close | Fail


class Ended(list[BranchResult]):
    """Results that keep count, so that a join of 10,000 does not read them all at each end."""

    is_enough = False
    """What the join's `until` said of them."""

    def __init__(self, results: Iterable[BranchResult] = ()) -> None:
        super().__init__(results)
        self.successes = sum(result.status == "ok" for result in self)

    def append(self, result: BranchResult) -> None:
        super().append(result)
        self.successes += result.status == "ok"


def decide(
    join: Join,
    ended: Sequence[BranchResult],
    running: int,
    unstarted: int,
    elapsed: float,
    *,
    standbys: int = 0,
    quiet: float = 0,
) -> Decision:
    """Ask again after each change. Once those that time out have ended, it may be a failure.

    `standbys` have not been called, and `quiet` is the time since a branch last started. A paused
    branch is among the `unstarted`, and so holds the standbys back.
    """
    ended = ended if isinstance(ended, Ended) else Ended(ended)
    left = running + unstarted + standbys
    selected, wanted = len(ended) + left, join.first or join.require
    required = selected if wanted == "all" else min(wanted, selected)
    if ended.successes + left < required:
        return Fail(f"needs {required} of {selected} branches to succeed")
    is_satisfied = ended.successes >= required and (ended.is_enough or not join.until)
    if not left or (is_satisfied and (join.first or join.until or left == standbys)):
        return Close("cancelled")
    if join.timeout and elapsed >= join.timeout:
        return Close("timeout")
    room = (join.max_concurrency or DEFAULT_CONCURRENCY) - running
    if unstarted and room > 0:
        return Start(min(unstarted, room))
    waits = [join.timeout - elapsed] if join.timeout else []
    if standbys and room > 0 and not is_satisfied:
        if not running or (join.hedge and quiet >= join.hedge):
            return CallStandby()
        waits += [join.hedge - quiet] if join.hedge else []
    return Wait(min(waits, default=None))


def may_close_early(join: Join) -> bool:
    return bool(join.first or join.until or join.timeout)
