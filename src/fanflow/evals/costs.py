"""What one case's calls cost and how long they took, by the branch that made them.

What measuring has really spent, and stopping it without losing a reply that is paid for.
"""

import asyncio
import time
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from langgraph.errors import GraphInterrupt

from fanflow.attempt import Attempt, current_attempt
from fanflow.calls.function_tools import ToolRequest, usage_of_failed
from fanflow.calls.recording.transport import Recorder
from fanflow.calls.request import OnChunk, Reply, Request, Transport
from fanflow.errors import AgentError, AgentTimeout
from fanflow.graph.fan_outs import FanOut
from fanflow.state.channels import BranchRecord
from fanflow.usage import NO_USAGE, Usage, as_fields, total

# A tool that is under way may have acted, so its own calls are let through and it is recorded.
_is_in_a_request: ContextVar[bool] = ContextVar("is_in_a_request", default=False)


class BudgetExceeded(AgentError):
    """The purse is closed or empty, so the request was not sent."""

    code = "STOPPED"


class Budget:
    """It is a stand-in."""

    def __init__(self, most_dollars: float | None = None) -> None:
        self.spent = NO_USAGE
        self.under_way = 0
        self._is_closed = False
        self.most_dollars = most_dollars

    def __call__(self, request: Request, real: Transport) -> Transport:
        return _Paid(self, real)

    async def close(self) -> None:
        """Returns once the requests that are under way have ended."""
        self._is_closed = True
        while self.under_way:  # noqa: ASYNC110  They may be on other threads' loops.
            await asyncio.sleep(0.02)

    def admit(self) -> None:
        is_empty = self.most_dollars is not None and (self.spent.cost or 0) >= self.most_dollars
        if (self._is_closed or is_empty) and not _is_in_a_request.get():
            raise BudgetExceeded("flow eval is stopping")
        self.under_way += 1

    def pay(self, usage: Usage) -> None:
        self.spent += usage
        self.under_way -= 1


@dataclass
class _Paid(Transport):
    purse: Budget
    real: Transport

    async def prepare(self, request: Request) -> None:
        await self.real.prepare(request)

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        self.purse.admit()
        token = _is_in_a_request.set(True)
        try:
            reply = await self.real.send(request, on_chunk)
        except BaseException as failure:
            self.purse.pay(usage_of_failed(request, failure))
            raise
        finally:
            _is_in_a_request.reset(token)
        self.purse.pay(reply.usage)
        return reply


Place = tuple[str, ...]
"""The branches around a node, outermost first."""
OUTSIDE: Place = ()


@dataclass(frozen=True)
class SimulatedJoin:
    branches: list[BranchRecord]
    """Any that are still `running` were stopped by the join's failure, or by a pause."""
    started: list[BranchRecord]
    seconds: float
    question: str | None = None
    """That of the branch that pauses the flow, if one does."""


@dataclass(frozen=True)
class FanOutResult:
    """A fan-out's branches, each as it ended when left to run."""

    fan: FanOut
    whole: list[BranchRecord]
    picked: list[BranchRecord]
    state: dict[str, Any]
    """Without the writes of their last step."""


@dataclass
class BranchCost:
    """`charges` are each under the name of a node or a branch."""

    seconds: float = 0
    charges: list[tuple[str, Usage]] = field(default_factory=list)

    @property
    def usage(self) -> Usage:
        return total(usage for _, usage in self.charges)


class CaseCosts:
    """It is a stand-in. Its clocks move only by calls, so a replay tells the same time."""

    def __init__(self, recorder: Recorder, purse: Budget) -> None:
        self.recorder, self.purse = recorder, purse
        self.accounts: dict[Place, BranchCost] = {OUTSIDE: BranchCost()}
        self.meetings: list[FanOutResult] = []
        """Those of the fan-outs that are inside no branch."""
        self.joined_at = 0
        """How many charges there were when the last of those ended."""
        self.failures: dict[str, str | None] = {}
        """By node, why its latest request failed."""
        self.left_out: set[str] = set()
        self.replayed_tools: set[str] = set()

    def __call__(self, request: Request, real: Transport) -> Transport:
        return _Charged(self, self.recorder(request, self.purse(request, real)))

    @property
    def account(self) -> BranchCost:
        """The current branch's. A graph that a node or a tool invokes itself is charged to it."""
        place = _attempt().sources
        while place not in self.accounts:
            place = place[:-1]
        return self.accounts[place]

    def open(self, branch: BranchRecord) -> None:
        self.accounts.setdefault((*_attempt().sources, branch["source"]), BranchCost())

    def closed(self, branch: BranchRecord) -> BranchRecord:
        """With the usage and time of its calls. One that made none keeps the time that it took."""
        account = self.accounts.pop((*_attempt().sources, branch["source"]), BranchCost())
        if not account.charges:
            return {"seconds": 0, **branch, "usage": {}}
        return {**branch, "usage": as_fields(account.usage), "seconds": account.seconds}

    def meet(self, meeting: FanOutResult, ruling: SimulatedJoin) -> None:
        """The flow pays in full for each branch that it would have started."""
        account = self.account
        account.seconds += ruling.seconds
        account.charges += [(each["source"], Usage(**each["usage"])) for each in ruling.started]
        if _attempt().sources == OUTSIDE:
            self.meetings.append(meeting)
            self.joined_at = len(account.charges)


current_ledger: ContextVar[CaseCosts] = ContextVar("current_ledger")


class _Charged(Transport):
    def __init__(self, ledger: CaseCosts, inner: Transport) -> None:
        self.is_replay, self._ledger, self._inner = inner.is_replay, ledger, inner

    async def prepare(self, request: Request) -> None:
        await self._inner.prepare(request)

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        node, account = _attempt().node, self._ledger.account
        began, really_began = account.seconds, time.monotonic()

        def charge(usage: Usage, seconds: float) -> None:
            account.charges.append((node, usage))
            account.seconds = max(account.seconds, began + seconds)  # Calls may overlap.

        try:
            reply = await self._inner.send(request, on_chunk)
        except GraphInterrupt:  # A tool has paused, which is no failure of the request.
            raise
        except BaseException as failure:
            if isinstance(failure, BudgetExceeded):
                self._ledger.recorder.missed[node] = str(failure)
            self._ledger.failures[node] = str(failure) or "it timed out"
            charge(usage_of_failed(request, failure), time.monotonic() - really_began)
            raise
        if request.timeout and reply.seconds > request.timeout:  # It was recorded with more time.
            late = self._ledger.failures[node] = (
                f"{request.name} timed out after {request.timeout:g} s"
            )
            charge(reply.usage, request.timeout)
            raise AgentTimeout(late, hint=request.timeout_hint)
        if self.is_replay and isinstance(request, ToolRequest):
            self._ledger.replayed_tools.add(str(request.tool))
        self._ledger.failures[node] = None
        charge(reply.usage, reply.seconds)
        return reply


def _attempt() -> Attempt:
    return current_attempt.get() or Attempt(node="")
