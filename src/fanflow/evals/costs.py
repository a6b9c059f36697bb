"""Attributes the usage and time of one case's calls to the branches that made them."""

import math
import time
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from langgraph.errors import GraphInterrupt

from fanflow.attempt import Attempt, current_attempt
from fanflow.budget import BudgetExceeded
from fanflow.calls.function_tools import ToolRequest, usage_of_failed_request
from fanflow.calls.recording.transport import Recorder
from fanflow.calls.request import OnChunk, Reply, Request, Transport
from fanflow.calls.send import TransportWrapper
from fanflow.errors import AgentTimeout
from fanflow.graph.fan_outs import FanOut
from fanflow.graph.results import BranchResult
from fanflow.state.channels import BranchRecord, results_of
from fanflow.usage import Usage, as_fields, total

BranchPath = tuple[str, ...]
"""The branches that a node is inside, outermost first. It is empty outside any branch."""

current_costs: ContextVar["CaseCosts"] = ContextVar("current_costs")


@dataclass(frozen=True)
class SimulatedJoin:
    """How a fan-out would have ended under its real Join."""

    branches: list[BranchRecord]
    """Every branch's record. It is `running` if a pause or a failed join stopped the branch."""
    started: list[BranchRecord]
    seconds: float
    question: str | None = None
    """The question of the branch that pauses the flow, if one does."""


@dataclass(frozen=True)
class FanOutResult:
    """A fan-out's branches, after each was allowed to run to its end."""

    fan: FanOut
    branches: list[BranchRecord]
    selected: list[BranchRecord]
    """The branches that the fan-out's router picked, or all of them if it has none."""
    state: dict[str, Any]
    """The state before the writes of the branches' last step."""

    @property
    def results(self) -> list[BranchResult]:
        """Each branch's result. One that was replayed may have outlasted the join's timeout."""
        limit = self.fan.policy.timeout or math.inf
        error = f"timed out after {limit:g} s"
        return [
            replace(each, status="timeout", error=error) if each.seconds > limit else each
            for each in results_of(self.branches)
        ]


@dataclass
class BranchCost:
    """The time and usage of one branch, or of the flow outside its branches."""

    seconds: float = 0
    charges: list[tuple[str, Usage]] = field(default_factory=list)
    """Each usage, with the name of the node or inner branch that it is for."""

    @property
    def usage(self) -> Usage:
        return total(usage for _, usage in self.charges)


class CaseCosts:
    """The costs of one case, by branch.

    Time advances only by the recorded duration of calls, so a replay gives the same times.
    """

    def __init__(
        self, recorder: Recorder, compared_fan: FanOut | None, prices: Mapping[str, float]
    ) -> None:
        self.recorder, self._compared_fan, self.prices = recorder, compared_fan, prices
        self.needed: set[str] = set()
        """The branches of `compared_fan` that its real join would have started."""
        self.flow = BranchCost()
        self.compared: FanOutResult | None = None
        """The result of `compared_fan`, once it has ended."""
        self.other_fan_outs: list[FanOutResult] = []
        """The other fan-outs that have ended, except those inside a branch."""
        self.charges_at_join = 0
        """How many charges the flow had when `compared_fan` ended."""
        self.errors: dict[str, str | None] = {}
        """The error of each node's latest request, or None if that succeeded."""
        self.skipped_nodes: set[str] = set()
        self.replayed_tools: set[str] = set()
        self._by_path: dict[BranchPath, BranchCost] = {(): self.flow}

    @property
    def current(self) -> BranchCost:
        """The cost of the running branch. It includes any graph that a node or a tool invokes."""
        path = current_path()
        while path not in self._by_path:
            path = path[:-1]
        return self._by_path[path]

    def start_branch(self, branch: BranchRecord) -> None:
        """Start to keep a separate cost for a branch."""
        self._by_path.setdefault((*current_path(), branch["source"]), BranchCost())

    def finish_branch(self, branch: BranchRecord) -> BranchRecord:
        """Return a branch's record with the usage and time of its calls.

        A branch that made no call keeps the time that it already has.
        """
        cost = self._by_path.pop((*current_path(), branch["source"]), BranchCost())
        if not cost.charges:
            return {"seconds": 0, **branch, "usage": {}}
        return {**branch, "usage": as_fields(cost.usage), "seconds": cost.seconds}

    def add_fan_out(self, result: FanOutResult, join: SimulatedJoin) -> None:
        """Charge a fan-out's time, and the full usage of each branch that would have started."""
        cost = self.current
        cost.seconds += join.seconds
        cost.charges += [(each["source"], Usage(**each["usage"])) for each in join.started]
        if current_path():
            return
        if result.fan == self._compared_fan:
            self.compared, self.charges_at_join = result, len(cost.charges)
            self.needed = {each["source"] for each in join.started}
        else:
            self.other_fan_outs.append(result)


def charge_current_case(request: Request, transport: Transport) -> Transport:
    """Intercept a request, to replay or record it and to charge it to the current case."""
    costs = current_costs.get()
    return _ChargingTransport(costs.recorder(request, transport), costs)


def current_path() -> BranchPath:
    """Return the branches that the running node is inside."""
    return _attempt().sources


class _ChargingTransport(TransportWrapper):
    def __init__(self, inner: Transport, costs: CaseCosts) -> None:
        super().__init__(inner)
        self._costs = costs

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        node, cost = _attempt().node, self._costs.current
        simulated_start, real_start = cost.seconds, time.monotonic()

        def charge(usage: Usage, seconds: float, error: str | None) -> None:
            self._costs.errors[node] = error
            price = self._costs.prices.get(next(iter(current_path()), node))
            if usage.calls and usage.cost is None and price is not None:
                usage = replace(usage, cost=price * usage.calls)
            cost.charges.append((node, usage))
            cost.seconds = max(cost.seconds, simulated_start + seconds)  # Calls may overlap.

        try:
            reply = await self.inner.send(request, on_chunk)
        except GraphInterrupt:  # A tool has paused, which is not a failure of the request.
            raise
        except BaseException as failure:
            if isinstance(failure, BudgetExceeded):
                self._costs.recorder.missed[node] = str(failure)
            usage = usage_of_failed_request(request, failure)
            charge(usage, time.monotonic() - real_start, str(failure) or "it timed out")
            raise
        # A replayed reply may have been recorded under a longer timeout.
        if request.timeout and reply.seconds > request.timeout:
            message = f"{request.name} timed out after {request.timeout:g} s"
            charge(reply.usage, request.timeout, message)
            raise AgentTimeout(message, hint=request.timeout_hint)
        if self.is_replay and isinstance(request, ToolRequest):
            self._costs.replayed_tools.add(str(request.tool))
        charge(reply.usage, reply.seconds, None)
        return reply


def _attempt() -> Attempt:
    return current_attempt.get() or Attempt(node="")
