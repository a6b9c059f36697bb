"""The branches of one step while they run. It starts and stops them as `graph/join.py` decides."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from fanflow.errors import FlowError, JoinFailed, WiringError
from fanflow.graph.fan_outs import FanOut
from fanflow.graph.join import Close, Ended, Fail, Start, Wait, decide, may_close_early
from fanflow.graph.model import END, quoted
from fanflow.project import place_of
from fanflow.state.channels import BranchRecord, Report, result_of

MOST_REASONS_SHOWN = 8
WON = Close("cancelled")


class CutOff(Exception):
    """The fan-out has ended without this branch."""


def settled(
    fan: FanOut, branches: list[BranchRecord], reports: Iterable[Report]
) -> dict[int, BranchRecord]:
    """The reports that stand, by index.

    A crash can store a loser's "cancelled" and lose the winner's report. That loser runs again.
    """
    reported = {report["index"]: report["branch"] for report in reports}
    sure = {index: each for index, each in reported.items() if each["status"] != "cancelled"}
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
        self.is_resumed = False
        self.lacks_runners = False
        """Whether some that must run again are not in this step, as their reports did not stand."""
        self._loop = asyncio.get_running_loop()
        self._began: float = earlier._began if earlier else self._loop.time()
        ended = [each for each in branches if each["status"] != "running"]
        self._ended: Ended = earlier._ended if earlier else Ended()
        if len(self._ended) != len(ended):  # Made anew for each wave, they would cost seconds.
            self._ended = Ended(map(result_of, ended))
        self._running = 0
        self._queue: deque[asyncio.Future[None]] = deque()
        self._writers = {key: index for index, b in enumerate(branches) for key in b["claims"]}
        self._busy = set(runners)
        self._idle = asyncio.Event()
        self._scopes: set[asyncio.Timeout] = set()
        self._hints: set[str] = earlier._hints if earlier else set()
        self._failure: JoinFailed | None = None

    def _decide(self, *, all_started: bool = False) -> Wait | Start | Close | Fail:
        left = len(self.branches) - len(self._ended)
        running, elapsed = left if all_started else self._running, self._loop.time() - self._began
        return decide(self.fan.policy, self._ended, running, left - running, elapsed)

    @property
    def is_over(self) -> bool:
        return isinstance(self._decide(), Close)

    @asynccontextmanager
    async def until_over(self) -> AsyncIterator[None]:
        """Cancel the body, and raise CutOff, once the join closes."""
        if isinstance(wait := self._decide(all_started=True), Close):
            raise CutOff
        try:
            async with asyncio.timeout(wait.seconds if isinstance(wait, Wait) else None) as scope:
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
        if scope.expired() or (self.fan.policy.first and self._decide() == WON):
            raise CutOff

    @asynccontextmanager
    async def started(self) -> AsyncIterator[None]:
        """Wait until the join lets one more branch run."""
        allowed = self._loop.create_future()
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
                allowed.set_result(None)
                self._running += 1

    async def hold_pause(self, index: int) -> None:
        """Keep a paused branch back while the others run, as they may make its question moot."""
        if may_close_early(self.fan.policy):
            self.rest(index)
            await self._idle.wait()
            if self.is_over:
                raise CutOff

    def rest(self, index: int) -> None:
        self._busy.discard(index)
        if not self._busy:
            self._idle.set()

    def cut_off(self, index: int) -> BranchRecord:
        branch = self.branches[index]
        if self._decide() == WON:
            return {**branch, "status": "cancelled", "error": "cancelled, as others answered first"}
        reason = f"timed out after {self.fan.policy.timeout:g} s"
        return {**branch, "status": "timeout", "error": reason}

    def record(self, index: int, branch: BranchRecord, cause: BaseException | None = None) -> None:
        """Take a branch's new standing, and stop the rest or fail if the join says so."""
        self._claim(index, branch["claims"])
        self.branches[index] = branch
        if branch["status"] != "running":
            self._ended.append(result_of(branch))
        if isinstance(cause, FlowError) and cause.hint:
            self._hints.add(cause.hint)
        self.rest(index)
        match self._decide():
            case Close():
                while self._scopes:
                    if not (scope := self._scopes.pop()).expired():
                        scope.reschedule(self._loop.time())
            case Fail(reason):
                self._failure = self._failure or self._join_failed(reason, cause)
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

    def _join_failed(self, reason: str, cause: BaseException | None) -> JoinFailed:
        errors = {b["source"]: b["error"] for b in self.branches if b["error"] is not None}
        reasons = [f"{source}: {error}" for source, error in errors.items()]
        if len(reasons) > MOST_REASONS_SHOWN:
            reasons[MOST_REASONS_SHOWN:] = [f"and {len(reasons) - MOST_REASONS_SHOWN} more"]
        fork, join = quoted(self.fan.fork), self.fan.join
        subject = f"the fan-out from {fork}" if join == END else quoted(join)
        failure = JoinFailed(
            f"{subject} {reason}, and {len(errors)} failed ({'; '.join(reasons)})",
            errors=errors,
            hint="; ".join(sorted(self._hints)[:MOST_REASONS_SHOWN]) or None,
            at=place_of(cause) if cause else None,
        )
        failure.__cause__ = cause
        return failure
