"""A flow that is lowered to be measured. Every branch runs to its end, and no side effect does.

Each gate then works out how its join would have gone, and passes on only what that would have had.
So one execution gives both every branch's answer and that of the flow as it is built.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt
from typing_extensions import override

from fanflow.engine.compile import Lowering
from fanflow.engine.execution import Execution
from fanflow.engine.failures import NodeTimeout
from fanflow.engine.fan_out.branch_step import BranchStep
from fanflow.engine.fan_out.gate import Gate, new_branch
from fanflow.engine.flow_graph import FlowGraph
from fanflow.engine.input_output import question_in
from fanflow.engine.node import NodeWork
from fanflow.evals.costs import Meeting, current_ledger
from fanflow.evals.ruling import PAUSED, obeyed, ruling_of
from fanflow.graph.fan_outs import FanOut
from fanflow.graph.model import Edge, Link, Node
from fanflow.state.channels import BranchRecord, FanOutRecord, Write

_PASSED_OVER = "passed_over"  # In a fan-out's record: the branches that its router did not pick.


class Rehearsal(Lowering):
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
        ruling = ruling_of(self.as_built, picked)
        ledger.meet(Meeting(self.as_built, whole, picked, self.schema.view(values)), ruling)
        if ruling.question is not None:
            interrupt(ruling.question)
        branches = obeyed(self.as_built, ruling, self.schema)
        return {**progress, "branches": branches, "step": list(range(len(branches)))}
