"""The steps outside any fan-out: the start of a turn, and a node that runs alone."""

import asyncio
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.types import Command, Overwrite

from fanflow.errors import AgentTimeout
from fanflow.graph.calls import choose_one
from fanflow.graph.model import Route
from fanflow.graph.records import ANSWERS, LATEST, PASSES, PROGRESS, RESULTS, Write
from fanflow.graph.results import is_tagged, runtime_output_text, text_of
from fanflow.graph.run import Run
from fanflow.graph.schema import Schema
from fanflow.graph.watching import NodeEvent
from fanflow.graph.work import NodeTimeout, Work, answers_in, is_failure, journalled


@dataclass(frozen=True)
class NewTurn:
    """Clears what an earlier turn left, even one that failed or was never resumed."""

    schema: Schema
    fresh: Mapping[str, Any]

    async def __call__(self, values: dict[str, Any], config: RunnableConfig) -> dict[str, Any]:
        if Run.of(config).embedded:
            return {}
        cleared = deepcopy(dict(self.fresh))
        if values.get("output"):
            cleared["output"] = {} if isinstance(values["output"], dict) else None
        messages = values.get("messages")
        if isinstance(messages, list) and any(map(is_tagged, messages)):
            cleared["messages"] = [message for message in messages if not is_tagged(message)]
        return {
            **{key: self.schema.replacing(key, value) for key, value in cleared.items()},
            **{key: None for key in (PROGRESS, RESULTS, LATEST) if values.get(key) is not None},
            **({PASSES: Overwrite({})} if values[PASSES] else {}),
            **_last_answer_kept(values),
        }


def _last_answer_kept(values: dict[str, Any]) -> dict[str, Any]:
    """Out of the way of any merge, but there for a model that is asked a follow-up question."""
    answer = runtime_output_text(values.get("output"))
    messages = values.get("messages") if answer else None
    questions = [each.id for each in messages or () if isinstance(each, HumanMessage) and each.id]
    if len(questions) < 2:
        return {}
    return {ANSWERS: {questions[-2]: answer, **values.get(ANSWERS, {})}}


@dataclass(frozen=True)
class LoneStep:
    work: Work

    async def __call__(self, values: dict[str, Any], config: RunnableConfig) -> Command[Any]:
        run, name = Run.of(config), self.work.node.name
        passes = self.work.count_pass(values, name)
        run.tell(NodeEvent(name, name, "running"))
        try:
            writes = await self.work.do(run, run.view(self.work.schema, values), None)
        except (Exception, asyncio.CancelledError) as error:
            run.tell(stop_event(run, name, name, error))
            raise
        latest, text = _latest(writes)
        run.tell(NodeEvent(name, name, "ok", text))
        return Command(update=[*journalled(run, writes), *passes, *latest])


@dataclass(frozen=True)
class Choice:
    route: Route
    schema: Schema

    async def __call__(self, values: dict[str, Any], config: RunnableConfig) -> str:
        return await choose_one(self.route, Run.of(config).view(self.schema, values))


def stop_event(run: Run, node: str, name: str, error: BaseException) -> NodeEvent:
    if not isinstance(error, Exception):
        return NodeEvent(node, name, "cancelled")
    if not is_failure(error):
        return NodeEvent(node, name, "paused")
    reason = run.watcher.describe(error)
    return NodeEvent(node, name, "timeout" if is_timeout(error) else "failed", error=reason)


def is_timeout(error: BaseException) -> bool:
    return isinstance(error, NodeTimeout | AgentTimeout)


def _latest(writes: list[Write]) -> tuple[list[Write], str]:
    """The note of which key now holds the latest answer, and that answer's text."""
    if output := dict(writes).get("output"):
        return [(LATEST, "output")], runtime_output_text(output)
    if answers := answers_in(writes):
        return [(LATEST, "messages")], text_of(answers[-1])
    return [], ""
