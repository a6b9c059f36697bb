"""The steps outside any fan-out: a node that runs alone, and a choice of the next."""

import asyncio
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig

from fanflow.engine.details import at_end, at_start
from fanflow.engine.execution import EXECUTION, Execution
from fanflow.engine.failures import is_failure, is_timeout
from fanflow.engine.functions import choose_one
from fanflow.engine.node import NodeWork, answers_in, as_update, journalled, latest_note
from fanflow.engine.schema import Schema
from fanflow.errors import AgentError
from fanflow.events import NodeEvent
from fanflow.graph.model import END, Route, label
from fanflow.langgraph_private import showing_pauses, write_state
from fanflow.state.channels import ANSWERED, ASKED, Write
from fanflow.state.merging import runtime_output_text, text_of


@dataclass(frozen=True)
class LoneStep:
    work: NodeWork

    async def __call__(self, values: dict[str, Any], config: RunnableConfig) -> object:
        execution, name = Execution.of(config), self.work.node.name
        passes = self.work.count_pass(values, name)
        details = at_start(self.work.node) if execution.wants_details else None
        execution.tell(NodeEvent(name, name, "running", details=details))
        state = execution.view(self.work.schema, values)
        try:
            with execution.meter_for(name) as meter:
                writes = await self.work.do(execution, state, None)
        except (Exception, asyncio.CancelledError) as error:
            execution.tell(stop_event(execution, name, name, error))
            if isinstance(error, AgentError):
                error.node = name
            raise
        details = at_end(writes, meter.total) if execution.wants_details else None
        execution.tell(NodeEvent(name, name, "ok", _answer_text(writes), details=details))
        finished = [ANSWERED] if self.work.is_exit and values.get(ASKED) else []
        return as_update([*journalled(execution, writes), *passes, *latest_note(writes), *finished])


@dataclass(frozen=True)
class Choice:
    route: Route
    schema: Schema

    async def choose(self, values: dict[str, Any], config: RunnableConfig) -> str:
        execution = config["configurable"].get(EXECUTION)  # There is none in `update_state`.
        state = execution.view(self.schema, values) if execution else self.schema.view(values)
        meter = execution.meter_for(label(self.route.source)) if execution else nullcontext()
        with showing_pauses(config), meter:  # A router from START runs in a hidden node.
            choosing = choose_one(self.route, state)
            target = await (execution.journaled(choosing, state) if execution else choosing)
        if target == END and values.get(ASKED):
            write_state(config, ANSWERED)
        return target


def stop_event(execution: Execution, node: str, name: str, error: BaseException) -> NodeEvent:
    if not isinstance(error, Exception):
        return NodeEvent(node, name, "cancelled")
    if not is_failure(error):
        return NodeEvent(node, name, "paused")
    reason = execution.watcher.describe(error)
    return NodeEvent(node, name, "timeout" if is_timeout(error) else "failed", error=reason)


def _answer_text(writes: list[Write]) -> str:
    texts = [text_of(message) for message in answers_in(writes)]
    return runtime_output_text(dict(writes).get("output")) or (texts[-1] if texts else "")
