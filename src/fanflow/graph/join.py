"""Decides what a join does next, given the state of its branches. Uses no clock and no I/O."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from fanflow.graph.model import Join
from fanflow.graph.results import BranchResult

DEFAULT_CONCURRENCY = 64


@dataclass(frozen=True)
class Wait:
    """Wait until a branch starts or ends, but no longer than `seconds`."""

    seconds: float | None


@dataclass(frozen=True)
class Start:
    """Start `count` more branches."""

    count: int


@dataclass(frozen=True)
class StartStandby:
    """Start the next standby branch."""


@dataclass(frozen=True)
class Close:
    """Stop waiting. Each unfinished branch ends with `unfinished_status`, or is skipped."""

    unfinished_status: Literal["cancelled", "timeout"]


@dataclass(frozen=True)
class Fail:
    """Fail the join, because too few branches can still succeed."""

    reason: str


Decision = Wait | Start | StartStandby | Close | Fail


class EndedBranches(list[BranchResult]):
    """The results of the branches that have ended, with a running count of the successes.

    The count saves a join of 10,000 branches from rereading every result each time one ends.
    """

    until_is_met = False
    """Whether the join's `until` function returned true for these results."""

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
    since_last_start: float = 0,
) -> Decision:
    """Return the join's next action.

    Call it again after every change, even after `Close("timeout")`: once the timed-out branches
    have ended, the decision may be `Fail`.

    `standbys` is the number of standbys not yet started, and `since_last_start` is the seconds
    since a branch last started. A paused branch counts as `unstarted`, and so holds standbys back.
    """
    ended = ended if isinstance(ended, EndedBranches) else EndedBranches(ended)
    remaining = running + unstarted + standbys
    selected, wanted = len(ended) + remaining, join.first or join.require
    required = selected if wanted == "all" else min(wanted, selected)
    if ended.successes + remaining < required:
        return Fail(f"needs {required} of {selected} branches to succeed")
    is_satisfied = ended.successes >= required and (ended.until_is_met or not join.until)
    if not remaining or (is_satisfied and (join.first or join.until or remaining == standbys)):
        return Close("cancelled")
    if join.timeout and elapsed >= join.timeout:
        return Close("timeout")
    free_slots = (join.max_concurrency or DEFAULT_CONCURRENCY) - running
    if unstarted and free_slots > 0:
        return Start(min(unstarted, free_slots))
    waits = [join.timeout - elapsed] if join.timeout else []
    if standbys and free_slots > 0 and not is_satisfied:
        if not running or (join.hedge and since_last_start >= join.hedge):
            return StartStandby()
        waits += [join.hedge - since_last_start] if join.hedge else []
    return Wait(min(waits, default=None))


def may_close_early(join: Join) -> bool:
    """Return whether the join can close while some of its branches are still running."""
    return bool(join.first or join.until or join.timeout)
