"""Coordinates a fan-out's running branches, starting and cancelling them as the join decides.

The decisions come from `graph/join.py`. This module adds the clock, the waiting and the cancelling.
"""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from fanflow.errors import FlowError, JoinFailed, WiringError
from fanflow.graph.fan_outs import FanOut
from fanflow.graph.join import (
    Close,
    Decision,
    EndedBranches,
    Fail,
    Start,
    StartStandby,
    Wait,
    decide,
    may_close_early,
)
from fanflow.graph.model import END, quote_node
from fanflow.graph.results import BranchResult
from fanflow.project import location_of
from fanflow.state.channels import BranchRecord, Report, result_of

MAX_REASONS_SHOWN = 8

# The `error` of a branch that a join cancelled, with and without an `until`. These texts are stored
# and compared, so they cannot change.
CANCELLED_BY_UNTIL = "cancelled, as others had decided"
CANCELLED_BY_FIRST = "cancelled, as others answered first"

# These statuses result from the join closing, so they must not count towards closing it.
_CUT_OFF_STATUSES = ("cancelled", "skipped")
_SATISFIED = Close("cancelled")  # The join has what it needs, as opposed to having timed out.


class CutOff(Exception):
    """Raised in a branch's task when the join has closed without that branch."""


class StandbyNotStarted(Exception):
    """Raised in a standby's task when it is not needed yet, and cannot wait in this superstep."""


class Race:
    """The in-memory state that the branch tasks of one superstep share.

    A task runs its node inside `cancel_on_close` and `slot`, and then passes the result to
    `record`. Branches are identified by their index in `branches`.

    `active` lists the branches that have a task in this superstep. `previous` is the fan-out's
    previous race, whose deadline and results carry over.
    """

    def __init__(
        self,
        fan: FanOut,
        branches: list[BranchRecord],
        active: Iterable[int],
        previous: "Race | None" = None,
    ) -> None:
        self.fan = fan
        self.branches = list(branches)
        self.announced: set[int] = previous.announced if previous else set()
        """The branches whose "running" event has been emitted."""
        self.is_resumed = self.has_pause = False
        self.has_discarded_reports = False
        """Whether `valid_reports` discarded any. Those branches must rerun, but have no task."""
        self._loop = asyncio.get_running_loop()
        self._last_start = self._loop.time()
        self._start_time: float = previous._start_time if previous else self._last_start
        ended = [each for each in branches if each["status"] != "running"]
        self._ended: EndedBranches = previous._ended if previous else EndedBranches()
        # Rebuilding the results for every wave would take seconds in a wide fan-out.
        if len(self._ended) != len(ended):
            self._ended = EndedBranches(map(result_of, ended))
            self._evaluate_until()
        self._running = 0
        self._slot_queue: deque[asyncio.Future[None]] = deque()
        self._standby_queue = _unfinished_standbys(fan, branches)
        """The standbys that have not started, in the order in which they would start."""
        self._waiting_standbys: set[int] = set()
        """The standbys whose tasks have entered `_wait_as_standby`, and have not given up."""
        self._key_owners = {key: index for index, b in enumerate(branches) for key in b["claims"]}
        self._active = set(active)
        """The branches that have not yet reported, paused, or begun to wait as a standby."""
        self._changed = asyncio.Event()
        self._cancel_scopes: set[asyncio.Timeout] = set()
        self._hints: set[str] = previous._hints if previous else set()
        self._failure: JoinFailed | None = None

    @classmethod
    def resume(
        cls, fan: FanOut, branches: list[BranchRecord], sent: Iterable[int], reports: list[Report]
    ) -> Self:
        """Rebuild a superstep's race after a pause or a crash, from the reports that it stored."""
        valid = valid_reports(fan, branches, reports)
        race = cls(fan, branches, sent)
        race.is_resumed = True
        race.has_discarded_reports = len(valid) < len(reports)
        for report in reports:  # LangGraph does not rerun a task whose writes were stored.
            race.mark_idle(report["index"])
        race.record_all(valid)
        return race

    @property
    def is_closed(self) -> bool:
        """Whether the join has stopped waiting, because it is satisfied or has timed out."""
        return isinstance(self._decide(), Close)

    def cancel_on_close(self) -> AbstractAsyncContextManager[None]:
        """Return a context that cancels its block, and raises CutOff, when the join closes."""
        may_cut_off = may_close_early(self.fan.policy) or self.fan.standbys
        return self._cancel_scope() if may_cut_off else nullcontext()

    @asynccontextmanager
    async def slot(self, index: int, *, may_wait: bool) -> AsyncIterator[None]:
        """Wait until the join lets a branch start, and count it as running during the block.

        An ordinary branch waits for a place under `max_concurrency`. A standby waits until it is
        needed, but without `may_wait` it raises StandbyNotStarted instead of waiting.
        """
        granted = self._loop.create_future()
        if self.is_queued_standby(index):
            await self._wait_as_standby(index, may_wait=may_wait)
            self._grant_slot(granted)
        else:
            self._slot_queue.append(granted)
            self._grant_free_slots()
        try:
            if not granted.done():
                await granted
                if self.is_closed:
                    raise CutOff
            yield
        finally:
            if not granted.cancelled():  # A task that was cancelled in the queue held no slot.
                self._running -= 1
                self._grant_free_slots()

    async def defer_pause(self, index: int, *, may_wait: bool) -> None:
        """Delay a branch's pause while the others run, and raise CutOff if they close the join.

        This spares a person from answering a question that no longer matters.
        """
        self.has_pause = True
        self.mark_idle(index)
        if may_wait and may_close_early(self.fan.policy):
            while self._active:
                await self._changed.wait()
            if self.is_closed:
                raise CutOff

    def record(self, index: int, branch: BranchRecord, cause: BaseException | None = None) -> None:
        """Update a branch's record. Cancel the others if the join closes, and raise if it fails.

        `cause` is the exception with which the branch failed, if it did.
        """
        # Once the join has closed, `until` is not called again, as it could reopen the join.
        needs_until = self.fan.policy.until and not self.is_closed
        self._update(index, branch)
        if needs_until and branch["status"] != "running":
            self._evaluate_until()
        if isinstance(cause, FlowError) and cause.hint:
            self._hints.add(cause.hint)
        self._close_or_fail(cause)

    def record_all(self, branches: Mapping[int, BranchRecord]) -> None:
        """Update several branches' records, and only then apply the join's decision.

        One at a time, `until` would see combinations of results that never occurred.
        """
        for index, branch in branches.items():
            self._update(index, branch)
        if branches:
            self._evaluate_until()
            self._close_or_fail(None)

    def cut_off_record(self, index: int) -> BranchRecord:
        """Return the final record of a branch that was unfinished when the join closed."""
        status = "cancelled" if self._decide() == _SATISFIED else "timeout"
        return as_cut_off(
            self.fan, self.branches[index], "skipped" if index in self._standby_queue else status
        )

    @property
    def skip_reason(self) -> str:
        """Why the join, which has closed, did not start its remaining standbys."""
        if self._decide() != _SATISFIED:
            return "the join's time had run out"
        return "the others had decided" if self.fan.policy.until else "enough others had answered"

    def mark_idle(self, index: int) -> None:
        """Note that a branch is doing no work, so that other tasks do not wait for it."""
        self._active.discard(index)
        self._wake_waiters()

    def is_queued_standby(self, index: int) -> bool:
        """Return whether a branch is a standby that has not started."""
        return index in self._standby_queue

    def dequeue_standby(self, index: int) -> None:
        """Stop treating a branch as a standby, if it is one, because it has started or ended."""
        if index in self._standby_queue:
            self._standby_queue.remove(index)

    def _decide(self) -> Decision:
        now, standbys = self._loop.time(), len(self._standby_queue)
        unstarted = len(self.branches) - len(self._ended) - self._running - standbys
        counts = (self._ended, self._running, unstarted, now - self._start_time)
        return decide(
            self.fan.policy, *counts, standbys=standbys, since_last_start=now - self._last_start
        )

    @cached_property
    def _results_so_far(self) -> list[BranchResult]:
        """What `until` is given. `_update` keeps it current, as rebuilding it is slow."""
        return results_so_far(self.branches)

    def _evaluate_until(self) -> None:
        if (until := self.fan.policy.until) and self._ended:
            self._ended.until_is_met = bool(until([*self._results_so_far]))

    @asynccontextmanager
    async def _cancel_scope(self) -> AsyncIterator[None]:
        """Run the block under the join's deadline, which `_close_or_fail` can move to now."""
        if self.is_closed:
            raise CutOff
        policy = self.fan.policy
        deadline = policy.timeout and self._start_time + policy.timeout
        try:
            async with asyncio.timeout_at(deadline) as scope:
                self._cancel_scopes.add(scope)
                try:
                    yield
                finally:
                    self._cancel_scopes.discard(scope)
        except Exception:  # A cancelled branch counts as cut off, whatever it then raises.
            if not scope.expired():
                raise
        if scope.expired() and not self.is_closed:
            self._start_time = -math.inf  # The timer fired slightly early. Make `decide` agree.
        # A branch that finishes just after the winners is cut off too, so a tie adds no winner.
        if scope.expired() or ((policy.first or policy.until) and self._decide() == _SATISFIED):
            raise CutOff

    def _grant_free_slots(self) -> None:
        while self._slot_queue and isinstance(self._decide(), Start):
            if not (granted := self._slot_queue.popleft()).cancelled():
                self._grant_slot(granted)

    def _grant_slot(self, granted: asyncio.Future[None]) -> None:
        granted.set_result(None)
        self._running += 1
        self._last_start = self._loop.time()
        self._wake_waiters()

    async def _wait_as_standby(self, index: int, *, may_wait: bool) -> None:
        """Return when it is this standby's turn to start, or raise CutOff or StandbyNotStarted."""
        self._waiting_standbys.add(index)
        self.mark_idle(index)
        while not isinstance(decision := self._decide(), Close):
            needed = self._standby_queue[0] if isinstance(decision, StartStandby) else None
            if needed == index:
                self.dequeue_standby(index)
                self._active.add(index)
                return
            # Waiting helps only while another branch is active, or another standby is about to be.
            if not (may_wait and (self._active or needed in self._waiting_standbys)):
                self._waiting_standbys.discard(index)
                raise StandbyNotStarted
            seconds = decision.seconds if isinstance(decision, Wait) else None
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._changed.wait()
        raise CutOff

    def _wake_waiters(self) -> None:
        """Wake the standbys on any change, and the deferred pauses once no branch is active."""
        if self._standby_queue or not self._active:
            self._changed.set()
            self._changed.clear()

    def _update(self, index: int, branch: BranchRecord) -> None:
        self._claim_keys(index, branch["claims"])
        self.branches[index] = branch
        if self.fan.policy.until:
            self._results_so_far[index] = _result_so_far(branch, index)
        if branch["status"] != "running":
            self.dequeue_standby(index)
            self._ended.append(result_of(branch))
        self.mark_idle(index)

    def _close_or_fail(self, cause: BaseException | None) -> None:
        """Cancel the running branches if the join has closed, or raise JoinFailed if it failed."""
        match self._decide():
            case Close():
                while self._cancel_scopes:
                    if not (scope := self._cancel_scopes.pop()).expired():
                        scope.reschedule(self._loop.time())
            case Fail(reason):
                failure = self._failure or _join_error(
                    self.fan, self.branches, reason, self._hints, cause
                )
                self._failure = failure
                raise failure

    def _claim_keys(self, index: int, keys: list[str]) -> None:
        """Make a branch the only writer of these keys, or raise if another has written one."""
        for key in keys:
            if (other := self._key_owners.setdefault(key, index)) != index:
                one, two = (self.branches[each]["source"] for each in sorted((other, index)))
                raise WiringError(
                    f'the branches "{one}" and "{two}" both write "{key}", which has no reducer: '
                    "give it one, or give each branch its own key",
                    code="PARALLEL_WRITE_CONFLICT",
                    hint=f"in the state's class, write `{key}: Annotated[list, operator.add]`",
                )


def valid_reports(
    fan: FanOut, branches: list[BranchRecord], reports: Iterable[Report]
) -> dict[int, BranchRecord]:
    """Return the records in the stored reports that can be relied on, by branch index.

    A crash can store a loser's "cancelled" or "skipped" report and lose the winner's. Unless the
    other reports close the join by themselves, such reports are discarded and those branches rerun.
    """
    reported = {report["index"]: report["branch"] for report in reports}
    uncut = {i: each for i, each in reported.items() if each["status"] not in _CUT_OFF_STATUSES}
    if len(uncut) == len(reported):
        return reported
    updated = [uncut.get(index, branch) for index, branch in enumerate(branches)]
    return reported if Race(fan, updated, ()).is_closed else uncut


def as_cut_off(fan: FanOut, branch: BranchRecord, status: Any) -> BranchRecord:
    """Return a branch's record as "timeout", "cancelled" or "skipped", with the matching error."""
    reason = None
    if status == "timeout":
        reason = f"timed out after {fan.policy.timeout:g} s"
    elif status == "cancelled":
        reason = CANCELLED_BY_UNTIL if fan.policy.until else CANCELLED_BY_FIRST
    return {**branch, "status": status, "error": reason}


def results_so_far(branches: Sequence[BranchRecord]) -> list[BranchResult]:
    """Return the results to pass to a Join's `until`. Running and cut-off branches are pending."""
    return [_result_so_far(each, index) for index, each in enumerate(branches)]


def _result_so_far(branch: BranchRecord, position: int) -> BranchResult:
    result = result_of(branch, position)
    if branch["status"] in ("running", *_CUT_OFF_STATUSES):
        return replace(result, status="pending", text="", output={}, error=None)
    return result


def _join_error(
    fan: FanOut,
    branches: Sequence[BranchRecord],
    reason: str,
    hints: Collection[str],
    cause: BaseException | None,
) -> JoinFailed:
    errors = {each["source"]: each["error"] for each in branches if each["error"] is not None}
    reasons = [f"{source}: {error}" for source, error in errors.items()]
    if len(reasons) > MAX_REASONS_SHOWN:
        reasons[MAX_REASONS_SHOWN:] = [f"and {len(reasons) - MAX_REASONS_SHOWN} more"]
    subject = (
        f"the fan-out from {quote_node(fan.fork)}" if fan.join == END else quote_node(fan.join)
    )
    failure = JoinFailed(
        f"{subject} {reason}, and {len(errors)} failed ({'; '.join(reasons)})",
        errors=errors,
        hint="; ".join(sorted(hints)[:MAX_REASONS_SHOWN]) or None,
        at=location_of(cause) if cause else None,
    )
    failure.__cause__ = cause
    return failure


def _unfinished_standbys(fan: FanOut, branches: list[BranchRecord]) -> list[int]:
    indexed = enumerate(branches if fan.standbys else ())
    return [
        i for i, each in indexed if each["source"] in fan.standbys and each["status"] == "running"
    ]
