"""A flow that is lowered to be measured. Every branch runs to its end, and no side effect does.

Each gate then works out how its join would have gone, and passes on only what that would have had.
So one execution gives both every branch's answer and that of the flow as it is built.

How a fan-out would have ended, given how each branch ends when left to run, and when.

The merge's output without one branch. The nodes after the merge may act, so none runs again.
"""

import heapq
import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt
from typing_extensions import override

from fanflow.engine.compile import Compiler
from fanflow.engine.execution import Execution
from fanflow.engine.failures import NodeTimeout
from fanflow.engine.fan_out.branch_step import BranchStep
from fanflow.engine.fan_out.gate import Gate, new_branch
from fanflow.engine.fan_out.race import Race, as_pending, cut_short
from fanflow.engine.flow_graph import FlowGraph
from fanflow.engine.functions import as_async_node
from fanflow.engine.input_output import answer_in, question_in
from fanflow.engine.node import NodeWork, latest_answer_marker
from fanflow.engine.schema import Schema
from fanflow.errors import JoinFailed
from fanflow.evals.costs import FanOutResult, SimulatedJoin, current_ledger
from fanflow.evals.scoring import Output
from fanflow.graph.fan_outs import FanOut
from fanflow.graph.join import CallStandby, Close, Ended, Start, Wait, decide
from fanflow.graph.model import Edge, Link, Node
from fanflow.state.channels import (
    LATEST,
    RESULTS,
    BranchRecord,
    FanOutRecord,
    Write,
    result_fields,
    result_of,
)
from fanflow.state.merging import is_tagged

PAUSED = "it paused to ask: "  # The start of the error of a branch that did.


def simulate_join(fan: FanOut, whole: Sequence[BranchRecord]) -> SimulatedJoin:
    """It obeys the join's own rule as a race does, on a clock that only jumps."""
    standing = [_unstarted(each) for each in whole]
    reserve = deque(i for i, each in enumerate(whole) if each["source"] in fan.standbys)
    queue = deque(i for i in range(len(whole)) if i not in reserve)
    running: list[tuple[float, int]] = []
    started: list[BranchRecord] = []
    ended, now, last_start = Ended(), 0.0, 0.0
    while True:
        counts = (ended, len(running), len(queue), now)
        match decide(fan.policy, *counts, standbys=len(reserve), quiet=now - last_start):
            case Start() | CallStandby() as decision:
                index = (queue if isinstance(decision, Start) else reserve).popleft()
                heapq.heappush(running, (now + _seconds_of(whole[index]), index))
                started.append(whole[index])
                last_start = now
            case Wait() if running[0][0] == math.inf:
                question = str(whole[running[0][1]]["error"]).removeprefix(PAUSED)
                return SimulatedJoin(standing, started, now, question)
            case Wait(seconds) if seconds and now + seconds < running[0][0]:
                now = math.nextafter(now + seconds, math.inf)  # Rounded down, it would wait again.
            case Wait():
                now, index = heapq.heappop(running)
                standing[index] = whole[index]
                ended.append(result_of(whole[index]))
                if fan.policy.until:
                    ended.is_enough = bool(fan.policy.until(as_pending(standing)))
            case Close(status):
                for index in (*queue, *reserve, *(index for _, index in running)):
                    cut = "skipped" if index in reserve else status
                    standing[index] = cut_short(fan, standing[index], cut)
                return SimulatedJoin(standing, started, now)
            case _:
                return SimulatedJoin(standing, started, now)


def apply_join(fan: FanOut, ruling: SimulatedJoin, schema: Schema) -> list[BranchRecord]:
    """Raises what the real race would have, for too few answers or for writes that conflict."""
    ended: dict[int, BranchRecord] = {
        index: {**each, "claims": [key for key, _ in each["held"] if not schema.has_reducer(key)]}
        for index, each in enumerate(ruling.branches)
        if each["status"] != "running"
    }
    unstarted: list[BranchRecord] = [{**each, "status": "running"} for each in ruling.branches]
    Race(fan, unstarted, ()).restore(ended)
    return ruling.branches


def _seconds_of(branch: BranchRecord) -> float:
    """One that pauses never ends."""
    return math.inf if str(branch["error"]).startswith(PAUSED) else branch["seconds"]


def _unstarted(branch: BranchRecord) -> BranchRecord:
    nothing: BranchRecord = {**branch, "status": "running", "text": "", "output": {}, "error": None}
    return {**nothing, "claims": [], "held": [], "usage": {}, "seconds": 0}


_PASSED_OVER = "passed_over"  # In a fan-out's record: the branches that its router did not pick.


class EvalCompiler(Compiler):
    def gate_for(self, fan: FanOut) -> Gate:
        to_the_end = replace(fan.policy, require=0, first=None, until=None, hedge=None)
        opened = replace(fan, policy=to_the_end, standbys=())
        return _OpenGate(opened, self.model, self.schema, as_built=fan)

    def step_for(self, work: NodeWork, fan: FanOut, onward: Link) -> BranchStep:
        return _HeldStep(work, fan, onward)

    def work_for(self, node: Node) -> NodeWork:
        if isinstance(node.action, FlowGraph):
            node = replace(node, action=self.again(node.action))
        work = super().work_for(node)
        return _TimedWork(**vars(work)) if node.timeout else work


class _TimedWork(NodeWork):
    """A replay takes no time, so the node's `timeout` is checked against the recorded times."""

    @override
    async def _act(self, state: Mapping[str, Any], source: str | None) -> list[Write]:
        account, name, timeout = current_ledger.get().account, self.node.name, self.node.timeout
        deadline = account.seconds + (timeout or math.inf)
        writes = await super()._act(state, source)
        if account.seconds > deadline:
            account.seconds, message = deadline, f"timed out after {timeout:g} s"
            raise NodeTimeout(message if source else f'node "{name}" {message}')
        return writes


class _HeldStep(BranchStep):
    """Its writes wait for the gate, and claim no key until then. A pause only ends its branch."""

    async def advance(
        self, execution: Execution, branch: BranchRecord, values: dict[str, Any]
    ) -> tuple[BranchRecord, list[Write]]:
        current_ledger.get().open(branch)
        try:
            done, writes = await super().advance(execution, branch, values)
        except GraphInterrupt as pause:
            question = "".join(map(question_in, pause.args[0][:1]))
            return {**branch, "status": "failed", "error": PAUSED + question}, []
        return {**done, "claims": [], "held": writes}, []


@dataclass(frozen=True)
class _OpenGate(Gate):
    as_built: FanOut

    async def select(self, state: Mapping[str, Any]) -> FanOutRecord:
        record = await super().select(state)
        picked = {each["source"]: each for each in record["branches"]}
        links = self.model.links_from[self.fan.fork]
        has_items = any(isinstance(link, Edge) and link.items for link in links)
        # A step before a branch's last must write to the state, where the others would see it.
        if has_items or len(self.fan.members) > len(self.fan.branches):
            return record
        heads = [self.model.by_name[name] for name in self.fan.branches]
        branches = [picked.get(head.name) or new_branch(head) for head in heads]
        passed_over = set(self.fan.branches) - set(picked)
        return cast(FanOutRecord, {**record, "branches": branches, _PASSED_OVER: passed_over})

    def after_step(self, progress: FanOutRecord, values: Mapping[str, Any]) -> FanOutRecord:
        if any(each["status"] == "running" for each in progress["branches"]):
            return progress
        ledger, passed_over = current_ledger.get(), cast(Any, progress).get(_PASSED_OVER, ())
        whole = [ledger.closed(each) for each in progress["branches"]]
        picked = [each for each in whole if each["source"] not in passed_over]
        ruling = simulate_join(self.as_built, picked)
        ledger.meet(FanOutResult(self.as_built, whole, picked, self.schema.view(values)), ruling)
        if ruling.question is not None:
            interrupt(ruling.question)
        branches = apply_join(self.as_built, ruling, self.schema)
        return {**progress, "branches": branches, "step": list(range(len(branches)))}


class Remerge:
    """`merge` is None where the branches lead straight to the end."""

    def __init__(self, merge: Node | None, schema: Schema) -> None:
        self._merge = merge and (merge, as_async_node(merge.action))
        self._schema = schema

    async def without(self, name: str | None, meeting: FanOutResult) -> Output:
        """With None, no branch is left out. Raises JoinFailed if the flow would give no answer."""
        schema = self._schema
        ruling = simulate_join(meeting.fan, [e for e in meeting.picked if e["source"] != name])
        if ruling.question is not None:
            raise JoinFailed("it would pause")
        branches = apply_join(meeting.fan, ruling, schema)
        state = schema.after(meeting.state, schema.compact(w for b in branches for w in b["held"]))
        state |= {RESULTS: list(map(result_fields, branches)), LATEST: RESULTS}
        if isinstance(messages := state.get("messages"), list):  # It may have ended steps ago.
            state["messages"] = [each for each in messages if not _is_from(name, each)]
        if self._merge:
            node, function = self._merge
            writes = schema.writes_of(node, await function(state))
            state = {**schema.after(state, writes), **dict(latest_answer_marker(writes))}
        return answer_in(state)


def _is_from(source: str | None, message: object) -> bool:
    return is_tagged(message) and message.additional_kwargs["source"] == source
