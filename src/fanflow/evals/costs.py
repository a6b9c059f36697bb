"""What one case's calls cost and how long they took, by the branch that made them."""

import time
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from langgraph.errors import GraphInterrupt

from fanflow.attempt import Attempt, current_attempt
from fanflow.calls.function_tools import ToolRequest, usage_of_failed
from fanflow.calls.recording.transport import Recorder
from fanflow.calls.request import OnChunk, Reply, Request, Transport
from fanflow.errors import AgentTimeout
from fanflow.evals.purse import Purse, Refused
from fanflow.evals.ruling import Ruling
from fanflow.graph.fan_outs import FanOut
from fanflow.state.channels import BranchRecord
from fanflow.usage import Usage, as_fields, total

Place = tuple[str, ...]
"""The branches around a node, outermost first."""
OUTSIDE: Place = ()


@dataclass(frozen=True)
class Meeting:
    """A fan-out's branches, each as it ended when left to run."""

    fan: FanOut
    whole: list[BranchRecord]
    picked: list[BranchRecord]
    state: dict[str, Any]
    """Without the writes of their last step."""


@dataclass
class Account:
    """`charges` are each under the name of a node or a branch."""

    seconds: float = 0
    charges: list[tuple[str, Usage]] = field(default_factory=list)

    @property
    def usage(self) -> Usage:
        return total(usage for _, usage in self.charges)


class CaseLedger:
    """It is a stand-in. Its clocks move only by calls, so a replay tells the same time."""

    def __init__(self, recorder: Recorder, purse: Purse) -> None:
        self.recorder, self.purse = recorder, purse
        self.accounts: dict[Place, Account] = {OUTSIDE: Account()}
        self.meetings: list[Meeting] = []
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
    def account(self) -> Account:
        """The current branch's. A graph that a node or a tool invokes itself is charged to it."""
        place = _attempt().sources
        while place not in self.accounts:
            place = place[:-1]
        return self.accounts[place]

    def open(self, branch: BranchRecord) -> None:
        self.accounts.setdefault((*_attempt().sources, branch["source"]), Account())

    def closed(self, branch: BranchRecord) -> BranchRecord:
        """With the usage and time of its calls. One that made none keeps the time that it took."""
        account = self.accounts.pop((*_attempt().sources, branch["source"]), Account())
        if not account.charges:
            return {"seconds": 0, **branch, "usage": {}}
        return {**branch, "usage": as_fields(account.usage), "seconds": account.seconds}

    def meet(self, meeting: Meeting, ruling: Ruling) -> None:
        """The flow pays in full for each branch that it would have started."""
        account = self.account
        account.seconds += ruling.seconds
        account.charges += [(each["source"], Usage(**each["usage"])) for each in ruling.started]
        if _attempt().sources == OUTSIDE:
            self.meetings.append(meeting)
            self.joined_at = len(account.charges)


current_ledger: ContextVar[CaseLedger] = ContextVar("current_ledger")


class _Charged(Transport):
    def __init__(self, ledger: CaseLedger, inner: Transport) -> None:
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
            if isinstance(failure, Refused):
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
