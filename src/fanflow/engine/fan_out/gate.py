"""The hidden node that runs a fan-out.

The fork and every branch node lead here. The gate selects the branches, sends out each step in
declared order, and alone leads to the join, which therefore runs exactly once.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command, Send

from fanflow.engine.execution import Execution
from fanflow.engine.fan_out.race import Race, settled
from fanflow.engine.functions import as_async_node, choose_any
from fanflow.engine.node import with_write_log
from fanflow.engine.schema import Schema
from fanflow.errors import FlowError, WiringError
from fanflow.events import BranchEvent
from fanflow.graph.fan_outs import FanOut
from fanflow.graph.model import END, Edge, GraphModel, Node, Route, label, quote_node
from fanflow.langgraph_private import showing_pauses
from fanflow.state.channels import (
    ANSWERED,
    LATEST,
    PROGRESS,
    REPORTS,
    RESULTS,
    BranchRecord,
    FanOutRecord,
    Write,
    result_fields,
)
from fanflow.state.reading import latest_answer

MAX_ITEMS = 10_000
WAVE_SIZE = 512  # LangGraph's cost for one step grows with the square of its tasks.


def wave_of(fan: FanOut, waiting: list[int]) -> list[int]:
    if fan.standbys:  # Any of them may have to wait for any other branch.
        return waiting
    return waiting[: max(WAVE_SIZE, fan.policy.max_concurrency or 0)]


@dataclass(frozen=True)
class Gate:
    fan: FanOut
    model: GraphModel
    schema: Schema

    @property
    def name(self) -> str:
        return f"__fan_out_from_{self.fan.fork}__"

    @property
    def is_fixed(self) -> bool:
        """Whether it selects its branches with none of the user's code."""
        links = self.model.links_from[self.fan.fork]
        return all(isinstance(link, Edge) and not link.items for link in links)

    async def __call__(self, values: dict[str, Any], config: RunnableConfig) -> Command[Any]:
        with showing_pauses(config):
            return Command(update=await self.advance(Execution.of(config), values))

    async def advance(self, execution: Execution, values: dict[str, Any]) -> list[Write]:
        if values.get(PROGRESS):
            progress = _with_reports(self.fan, values, execution.race)
        else:
            state = execution.view(self.schema, values)
            with execution.meter_for(label(self.fan.fork)):  # A router may ask a model.
                progress = await execution.journaled(self.select(state), state)
        progress = self._without_latecomers(execution, progress)
        writes: list[Write] = []
        if not progress["waiting"]:
            progress, held = self._next_step(self.after_step(progress, values))
            writes = with_write_log(execution, held)
        if not progress["waiting"]:
            execution.race = None
            finished = [ANSWERED] if self.fan.join == END else []
            results = [result_fields(branch) for branch in progress["branches"]]
            return [*writes, (PROGRESS, None), (RESULTS, results), (LATEST, RESULTS), *finished]
        runners = wave_of(self.fan, progress["waiting"])
        execution.race = Race(self.fan, progress["branches"], runners, execution.race)
        return [*writes, (PROGRESS, progress)]

    def onward(self, progress: FanOutRecord | None) -> str | list[Send]:
        if not progress:
            return [] if self.fan.join == END else self.fan.join
        return [
            Send(progress["branches"][index]["node"], {"branch": index})
            for index in wave_of(self.fan, progress["waiting"])
        ]

    async def select(self, state: Mapping[str, Any]) -> FanOutRecord:
        selected: dict[str, list[BranchRecord]] = {}
        for link in self.model.links_from[self.fan.fork]:
            if isinstance(link, Edge) and link.items:
                worker = self.model.by_name[link.target]
                items = _listed(link, await as_async_node(link.items)(state))
                selected[worker.name] = [
                    {**new_branch(worker), "source": f"{worker.name}[{number}]", "item": item}
                    for number, item in enumerate(items)
                ]
                continue
            heads = await choose_any(link, state) if isinstance(link, Route) else link.targets
            for head in filter(self.fan.branches.__contains__, heads):
                selected[head] = [new_branch(self.model.by_name[head])]
        branches = [branch for head in self.fan.branches for branch in selected.get(head, ())]
        return FanOutRecord(
            fork=self.fan.fork,
            branches=branches,
            step=[],
            waiting=[],
            upstream=latest_answer(state),
        )

    def _without_latecomers(self, execution: Execution, progress: FanOutRecord) -> FanOutRecord:
        """Once the race is over, cut off the branches that were between steps or yet to start."""
        if not any(branch["status"] == "running" for branch in progress["branches"]):
            return progress
        race = Race(self.fan, progress["branches"], (), execution.race)
        if not race.is_over:
            return progress
        for index, branch in enumerate(progress["branches"]):
            if branch["status"] == "running":
                cut = race.cut_off(index)
                execution.tell(BranchEvent(cut["source"], cut["status"], error=cut["error"]))
                race.record(index, cut)
        return {**progress, "branches": race.branches, "waiting": []}

    def after_step(self, progress: FanOutRecord, values: Mapping[str, Any]) -> FanOutRecord:
        """Every branch has reported, and their held writes are about to be made."""
        return progress

    def _next_step(self, progress: FanOutRecord) -> tuple[FanOutRecord, list[Write]]:
        """Line up the next step, and release any writes that the last one held back."""
        branches = progress["branches"]
        held = [write for index in progress["step"] for write in branches[index]["held"]]
        if held:
            branches = [{**branch, "held": []} for branch in branches]
        running = [index for index, branch in enumerate(branches) if branch["status"] == "running"]
        step = sorted(running, key=lambda index: self.model.order[branches[index]["node"]])
        progress = {**progress, "branches": branches, "step": step, "waiting": step}
        return progress, self.schema.compact(held)


def new_branch(head: Node) -> BranchRecord:
    return BranchRecord(
        source=head.name,
        weight=head.weight,
        status="running",
        node=head.name,
        text="",
        output={},
        error=None,
        claims=[],
        held=[],
    )


def _listed(edge: Edge, items: object) -> list[Any]:
    subject = f'the fan_out from {quote_node(edge.source)} to "{edge.target}"'
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        message = f"{subject} was given a {type(items).__name__} as its items"
        raise WiringError(message, code="INVALID_ITEMS", hint="return a list", at=edge.at)
    listed = list(islice(items, MAX_ITEMS + 1))
    if len(listed) > MAX_ITEMS:
        message = f"{subject} has more than {MAX_ITEMS:,} items"
        hint = "put several pieces of work in each item"
        raise FlowError(message, code="TOO_MANY_ITEMS", hint=hint, at=edge.at)
    return listed


def _with_reports(fan: FanOut, values: dict[str, Any], race: Race | None) -> FanOutRecord:
    progress: FanOutRecord = values[PROGRESS]
    reports = values.get(REPORTS, ())
    if race and not race.lacks_runners:  # It saw them all, so its verdict stands.
        reported = {report["index"]: report["branch"] for report in reports}
    else:
        reported = settled(fan, progress["branches"], reports)
    branches = [reported.get(index, branch) for index, branch in enumerate(progress["branches"])]
    waiting = [index for index in progress["waiting"] if index not in reported]
    return {**progress, "branches": branches, "waiting": waiting}
