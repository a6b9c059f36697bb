"""Compiles a flow so that every branch runs to its end, and simulates the real joins afterwards.

Each gate works out from the branches' recorded times how its join would have gone, and passes on
only the results that the join would have had. So one execution gives both every branch's answer and
the answer of the flow as it is built.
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
from fanflow.engine.fan_out.race import Race, as_cut_off, results_so_far
from fanflow.engine.flow_graph import FlowGraph
from fanflow.engine.functions import as_async_node
from fanflow.engine.input_output import answer_in, question_in
from fanflow.engine.node import NodeRunner, latest_answer_marker
from fanflow.engine.schema import StateSchema
from fanflow.errors import JoinFailed
from fanflow.evals.costs import FanOutResult, SimulatedJoin, current_costs
from fanflow.evals.scoring import Output
from fanflow.graph.fan_outs import FanOut
from fanflow.graph.join import Close, EndedBranches, Start, StartStandby, Wait, decide
from fanflow.graph.model import Edge, Link, Node
from fanflow.state.channels import (
    LATEST_ANSWER,
    RESULTS,
    BranchRecord,
    FanOutRecord,
    Write,
    result_fields,
    result_of,
)
from fanflow.state.merging import is_tagged

PAUSED = "it paused to ask: "  # The start of the error of a branch that paused.
_UNSELECTED = "passed_over"  # The key in a FanOutRecord for the branches that were not picked.


def simulate_join(fan: FanOut, finished: Sequence[BranchRecord]) -> SimulatedJoin:
    """Return how a fan-out would have ended, given how each branch ends and how long it takes.

    This follows the join's rule as the engine does, but on a simulated clock.
    """
    records = [_unstarted(each) for each in finished]
    standbys = deque(i for i, each in enumerate(finished) if each["source"] in fan.standbys)
    queue = deque(i for i in range(len(finished)) if i not in standbys)
    running: list[tuple[float, int]] = []
    started: list[BranchRecord] = []
    ended, now, last_start = EndedBranches(), 0.0, 0.0
    while True:
        counts = (ended, len(running), len(queue), now)
        match decide(
            fan.policy, *counts, standbys=len(standbys), since_last_start=now - last_start
        ):
            case Start() | StartStandby() as decision:
                index = (queue if isinstance(decision, Start) else standbys).popleft()
                heapq.heappush(running, (now + _seconds_of(finished[index]), index))
                started.append(finished[index])
                last_start = now
            case Wait() if running[0][0] == math.inf:
                question = str(finished[running[0][1]]["error"]).removeprefix(PAUSED)
                return SimulatedJoin(records, started, now, question)
            case Wait(seconds) if seconds and now + seconds < running[0][0]:
                # If the sum were rounded down, the join would ask for the same wait again.
                now = math.nextafter(now + seconds, math.inf)
            case Wait():
                now, index = heapq.heappop(running)
                records[index] = finished[index]
                ended.append(result_of(finished[index]))
                if fan.policy.until:
                    ended.until_is_met = bool(fan.policy.until(results_so_far(records)))
            case Close(status):
                for index in (*queue, *standbys, *(index for _, index in running)):
                    cut = "skipped" if index in standbys else status
                    records[index] = as_cut_off(fan, records[index], cut)
                return SimulatedJoin(records, started, now)
            case _:
                return SimulatedJoin(records, started, now)


def apply_join(fan: FanOut, simulated: SimulatedJoin, schema: StateSchema) -> list[BranchRecord]:
    """Return the branches of a simulated join, after checking them as the engine would.

    Raise if too few of them succeeded, or if two wrote a key that has no reducer.
    """
    ended: dict[int, BranchRecord] = {
        index: {**each, "claims": [key for key, _ in each["held"] if not schema.has_reducer(key)]}
        for index, each in enumerate(simulated.branches)
        if each["status"] != "running"
    }
    unstarted: list[BranchRecord] = [{**each, "status": "running"} for each in simulated.branches]
    Race(fan, unstarted, ()).record_all(ended)
    return simulated.branches


class EvalCompiler(Compiler):
    """Compiles a graph, and the graphs inside it, to run every branch and simulate the joins."""

    def gate_for(self, fan: FanOut) -> Gate:
        wait_for_all = replace(fan.policy, require=0, first=None, until=None, hedge=None)
        open_fan = replace(fan, policy=wait_for_all, standbys=())
        return _RunAllGate(open_fan, self.model, self.schema, as_built=fan)

    def branch_step_for(self, runner: NodeRunner, fan: FanOut, next_link: Link) -> BranchStep:
        return _DeferredWritesStep(runner, fan, next_link)

    def runner_for(self, node: Node) -> NodeRunner:
        if isinstance(node.action, FlowGraph):
            node = replace(node, action=self.recompile(node.action))
        runner = super().runner_for(node)
        return _TimedRunner(**vars(runner)) if node.timeout else runner


class Remerge:
    """Runs the merge node again with one branch left out.

    Later nodes may have side effects, so none of them runs again. `merge` is None where the
    branches lead straight to END.
    """

    def __init__(self, merge: Node | None, schema: StateSchema) -> None:
        self._merge = merge and (merge, as_async_node(merge.action))
        self._schema = schema

    async def without(self, name: str | None, fan_out: FanOutResult) -> Output:
        """Return the output without the branch `name`, or with all of them if `name` is None.

        Raise JoinFailed if the flow would give no answer.
        """
        schema = self._schema
        simulated = simulate_join(fan_out.fan, [e for e in fan_out.selected if e["source"] != name])
        if simulated.question is not None:
            raise JoinFailed("it would pause")
        branches = apply_join(fan_out.fan, simulated, schema)
        state = schema.apply(fan_out.state, schema.compact(w for b in branches for w in b["held"]))
        state |= {RESULTS: list(map(result_fields, branches)), LATEST_ANSWER: RESULTS}
        # A branch that ended in an earlier step has its answer in the state already.
        if isinstance(messages := state.get("messages"), list):
            state["messages"] = [each for each in messages if not _is_from(name, each)]
        if self._merge:
            node, function = self._merge
            writes = schema.writes_of(node, await function(state))
            state = {**schema.apply(state, writes), **dict(latest_answer_marker(writes))}
        return answer_in(state)


class _TimedRunner(NodeRunner):
    """Checks a node's `timeout` against its calls' recorded times, as a replay takes no time."""

    @override
    async def _run_action(self, state: Mapping[str, Any], source: str | None) -> list[Write]:
        cost, name, timeout = current_costs.get().current, self.node.name, self.node.timeout
        deadline = cost.seconds + (timeout or math.inf)
        writes = await super()._run_action(state, source)
        if cost.seconds > deadline:
            cost.seconds, message = deadline, f"timed out after {timeout:g} s"
            raise NodeTimeout(message if source else f'node "{name}" {message}')
        return writes


class _DeferredWritesStep(BranchStep):
    """A branch step whose writes are held until the gate knows whether the join would take them.

    Until then they cannot conflict. A pause ends only this branch, with its question as the error.
    """

    async def advance(
        self, execution: Execution, branch: BranchRecord, values: dict[str, Any]
    ) -> tuple[BranchRecord, list[Write]]:
        current_costs.get().start_branch(branch)
        try:
            done, writes = await super().advance(execution, branch, values)
        except GraphInterrupt as pause:
            question = "".join(map(question_in, pause.args[0][:1]))
            return {**branch, "status": "failed", "error": PAUSED + question}, []
        return {**done, "claims": [], "held": writes}, []


@dataclass(frozen=True)
class _RunAllGate(Gate):
    """A gate that runs all its branches, and then applies the real Join, that of `as_built`."""

    as_built: FanOut

    async def select_branches(self, state: Mapping[str, Any]) -> FanOutRecord:
        record = await super().select_branches(state)
        picked = {each["source"]: each for each in record["branches"]}
        links = self.model.links_from[self.fan.fork]
        has_items = any(isinstance(link, Edge) and link.items for link in links)
        # An unpicked branch of several steps cannot run, as the others would see its early writes.
        if has_items or len(self.fan.members) > len(self.fan.branches):
            return record
        heads = [self.model.by_name[name] for name in self.fan.branches]
        branches = [picked.get(head.name) or new_branch(head) for head in heads]
        passed_over = set(self.fan.branches) - set(picked)
        return cast(FanOutRecord, {**record, "branches": branches, _UNSELECTED: passed_over})

    def after_step(self, progress: FanOutRecord, values: Mapping[str, Any]) -> FanOutRecord:
        if any(each["status"] == "running" for each in progress["branches"]):
            return progress
        costs, passed_over = current_costs.get(), cast(Any, progress).get(_UNSELECTED, ())
        finished = [costs.finish_branch(each) for each in progress["branches"]]
        picked = [each for each in finished if each["source"] not in passed_over]
        simulated = simulate_join(self.as_built, picked)
        costs.add_fan_out(
            FanOutResult(self.as_built, finished, picked, self.schema.view(values)), simulated
        )
        if simulated.question is not None:
            interrupt(simulated.question)
        branches = apply_join(self.as_built, simulated, self.schema)
        return {**progress, "branches": branches, "step": list(range(len(branches)))}


def _is_from(source: str | None, message: object) -> bool:
    return is_tagged(message) and message.additional_kwargs["source"] == source


def _seconds_of(branch: BranchRecord) -> float:
    """Return how long a branch takes, which is forever if it pauses."""
    return math.inf if str(branch["error"]).startswith(PAUSED) else branch["seconds"]


def _unstarted(branch: BranchRecord) -> BranchRecord:
    empty: BranchRecord = {**branch, "status": "running", "text": "", "output": {}, "error": None}
    return {**empty, "claims": [], "held": [], "usage": {}, "seconds": 0}
