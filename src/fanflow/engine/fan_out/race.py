"""The branches of one step while they run. It starts and stops them as `graph/join.py` decides.

What is said of a branch that its join did not wait for, and of a join that failed.
"""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any

from fanflow.errors import FlowError, JoinFailed, WiringError
from fanflow.graph.fan_outs import FanOut
from fanflow.graph.join import (
    CallStandby,
    Close,
    Decision,
    Ended,
    Fail,
    Start,
    Wait,
    decide,
    may_close_early,
)
from fanflow.graph.model import END, quote_node
from fanflow.graph.results import BranchResult
from fanflow.project import location_of
from fanflow.state.channels import BranchRecord, Report, result_of, results_of

MAX_REASONS_SHOWN = 8
NOT_NEEDED = "cancelled, as others had decided"  # Stored, and compared.
OUTRUN = "cancelled, as others answered first"
CUT_SHORT = ("cancelled", "skipped")  # These follow from a verdict, and have no part in it.


def cut_short(fan: FanOut, branch: BranchRecord, status: Any) -> BranchRecord:
    reason = None
    if status == "timeout":
        reason = f"timed out after {fan.policy.timeout:g} s"
    elif status == "cancelled":
        reason = NOT_NEEDED if fan.policy.until else OUTRUN
    return {**branch, "status": status, "error": reason}


def as_pending(branches: Sequence[BranchRecord]) -> list[BranchResult]:
    """As `Join(until=…)` is shown them."""
    return [
        replace(each, status="pending", text="", output={}, error=None)
        if each.status in ("running", *CUT_SHORT)
        else each
        for each in results_of(branches)
    ]


def join_failed(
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


WON = Close("cancelled")


class CutOff(Exception):
    """The fan-out has ended without this branch."""


class StandbyNotStarted(Exception):
    """This standby may still be needed, and nothing more in this step can tell."""


def settled(
    fan: FanOut, branches: list[BranchRecord], reports: Iterable[Report]
) -> dict[int, BranchRecord]:
    """The reports that stand, by index.

    A crash can store a loser's "cancelled" or "skipped" and lose the winner's report. That loser
    runs again.
    """
    reported = {report["index"]: report["branch"] for report in reports}
    sure = {index: each for index, each in reported.items() if each["status"] not in CUT_SHORT}
    if len(sure) == len(reported):
        return reported
    standing = [sure.get(index, branch) for index, branch in enumerate(branches)]
    return reported if Race(fan, standing, ()).is_over else sure


class Race:
    """`earlier` is the race of this fan-out's last step, whose clock runs on."""

    def __init__(
        self,
        fan: FanOut,
        branches: list[BranchRecord],
        runners: Iterable[int],
        earlier: "Race | None" = None,
    ) -> None:
        self.fan = fan
        self.branches = list(branches)
        self.announced: set[int] = earlier.announced if earlier else set()
        self.is_resumed = self.has_pause = False
        self.lacks_runners = False
        """Whether some that must run again are not in this step, as their reports did not stand."""
        self._loop = asyncio.get_running_loop()
        self._last_start = self._loop.time()
        self._began: float = earlier._began if earlier else self._last_start
        ended = [each for each in branches if each["status"] != "running"]
        self._ended: Ended = earlier._ended if earlier else Ended()
        if len(self._ended) != len(ended):  # Made anew for each wave, they would cost seconds.
            self._ended = Ended(map(result_of, ended))
            self._ask_until()
        self._running = 0
        self._queue: deque[asyncio.Future[None]] = deque()
        self._reserve = _standbys_among(fan, branches)
        self._standing_by: set[int] = set()
        self._writers = {key: index for index, b in enumerate(branches) for key in b["claims"]}
        self._busy = set(runners)
        self._changed = asyncio.Event()
        self._scopes: set[asyncio.Timeout] = set()
        self._hints: set[str] = earlier._hints if earlier else set()
        self._failure: JoinFailed | None = None

    def _decide(self) -> Decision:
        now, standbys = self._loop.time(), len(self._reserve)
        unstarted = len(self.branches) - len(self._ended) - self._running - standbys
        counts = (self._ended, self._running, unstarted, now - self._began)
        return decide(self.fan.policy, *counts, standbys=standbys, quiet=now - self._last_start)

    def _ask_until(self) -> None:
        if (until := self.fan.policy.until) and self._ended:
            self._ended.is_enough = bool(until(as_pending(self.branches)))

    @property
    def is_over(self) -> bool:
        return isinstance(self._decide(), Close)

    def until_over(self) -> AbstractAsyncContextManager[None]:
        """Cancel the body, and raise CutOff, once the join closes. Most joins wait for all."""
        may_cut = may_close_early(self.fan.policy) or self.fan.standbys
        return self._until_over() if may_cut else nullcontext()

    @asynccontextmanager
    async def _until_over(self) -> AsyncIterator[None]:
        if self.is_over:
            raise CutOff
        policy = self.fan.policy
        try:
            async with asyncio.timeout_at(policy.timeout and self._began + policy.timeout) as scope:
                self._scopes.add(scope)
                try:
                    yield
                finally:
                    self._scopes.discard(scope)
        except Exception:  # Whatever a branch raises as it is cancelled, it was cut off.
            if not scope.expired():
                raise
        if scope.expired() and not self.is_over:
            self._began = -math.inf  # A timer may fire just before its time.
        if scope.expired() or ((policy.first or policy.until) and self._decide() == WON):
            raise CutOff

    @asynccontextmanager
    async def started(self, index: int, *, may_stand_by: bool) -> AsyncIterator[None]:
        """Wait until the join lets this branch run."""
        allowed = self._loop.create_future()
        if self.is_in_reserve(index):
            await self._stand_by(index, may_wait=may_stand_by)
            self._start(allowed)
        else:
            self._queue.append(allowed)
            self._start_queued()
        try:
            if not allowed.done():
                await allowed
                if self.is_over:
                    raise CutOff
            yield
        finally:
            if not allowed.cancelled():
                self._running -= 1
                self._start_queued()

    def _start_queued(self) -> None:
        while self._queue and isinstance(self._decide(), Start):
            if not (allowed := self._queue.popleft()).cancelled():
                self._start(allowed)

    def _start(self, allowed: asyncio.Future[None]) -> None:
        allowed.set_result(None)
        self._running += 1
        self._last_start = self._loop.time()
        self._wake()

    def is_in_reserve(self, index: int) -> bool:
        return index in self._reserve

    def take_from_reserve(self, index: int) -> None:
        if index in self._reserve:
            self._reserve.remove(index)

    async def _stand_by(self, index: int, *, may_wait: bool) -> None:
        self._standing_by.add(index)
        self.rest(index)
        while not isinstance(decision := self._decide(), Close):
            called = self._reserve[0] if isinstance(decision, CallStandby) else None
            if called == index:
                self.take_from_reserve(index)
                self._busy.add(index)
                return
            if not (may_wait and (self._busy or called in self._standing_by)):
                self._standing_by.discard(index)
                raise StandbyNotStarted
            with suppress(TimeoutError):
                async with asyncio.timeout(
                    decision.seconds if isinstance(decision, Wait) else None
                ):
                    await self._changed.wait()
        raise CutOff

    async def hold_pause(self, index: int, *, may_wait: bool) -> None:
        """Keep a paused branch back while the others run, as they may make its question moot."""
        self.has_pause = True
        self.rest(index)
        if may_wait and may_close_early(self.fan.policy):
            while self._busy:
                await self._changed.wait()
            if self.is_over:
                raise CutOff

    def rest(self, index: int) -> None:
        self._busy.discard(index)
        self._wake()

    def _wake(self) -> None:
        if self._reserve or not self._busy:
            self._changed.set()
            self._changed.clear()

    def cut_off(self, index: int) -> BranchRecord:
        status = "cancelled" if self._decide() == WON else "timeout"
        return cut_short(
            self.fan, self.branches[index], "skipped" if index in self._reserve else status
        )

    def record(self, index: int, branch: BranchRecord, cause: BaseException | None = None) -> None:
        """Take a branch's new standing, and stop the rest or fail if the join says so."""
        is_open = self.fan.policy.until and not self.is_over  # Or its verdict stands.
        self._take(index, branch)
        if is_open and branch["status"] != "running":
            self._ask_until()
        if isinstance(cause, FlowError) and cause.hint:
            self._hints.add(cause.hint)
        self._obey(cause)

    def restore(self, stored: Mapping[int, BranchRecord]) -> None:
        """All at once, as `until` must not judge a part of them that never stood alone."""
        for index, branch in stored.items():
            self._take(index, branch)
        if stored:
            self._ask_until()
            self._obey(None)

    def _take(self, index: int, branch: BranchRecord) -> None:
        self._claim(index, branch["claims"])
        self.branches[index] = branch
        if branch["status"] != "running":
            self.take_from_reserve(index)
            self._ended.append(result_of(branch))
        self.rest(index)

    def _obey(self, cause: BaseException | None) -> None:
        match self._decide():
            case Close():
                while self._scopes:
                    if not (scope := self._scopes.pop()).expired():
                        scope.reschedule(self._loop.time())
            case Fail(reason):
                failure = self._failure or join_failed(
                    self.fan, self.branches, reason, self._hints, cause
                )
                self._failure = failure
                raise failure

    def _claim(self, index: int, keys: list[str]) -> None:
        for key in keys:
            if (other := self._writers.setdefault(key, index)) != index:
                one, two = (self.branches[each]["source"] for each in sorted((other, index)))
                raise WiringError(
                    f'the branches "{one}" and "{two}" both write "{key}", which has no reducer: '
                    "give it one, or give each branch its own key",
                    code="PARALLEL_WRITE_CONFLICT",
                    hint=f"in the state's class, write `{key}: Annotated[list, operator.add]`",
                )


def _standbys_among(fan: FanOut, branches: list[BranchRecord]) -> list[int]:
    waiting = enumerate(branches if fan.standbys else ())
    return [
        i for i, each in waiting if each["source"] in fan.standbys and each["status"] == "running"
    ]
