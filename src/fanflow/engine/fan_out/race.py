"""The branches of one step while they run: the limits that they share, and the Join's verdict."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from fanflow.errors import FlowError, JoinFailed, WiringError
from fanflow.graph.fan_outs import FanOut
from fanflow.graph.model import DEFAULT_CONCURRENCY, END, quoted
from fanflow.project import place_of
from fanflow.state.channels import BranchRecord, Report

MOST_REASONS_SHOWN = 8


class CutOff(Exception):
    """The fan-out has ended without this branch."""


def settled(
    fan: FanOut, branches: list[BranchRecord], reports: Iterable[Report]
) -> dict[int, BranchRecord]:
    """The reports that stand, by index.

    A crash can store a loser's "cancelled" and lose the winner's report. That loser runs again.
    """
    reported = {report["index"]: report["branch"] for report in reports}
    if fan.policy.first:
        standing = [reported.get(index, branch) for index, branch in enumerate(branches)]
        if not Race(fan, standing, ()).won:
            return {index: b for index, b in reported.items() if b["status"] != "cancelled"}
    return reported


class Race:
    """`earlier` is the race of this fan-out's last step, whose deadline still holds."""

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
        self.slots = asyncio.Semaphore(fan.policy.max_concurrency or DEFAULT_CONCURRENCY)
        self._clock = asyncio.get_running_loop().time
        self._deadline: float | None = earlier._deadline if earlier else self._new_deadline()
        self._timed_out: bool = earlier._timed_out if earlier else False
        self._tally = Counter(branch["status"] for branch in branches)
        self._writers = {key: index for index, b in enumerate(branches) for key in b["claims"]}
        self._busy = set(runners)
        self._idle = asyncio.Event()
        self._scopes: set[asyncio.Timeout] = set()
        self._hints: set[str] = earlier._hints if earlier else set()
        self._failure: JoinFailed | None = None
        self.lacks_runners = False
        """Whether some that must run again are not in this step, as their reports did not stand."""

    def _new_deadline(self) -> float | None:
        return self.fan.policy.timeout and self._clock() + self.fan.policy.timeout

    @property
    def won(self) -> bool:
        return self.fan.policy.first is not None and self._tally["ok"] >= self._required

    @property
    def over(self) -> bool:
        late = self._deadline is not None and self._clock() >= self._deadline
        return self.won or self._timed_out or late

    @property
    def _required(self) -> int:
        wanted = self.fan.policy.first or self.fan.policy.require
        return len(self.branches) if wanted == "all" else min(wanted, len(self.branches))

    @asynccontextmanager
    async def until_over(self) -> AsyncIterator[None]:
        """Cancel the body, and raise CutOff, once enough branches have won or time is up."""
        try:
            async with asyncio.timeout_at(self._deadline) as scope:
                self._scopes.add(scope)
                try:
                    yield
                finally:
                    self._scopes.discard(scope)
        except Exception:  # Whatever a branch raises as it is cancelled, it was cut off.
            if not scope.expired():
                raise
        self._timed_out |= scope.expired() and not self.won
        if scope.expired() or self.won:
            raise CutOff

    async def hold_pause(self, index: int) -> None:
        """Keep a paused branch back while the others run, as they may make its question moot."""
        if self.fan.policy.first or self.fan.policy.timeout:
            self.rest(index)
            await self._idle.wait()
            if self.over:
                raise CutOff

    def rest(self, index: int) -> None:
        self._busy.discard(index)
        if not self._busy:
            self._idle.set()

    def cut_off(self, index: int) -> BranchRecord:
        branch = self.branches[index]
        if self.won:
            return {**branch, "status": "cancelled", "error": "cancelled, as others answered first"}
        reason = f"timed out after {self.fan.policy.timeout:g} s"
        return {**branch, "status": "timeout", "error": reason}

    def record(self, index: int, branch: BranchRecord, cause: BaseException | None = None) -> None:
        """Take a branch's new standing, and fail the fan-out if it can no longer succeed."""
        self._claim(index, branch["claims"])
        self._tally[self.branches[index]["status"]] -= 1
        self._tally[branch["status"]] += 1
        self.branches[index] = branch
        if isinstance(cause, FlowError) and cause.hint:
            self._hints.add(cause.hint)
        self.rest(index)
        while self.won and self._scopes:
            if not (scope := self._scopes.pop()).expired():
                scope.reschedule(self._clock())
        if self._tally["ok"] + self._tally["running"] < self._required:
            self._failure = self._failure or self._join_failed(cause)
            raise self._failure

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

    def _join_failed(self, cause: BaseException | None) -> JoinFailed:
        errors = {b["source"]: b["error"] for b in self.branches if b["error"] is not None}
        reasons = [f"{source}: {error}" for source, error in errors.items()]
        if len(reasons) > MOST_REASONS_SHOWN:
            reasons[MOST_REASONS_SHOWN:] = [f"and {len(reasons) - MOST_REASONS_SHOWN} more"]
        fork, join = quoted(self.fan.fork), self.fan.join
        subject = f"the fan-out from {fork}" if join == END else quoted(join)
        failure = JoinFailed(
            f"{subject} needs {self._required} of {len(self.branches)} branches to succeed, "
            f"and {len(errors)} failed ({'; '.join(reasons)})",
            errors=errors,
            hint="; ".join(sorted(self._hints)[:MOST_REASONS_SHOWN]) or None,
            at=place_of(cause) if cause else None,
        )
        failure.__cause__ = cause
        return failure
