"""Runs one node of one branch as a LangGraph task, and reports the outcome to the gate."""

import asyncio
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt

from fanflow.engine.event_details import branch_end_details, start_details
from fanflow.engine.execution import Execution
from fanflow.engine.failures import is_failure, is_timeout
from fanflow.engine.fan_out.gate import next_wave
from fanflow.engine.fan_out.race import CutOff, Race, StandbyNotStarted
from fanflow.engine.functions import choose_one
from fanflow.engine.node import NodeRunner, as_update, stop_event, with_write_log
from fanflow.engine.schema import answers_in
from fanflow.errors import WiringError
from fanflow.events import BranchEvent, NodeEvent
from fanflow.graph.fan_outs import FanOut
from fanflow.graph.model import Link, Route, arbiter_of
from fanflow.langgraph_private import has_answers, pending_writes, read_state
from fanflow.project import location_of
from fanflow.state.channels import (
    ITEM,
    LATEST_ANSWER,
    LOOP_PASSES,
    PROGRESS,
    REPORTS,
    SHOWN_TO_NODES,
    BranchRecord,
    Write,
)
from fanflow.state.merging import is_tagged, output_of, text_of
from fanflow.usage import NO_USAGE, Usage, as_fields


@dataclass(frozen=True)
class BranchStep:
    """The LangGraph node for a user's node that is inside a branch.

    It has the user's node name, so streams, checkpoints and pauses work as usual. It returns the
    node's writes and a report. A failure goes in the report, so that the Join decides whether the
    run fails. If it returns no report, the gate sends the branch out again.
    """

    runner: NodeRunner
    fan: FanOut
    next_link: Link
    """The edge or route that leaves the node."""

    async def __call__(self, send: dict[str, int], config: RunnableConfig) -> object:
        execution, index = Execution.from_config(config), send["branch"]
        keys = [*self.runner.schema.keys, *SHOWN_TO_NODES, PROGRESS, LOOP_PASSES]
        values = read_state(config, keys)
        race = execution.race or await self._resume_race(execution, values, config)
        # The branches whose reports were discarded rerun in the next superstep. Race them there,
        # unless moving to a new task would lose this one's subgraph checkpoints or answers.
        if race.has_discarded_reports and not (self.runner.subgraph or has_answers(config)):
            race.mark_idle(index)
            return {}
        branch: BranchRecord = values[PROGRESS]["branches"][index]
        passes = self.runner.count_loop_pass(values, self._name(branch))
        writes: list[Write] = []
        cause, meter = None, _StepMeter(execution, config)
        if race.is_resumed and await meter.restore():
            race.dequeue_standby(index)  # A standby that had started before pausing does not wait.
        try:
            branch, writes = await self._run_in_race(execution, race, index, values, config, meter)
        except CutOff:
            branch = race.cut_off_record(index)
        except StandbyNotStarted:
            if race.has_pause and _may_wait(config):
                # Pause too, with no question, so as to resume in this superstep with the others.
                raise GraphInterrupt(()) from None
            return {}
        except (Exception, asyncio.CancelledError) as error:
            if not _is_branch_failure(error):
                if not race.is_queued_standby(index):
                    self._emit_stop(execution, branch, error)
                if isinstance(error, GraphInterrupt):
                    await meter.save()
                raise
            branch, cause = _as_failed(execution, branch, error), error
        branch = meter.added_to(branch)
        if execution.listener:
            self._emit_end(execution, race, branch, writes, cause)
        race.record(index, branch, cause)
        step = values[PROGRESS]["step"]
        # If the step may take several supersteps, the gate applies its writes after the last one,
        # so that every branch starts from the same state.
        if next_wave(self.fan, step) != step or (self.fan.standbys and not _may_wait(config)):
            branch, writes = {**branch, "held": [*branch["held"], *writes]}, []
        report = (REPORTS, {"index": index, "branch": branch})
        return as_update([*with_write_log(execution, writes), *passes, report])

    async def advance(
        self, execution: Execution, branch: BranchRecord, values: dict[str, Any]
    ) -> tuple[BranchRecord, list[Write]]:
        """Run the node and any router after it. Return the branch's new record, and the writes."""
        schema = self.runner.schema
        state = execution.view(schema, {**values, LATEST_ANSWER: _latest_answer(branch, values)})
        if "item" in branch:
            state["item"] = state[ITEM] = branch["item"]
        writes = await self.runner.run(execution, state, branch["source"])
        if "item" in branch:
            writes = [(key, _retag_for_item(value, branch["source"])) for key, value in writes]
        branch = _with_answer(branch, _new_message_writes(writes, values.get("messages")))
        claims = [key for key, _ in writes if not schema.has_reducer(key)]
        branch = {**branch, "claims": list(dict.fromkeys(branch["claims"] + claims))}
        if isinstance(self.next_link, Route):
            state = {**schema.apply(state, writes), LATEST_ANSWER: _latest_answer(branch, values)}
            target = await execution.journaled(choose_one(self.next_link, state), state)
        else:
            target = self.next_link.target
        if target == self.fan.join:
            return {**branch, "status": "ok"}, writes
        return {**branch, "node": target}, writes

    async def _resume_race(
        self, execution: Execution, values: dict[str, Any], config: RunnableConfig
    ) -> Race:
        """Return the race of a resumed superstep. The first task to get here rebuilds it."""
        async with execution.race_lock:
            if execution.race is None:
                progress = values[PROGRESS]
                reports = await pending_writes(config, REPORTS)
                wave = next_wave(self.fan, progress["waiting"])
                execution.race = Race.resume(self.fan, progress["branches"], wave, reports)
            return execution.race

    async def _run_in_race(
        self,
        execution: Execution,
        race: Race,
        index: int,
        values: dict[str, Any],
        config: RunnableConfig,
        meter: "_StepMeter",
    ) -> tuple[BranchRecord, list[Write]]:
        """Call `advance` once the race lets this branch start, and stop if the join closes."""
        branch = values[PROGRESS]["branches"][index]
        async with race.cancel_on_close():
            try:
                async with race.slot(index, may_wait=_may_wait(config)):
                    if execution.listener:
                        self._emit_start(execution, race, index)
                    with meter.measuring(self.runner.node.name):
                        outcome = await self.advance(execution, branch, values)
            except GraphInterrupt:
                await race.defer_pause(index, may_wait=_may_wait(config))
                raise
        return outcome

    def _name(self, branch: BranchRecord) -> str:
        return self.runner.name_in(branch["source"])

    def _emit_start(self, execution: Execution, race: Race, index: int) -> None:
        branch = race.branches[index]
        if index not in race.announced:
            race.announced.add(index)
            execution.emit(BranchEvent(branch["source"], "running"))
        node, arbiter = self.runner.node, arbiter_of(self.fan.policy)
        details = start_details(node, branch, arbiter) if execution.wants_details else None
        execution.emit(NodeEvent(node.name, self._name(branch), "running", details=details))

    def _emit_end(
        self,
        execution: Execution,
        race: Race,
        branch: BranchRecord,
        writes: list[Write],
        cause: BaseException | None,
    ) -> None:
        """Emit the node's last event, and the branch's too if the branch has ended."""
        status, error = branch["status"], branch["error"]
        text = "" if error else branch["text"]
        node_status = "ok" if status == "running" else status
        if node_status != "skipped":
            node, name = self.runner.node.name, self._name(branch)
            details = branch_end_details(writes, branch) if execution.wants_details else None
            execution.emit(NodeEvent(node, name, node_status, text, error, details))
        if status != "running":
            hint, at = getattr(cause, "hint", None), location_of(cause) if cause else None
            hint = race.skip_reason if status == "skipped" else hint
            execution.emit(BranchEvent(branch["source"], status, text, error, hint, at))

    def _emit_stop(self, execution: Execution, branch: BranchRecord, error: BaseException) -> None:
        """Emit the events for a pause, a cancelled run, or an error that fails the whole run."""
        event = stop_event(execution, self.runner.node.name, self._name(branch), error)
        execution.emit(event)
        if event.status != "paused":
            execution.emit(BranchEvent(branch["source"], event.status, error=event.error))


class _StepMeter:
    """Measures the usage and running time of one branch step, across its pauses.

    A paused task writes nothing to the state, so the totals so far are saved in a note.
    """

    def __init__(self, execution: Execution, config: RunnableConfig) -> None:
        self._execution, self._task = execution, config["configurable"]["checkpoint_ns"]
        self._usage, self._seconds = NO_USAGE, 0.0

    @contextmanager
    def measuring(self, node: str) -> Iterator[None]:
        """Add the block's usage and time to the totals, however it ends."""
        start = time.monotonic()
        with self._execution.meter_for(node) as meter:
            try:
                yield
            finally:
                self._usage += meter.total
                self._seconds += time.monotonic() - start

    def added_to(self, branch: BranchRecord) -> BranchRecord:
        """Return a branch's record with this step's usage and time added."""
        branch = {**branch, "seconds": branch.get("seconds", 0) + self._seconds}
        if self._usage.calls:
            branch["usage"] = as_fields(Usage(**branch.get("usage", {})) + self._usage)
        return branch

    async def save(self) -> None:
        if notes := self._execution.notes:
            await notes.write(self._note_name, [as_fields(self._usage), self._seconds])

    async def restore(self) -> bool:
        """Load the totals that were saved at a pause, and return whether there were any."""
        notes = self._execution.notes
        if saved := notes and await notes.read(self._note_name):
            self._usage, self._seconds = Usage(**saved[0]), saved[1]
        return bool(saved)

    @property
    def _note_name(self) -> str:
        return f"usage_{uuid.uuid5(uuid.NAMESPACE_URL, self._task)}"


def _may_wait(config: RunnableConfig) -> bool:
    """Return whether a task may wait for other branches.

    Under LangGraph's own `max_concurrency`, a waiting task could keep them from ever starting.
    """
    return not config.get("max_concurrency")


def _is_branch_failure(error: BaseException) -> bool:
    """Return whether an error fails only its branch, as opposed to stopping the whole run."""
    if isinstance(error, Exception):
        return is_failure(error) and not isinstance(error, WiringError)
    # A node that awaits something cancelled gets CancelledError, though nobody cancelled the run.
    task = asyncio.current_task()
    return task is not None and not task.cancelling()


def _as_failed(execution: Execution, branch: BranchRecord, error: BaseException) -> BranchRecord:
    reason = execution.watcher.describe(error)
    return {**branch, "status": "timeout" if is_timeout(error) else "failed", "error": reason}


def _latest_answer(branch: BranchRecord, values: dict[str, Any]) -> Any:
    """Return the branch's own last answer, or else the one from before the fork."""
    if branch["text"] or branch["output"]:
        return {**branch["output"], "output_text": branch["text"]}
    return values[PROGRESS]["upstream"]


def _new_message_writes(writes: list[Write], given: object) -> list[Write]:
    """Return the writes that may hold a node's answer, without the messages that it was `given`.

    A node may return those unchanged, and they can include other branches' answers.
    """
    if not isinstance(given, list):
        return writes
    size = len(given)
    return [
        (key, value[size:] if type(value) is list and value[:size] == given else value)
        for key, value in writes
        if key == "messages"
    ]


def _with_answer(branch: BranchRecord, writes: list[Write]) -> BranchRecord:
    """Return a branch's record with the last tagged message in `writes`, if any, as its answer."""
    answers = [message for message in answers_in(writes) if is_tagged(message)]
    if not answers:
        return branch
    return {**branch, "text": text_of(answers[-1]), "output": output_of(answers[-1])}


def _retag_for_item(value: Any, source: str) -> Any:
    """Retag `worker` as `worker[3]`, so that a hand-written merge can tell the items apart."""
    if type(value) is list:
        return [_retag_for_item(each, source) if is_tagged(each) else each for each in value]
    if is_tagged(value) and value.additional_kwargs["source"] == source.partition("[")[0]:
        tags = {**value.additional_kwargs, "source": source}
        return value.model_copy(update={"additional_kwargs": tags})
    return value
