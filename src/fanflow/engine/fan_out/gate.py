"""The gate: the hidden node that drives a fan-out.

The fork and every branch node have an edge to the gate. It selects the branches, and sends out each
step in declared order. Only the gate leads to the join, which therefore runs exactly once.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command, Send

from fanflow.engine.execution import Execution
from fanflow.engine.fan_out.race import Race, valid_reports
from fanflow.engine.functions import as_async_node, choose_any
from fanflow.engine.node import with_write_log
from fanflow.engine.schema import StateSchema
from fanflow.errors import FlowError, WiringError
from fanflow.events import BranchEvent
from fanflow.graph.fan_outs import FanOut
from fanflow.graph.model import END, Edge, GraphModel, Node, Route, label, quote_node
from fanflow.langgraph_private import unhide_on_pause
from fanflow.state.channels import (
    LATEST_ANSWER,
    MARK_ANSWERED,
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
WAVE_SIZE = 512  # LangGraph's cost for one superstep grows with the square of its tasks.


@dataclass(frozen=True)
class Gate:
    """The LangGraph node that runs after a fan-out's fork, and again after each wave of branches.

    `advance` updates the fan-out's record in PROGRESS, and `next_targets` then routes on it.
    """

    fan: FanOut
    model: GraphModel
    schema: StateSchema

    @property
    def name(self) -> str:
        """The gate's node name, which is stored in checkpoints."""
        return f"__fan_out_from_{self.fan.fork}__"

    @property
    def is_static(self) -> bool:
        """Whether the branches are fixed, so that selecting them runs none of the user's code."""
        links = self.model.links_from[self.fan.fork]
        return all(isinstance(link, Edge) and not link.items for link in links)

    async def __call__(self, values: dict[str, Any], config: RunnableConfig) -> Command[Any]:
        with unhide_on_pause(config):
            return Command(update=await self.advance(Execution.from_config(config), values))

    async def advance(self, execution: Execution, values: dict[str, Any]) -> list[Write]:
        """Return the writes that start the fan-out's next wave, or that end the fan-out."""
        if values.get(PROGRESS):
            progress = _with_reports(self.fan, values, execution.race)
        else:
            state = execution.view(self.schema, values)
            with execution.meter_for(label(self.fan.fork)):  # A router may call a model.
                progress = await execution.journaled(self.select_branches(state), state)
        progress = self._cut_off_unfinished(execution, progress)
        writes: list[Write] = []
        if not progress["waiting"]:  # The current step is complete.
            progress, held = self._next_step(self.after_step(progress, values))
            writes = with_write_log(execution, held)
        if not progress["waiting"]:  # The next step is empty, so every branch has ended.
            execution.race = None
            return [*writes, *self._final_writes(progress)]
        wave = next_wave(self.fan, progress["waiting"])
        execution.race = Race(self.fan, progress["branches"], wave, execution.race)
        return [*writes, (PROGRESS, progress)]

    def next_targets(self, progress: FanOutRecord | None) -> str | list[Send]:
        """Return a Send for each branch of the next wave, or the join if the fan-out has ended."""
        if not progress:
            return [] if self.fan.join == END else self.fan.join
        return [
            Send(progress["branches"][index]["node"], {"branch": index})
            for index in next_wave(self.fan, progress["waiting"])
        ]

    async def select_branches(self, state: Mapping[str, Any]) -> FanOutRecord:
        """Return the fan-out's first record, with the branches that the fork's links select."""
        selected: dict[str, list[BranchRecord]] = {}
        for link in self.model.links_from[self.fan.fork]:
            if isinstance(link, Edge) and link.items:
                worker = self.model.by_name[link.target]
                items = _checked_items(link, await as_async_node(link.items)(state))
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

    def after_step(self, progress: FanOutRecord, values: Mapping[str, Any]) -> FanOutRecord:
        """Let a subclass change the record between steps, before the held writes are applied."""
        return progress

    def _cut_off_unfinished(self, execution: Execution, progress: FanOutRecord) -> FanOutRecord:
        """If the join has closed, end the branches that are between steps or in a later wave."""
        if not any(branch["status"] == "running" for branch in progress["branches"]):
            return progress
        race = Race(self.fan, progress["branches"], (), execution.race)
        if not race.is_closed:
            return progress
        for index, branch in enumerate(progress["branches"]):
            if branch["status"] == "running":
                ended = race.cut_off_record(index)
                status, error = ended["status"], ended["error"]
                hint = race.skip_reason if status == "skipped" else None
                execution.emit(BranchEvent(ended["source"], status, error=error, hint=hint))
                race.record(index, ended)
        return {**progress, "branches": race.branches, "waiting": []}

    def _next_step(self, progress: FanOutRecord) -> tuple[FanOutRecord, list[Write]]:
        """Return the record for the next step, and the writes that the last step held back."""
        branches = progress["branches"]
        held = [write for index in progress["step"] for write in branches[index]["held"]]
        if held:
            branches = [{**branch, "held": []} for branch in branches]
        running = [index for index, branch in enumerate(branches) if branch["status"] == "running"]
        # LangGraph merges the writes of Sends in the order sent, so send them in declared order.
        step = sorted(running, key=lambda index: self.model.order[branches[index]["node"]])
        progress = {**progress, "branches": branches, "step": step, "waiting": step}
        return progress, self.schema.compact(held)

    def _final_writes(self, progress: FanOutRecord) -> list[Write]:
        """Return the writes that end the fan-out, and make its results the latest answer."""
        answered = [MARK_ANSWERED] if self.fan.join == END else []
        results = [result_fields(branch) for branch in progress["branches"]]
        return [(PROGRESS, None), (RESULTS, results), (LATEST_ANSWER, RESULTS), *answered]


def next_wave(fan: FanOut, waiting: list[int]) -> list[int]:
    """Return the waiting branches that are sent out together in the next superstep."""
    if fan.standbys:  # A standby may have to wait for any other branch, so all go in one wave.
        return waiting
    return waiting[: max(WAVE_SIZE, fan.policy.max_concurrency or 0)]


def new_branch(head: Node) -> BranchRecord:
    """Return the initial record of the branch whose first node is `head`."""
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


def _checked_items(edge: Edge, items: object) -> list[Any]:
    subject = f'the fan_out from {quote_node(edge.source)} to "{edge.target}"'
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        message = f"{subject} was given a {type(items).__name__} as its items"
        hint = "make its `items` function return a list"
        raise WiringError(message, code="INVALID_ITEMS", hint=hint, at=edge.at)
    listed = list(islice(items, MAX_ITEMS + 1))
    if len(listed) > MAX_ITEMS:
        message = f"{subject} has more than {MAX_ITEMS:,} items"
        hint = "put several pieces of work in each item"
        raise FlowError(message, code="TOO_MANY_ITEMS", hint=hint, at=edge.at)
    return listed


def _with_reports(fan: FanOut, values: dict[str, Any], race: Race | None) -> FanOutRecord:
    """Return the fan-out's record, updated with the reports of the wave that has just run."""
    progress: FanOutRecord = values[PROGRESS]
    reports = values.get(REPORTS, ())
    if race and not race.has_discarded_reports:  # The race saw every report, so all are valid.
        reported = {report["index"]: report["branch"] for report in reports}
    else:
        reported = valid_reports(fan, progress["branches"], reports)
    branches = [reported.get(index, branch) for index, branch in enumerate(progress["branches"])]
    waiting = [index for index in progress["waiting"] if index not in reported]
    return {**progress, "branches": branches, "waiting": waiting}
