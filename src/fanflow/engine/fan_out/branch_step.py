"""One node of one branch, as a LangGraph task. It turns a failure into a report to the gate.

The calls and the time of one step of a branch, which its BranchResult adds up.
"""

import asyncio
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt

from fanflow.engine.event_details import at_branch_end, at_start
from fanflow.engine.execution import Execution
from fanflow.engine.failures import is_failure, is_timeout
from fanflow.engine.fan_out.gate import wave_of
from fanflow.engine.fan_out.race import CutOff, Race, StandbyNotStarted, settled
from fanflow.engine.functions import choose_one
from fanflow.engine.node import NodeWork, as_update, stop_event, with_write_log
from fanflow.engine.schema import answers_in
from fanflow.errors import WiringError
from fanflow.events import BranchEvent, NodeEvent
from fanflow.graph.fan_outs import FanOut
from fanflow.graph.model import Link, Route
from fanflow.langgraph_private import has_answers, read_state, writes_before_resume
from fanflow.project import location_of
from fanflow.state.channels import (
    ITEM,
    LATEST,
    PASSES,
    PROGRESS,
    REPORTS,
    SHOWN_TO_NODES,
    BranchRecord,
    Write,
)
from fanflow.state.merging import is_tagged, output_of, text_of
from fanflow.usage import NO_USAGE, Usage, as_fields


class Spending:
    """A paused step writes nothing to the state, so what it has spent waits in a note."""

    def __init__(self, execution: Execution, config: RunnableConfig) -> None:
        self._execution, self._task = execution, config["configurable"]["checkpoint_ns"]
        self._usage, self._seconds = NO_USAGE, 0.0

    @contextmanager
    def counting(self, node: str) -> Iterator[None]:
        began = time.monotonic()
        with self._execution.meter_for(node) as meter:
            try:
                yield
            finally:
                self._usage += meter.total
                self._seconds += time.monotonic() - began

    def added_to(self, branch: BranchRecord) -> BranchRecord:
        branch = {**branch, "seconds": branch.get("seconds", 0) + self._seconds}
        if self._usage.calls:
            branch["usage"] = as_fields(Usage(**branch.get("usage", {})) + self._usage)
        return branch

    async def put_by(self) -> None:
        if notes := self._execution.notes:
            await notes.write(self._note, [as_fields(self._usage), self._seconds])

    async def take_up(self) -> bool:
        """Whether the step had begun, and paused."""
        notes = self._execution.notes
        if noted := notes and await notes.read(self._note):
            self._usage, self._seconds = Usage(**noted[0]), noted[1]
        return bool(noted)

    @property
    def _note(self) -> str:
        return f"usage_{uuid.uuid5(uuid.NAMESPACE_URL, self._task)}"


@dataclass(frozen=True)
class BranchStep:
    work: NodeWork
    fan: FanOut
    onward: Link

    async def __call__(self, send: dict[str, int], config: RunnableConfig) -> object:
        execution, index = Execution.of(config), send["branch"]
        values = read_state(config, [*self.work.schema.keys, *SHOWN_TO_NODES, PROGRESS, PASSES])
        race = execution.race or await self._resumed_race(execution, values, config)
        if race.lacks_runners and not (self.work.subgraph or has_answers(config)):
            race.rest(index)
            return {}  # With no report and nothing to lose, the gate sends it out with the others.
        branch: BranchRecord = values[PROGRESS]["branches"][index]
        passes = self.work.count_pass(values, self._name(branch))
        writes: list[Write] = []
        cause, spending = None, Spending(execution, config)
        if race.is_resumed and await spending.take_up():
            race.take_from_reserve(index)
        try:
            branch, writes = await self._contend(execution, race, index, values, config, spending)
        except CutOff:
            branch = race.cut_off(index)
        except StandbyNotStarted:
            if race.has_pause and _may_wait(config):
                raise GraphInterrupt(()) from None  # It asks nothing, and runs again on the resume.
            return {}
        except (Exception, asyncio.CancelledError) as error:
            if not _is_branch_failure(error):
                if not race.is_in_reserve(index):
                    self._tell_stop(execution, branch, error)
                if isinstance(error, GraphInterrupt):
                    await spending.put_by()
                raise
            branch, cause = _failed(execution, branch, error), error
        branch = spending.added_to(branch)
        if execution.listen:
            self._tell_end(execution, branch, writes, cause)
        race.record(index, branch, cause)
        step = values[PROGRESS]["step"]
        # Later waves need the same snapshot.
        if wave_of(self.fan, step) != step or (self.fan.standbys and not _may_wait(config)):
            branch, writes = {**branch, "held": [*branch["held"], *writes]}, []
        report = (REPORTS, {"index": index, "branch": branch})
        return as_update([*with_write_log(execution, writes), *passes, report])

    async def _resumed_race(
        self, execution: Execution, values: dict[str, Any], config: RunnableConfig
    ) -> Race:
        async with execution.race_lock:
            if execution.race is None:
                progress = values[PROGRESS]
                reports = await writes_before_resume(config, REPORTS)
                standing = settled(self.fan, progress["branches"], reports)
                race = Race(self.fan, progress["branches"], wave_of(self.fan, progress["waiting"]))
                race.is_resumed = True
                race.lacks_runners = len(standing) < len(reports)
                for report in reports:
                    race.rest(report["index"])
                race.restore(standing)
                execution.race = race
            return execution.race

    async def _contend(
        self,
        execution: Execution,
        race: Race,
        index: int,
        values: dict[str, Any],
        config: RunnableConfig,
        spending: Spending,
    ) -> tuple[BranchRecord, list[Write]]:
        branch = values[PROGRESS]["branches"][index]
        async with race.until_over():
            try:
                async with race.started(index, may_stand_by=_may_wait(config)):
                    if execution.listen:
                        self._tell_start(execution, race, index)
                    with spending.counting(self.work.node.name):
                        outcome = await self.advance(execution, branch, values)
            except GraphInterrupt:
                await race.hold_pause(index, may_wait=_may_wait(config))
                raise
        return outcome

    async def advance(
        self, execution: Execution, branch: BranchRecord, values: dict[str, Any]
    ) -> tuple[BranchRecord, list[Write]]:
        schema = self.work.schema
        state = execution.view(schema, {**values, LATEST: _upstream(branch, values)})
        if "item" in branch:
            state["item"] = state[ITEM] = branch["item"]
        writes = await self.work.do(execution, state, branch["source"])
        if "item" in branch:
            writes = [(key, _numbered(value, branch["source"])) for key, value in writes]
        branch = _with_answer(branch, _without_echo(writes, values.get("messages")))
        claims = [key for key, _ in writes if not schema.has_reducer(key)]
        branch = {**branch, "claims": list(dict.fromkeys(branch["claims"] + claims))}
        if isinstance(self.onward, Route):
            state = {**schema.after(state, writes), LATEST: _upstream(branch, values)}
            target = await execution.journaled(choose_one(self.onward, state), state)
        else:
            target = self.onward.target
        if target == self.fan.join:
            return {**branch, "status": "ok"}, writes
        return {**branch, "node": target}, writes

    def _name(self, branch: BranchRecord) -> str:
        return self.work.name_in(branch["source"])

    def _tell_start(self, execution: Execution, race: Race, index: int) -> None:
        branch = race.branches[index]
        if index not in race.announced:
            race.announced.add(index)
            execution.tell(BranchEvent(branch["source"], "running"))
        node = self.work.node
        details = at_start(node, branch) if execution.wants_details else None
        execution.tell(NodeEvent(node.name, self._name(branch), "running", details=details))

    def _tell_end(
        self,
        execution: Execution,
        branch: BranchRecord,
        writes: list[Write],
        cause: BaseException | None,
    ) -> None:
        status, error = branch["status"], branch["error"]
        text = "" if error else branch["text"]
        node_status = "ok" if status == "running" else status
        if node_status != "skipped":
            node, name = self.work.node.name, self._name(branch)
            details = at_branch_end(writes, branch) if execution.wants_details else None
            execution.tell(NodeEvent(node, name, node_status, text, error, details))
        if status != "running":
            hint, at = getattr(cause, "hint", None), location_of(cause) if cause else None
            execution.tell(BranchEvent(branch["source"], status, text, error, hint, at))

    def _tell_stop(self, execution: Execution, branch: BranchRecord, error: BaseException) -> None:
        event = stop_event(execution, self.work.node.name, self._name(branch), error)
        execution.tell(event)
        if event.status != "paused":
            execution.tell(BranchEvent(branch["source"], event.status, error=event.error))


def _may_wait(config: RunnableConfig) -> bool:
    """Under LangGraph's own limit, the others could not start while this one waited."""
    return not config.get("max_concurrency")


def _is_branch_failure(error: BaseException) -> bool:
    if isinstance(error, Exception):
        return is_failure(error) and not isinstance(error, WiringError)
    # A node that awaits something cancelled gets CancelledError, though nobody cancelled the run.
    task = asyncio.current_task()
    return task is not None and not task.cancelling()


def _failed(execution: Execution, branch: BranchRecord, error: BaseException) -> BranchRecord:
    reason = execution.watcher.describe(error)
    return {**branch, "status": "timeout" if is_timeout(error) else "failed", "error": reason}


def _upstream(branch: BranchRecord, values: dict[str, Any]) -> Any:
    if branch["text"] or branch["output"]:
        return {**branch["output"], "output_text": branch["text"]}
    return values[PROGRESS]["upstream"]


def _without_echo(writes: list[Write], given: object) -> list[Write]:
    """A node may hand back the messages that it was given, other branches' answers among them."""
    if not isinstance(given, list):
        return writes
    size = len(given)
    return [
        (key, value[size:] if type(value) is list and value[:size] == given else value)
        for key, value in writes
        if key == "messages"
    ]


def _with_answer(branch: BranchRecord, writes: list[Write]) -> BranchRecord:
    answers = [message for message in answers_in(writes) if is_tagged(message)]
    if not answers:
        return branch
    return {**branch, "text": text_of(answers[-1]), "output": output_of(answers[-1])}


def _numbered(value: Any, source: str) -> Any:
    """Retag `worker` as `worker[3]`, so that a hand-written merge can tell the items apart."""
    if type(value) is list:
        return [_numbered(each, source) if is_tagged(each) else each for each in value]
    if is_tagged(value) and value.additional_kwargs["source"] == source.partition("[")[0]:
        tags = {**value.additional_kwargs, "source": source}
        return value.model_copy(update={"additional_kwargs": tags})
    return value
