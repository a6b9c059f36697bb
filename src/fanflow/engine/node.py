"""Doing one node's work, within its time limit and with its retries.

Telling apart the ways in which a node can stop.

The steps outside any fan-out: a node that runs alone, and a choice of the next.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config
from langgraph.types import Command

from fanflow.attempt import Attempt, current_attempt, skip_side_effects
from fanflow.engine.event_details import at_end, at_start
from fanflow.engine.execution import EXECUTION, Execution
from fanflow.engine.failures import NodeTimeout, exit_as_failure, is_failure, is_timeout
from fanflow.engine.flow_graph import FlowGraph
from fanflow.engine.functions import as_async_node, choose_one
from fanflow.engine.schema import Schema, answers_in, isolated
from fanflow.engine.subgraphs import AnyGraph, as_branch_answer, embedded_writes, item_writes
from fanflow.engine.tracing import node_span
from fanflow.errors import AgentError, WiringError
from fanflow.events import NodeEvent
from fanflow.graph.model import END, Node, Route, label
from fanflow.langgraph_private import (
    allow_unstored_graphs,
    has_checkpointer,
    rewind_pauses,
    showing_pauses,
    skip_failed_tries,
    write_state,
)
from fanflow.state.channels import ANSWERED, ASKED, ITEM, LATEST, PASSES, WRITE_LOG, Write
from fanflow.state.merging import runtime_output_text, text_of

FIRST_BACKOFF_SECONDS = 0.25
MAX_BACKOFF_SECONDS = 8.0


@dataclass(frozen=True, kw_only=True)
class NodeWork:
    node: Node
    schema: Schema
    subgraph: AnyGraph | None
    """What runs, where the node is a chain or a built graph."""
    steps: tuple["NodeWork", ...]
    """Those of a chain."""
    is_exit: bool
    in_branch: bool
    is_chain_step: bool
    max_passes: int | None
    """Set where a loop comes back to this node."""

    @cached_property
    def _function(self) -> Callable[[Mapping[str, Any]], Awaitable[Any]]:
        return as_async_node(self.node.action)

    def name_in(self, source: str | None) -> str:
        """`node`, or `node[3]` in the branch of an item."""
        _, bracket, number = (source or "").partition("[")
        return self.node.name + bracket + number

    async def do(
        self, execution: Execution, state: Mapping[str, Any], source: str | None
    ) -> list[Write]:
        with node_span(execution.span, self.node.name, source):
            return await self._with_retries(execution, state, source)

    async def _with_retries(
        self, execution: Execution, state: Mapping[str, Any], source: str | None
    ) -> list[Write]:
        backoff, retries = FIRST_BACKOFF_SECONDS, self.node.retries
        if retries and self.subgraph:
            retries -= await skip_failed_tries()
        for _ in range(retries):
            attempt = self._attempt(execution, source)
            try:
                return await self._once(execution, attempt, isolated(state), source)
            except Exception as error:
                if attempt.sends or not is_failure(error) or isinstance(error, WiringError):
                    raise
            await asyncio.sleep(backoff * random.uniform(0.5, 1))
            backoff = min(backoff * 2, MAX_BACKOFF_SECONDS)
            rewind_pauses()
        return await self._once(execution, self._attempt(execution, source), state, source)

    def _attempt(self, execution: Execution, source: str | None) -> Attempt:
        around = execution.outer.sources if execution.outer else ()
        sources = (*around, source) if source else around
        return Attempt(
            node=execution.outer.node if execution.outer and self.is_chain_step else self.node.name,
            source=sources[-1] if sources else None,
            outer_sources=sources[:-1],
            conversation=execution.conversation,
            send_chunk=execution.chunk_sender() if self.is_exit else None,
            new_draft=execution.drafts_of(self.name_in(source)),
            is_timed=bool(self.node.timeout or (execution.outer and execution.outer.is_timed)),
            notes=execution.notes,
            contexts_in_use=execution.outer.contexts_in_use if execution.outer else {},
        )

    async def _once(
        self, execution: Execution, attempt: Attempt, state: Mapping[str, Any], source: str | None
    ) -> list[Write]:
        token = current_attempt.set(attempt)
        try:
            async with asyncio.timeout(self.node.timeout) as limit:
                with exit_as_failure():
                    work = self._act(state, attempt.source)
                    return await execution.journaled(work, state, is_new_try=True)
        except TimeoutError:
            if not limit.expired():
                raise
            message = f"timed out after {self.node.timeout:g} s"
            raise NodeTimeout(
                message if source else f'node "{self.node.name}" {message}',
                hint=f'raise the timeout of node "{self.node.name}" if it needs longer',
                at=self.node.at,
            ) from None
        finally:
            current_attempt.reset(token)
            if execution.outer:
                execution.outer.sends += attempt.sends

    async def _act(self, state: Mapping[str, Any], source: str | None) -> list[Write]:
        if self.node.side_effects and (skip := skip_side_effects.get()):
            skip(self.node.name)
            return []
        if not isinstance(self.subgraph, FlowGraph) or self.subgraph.checkpointer is False:
            allow_unstored_graphs()
        if self.subgraph is None:
            return self.schema.writes_of(self.node, await self._function(state))
        if self.steps and not has_checkpointer():
            return await self._steps_unstored(state)
        embed = item_writes if ITEM in state and not self.steps else embedded_writes
        writes = await embed(self.subgraph, self.schema, state)
        if source and self.in_branch and not self.steps and "messages" in self.schema.channels:
            return self.schema.compact(as_branch_answer(source, writes))
        return writes

    async def _steps_unstored(self, state: Mapping[str, Any]) -> list[Write]:
        """A chain is a subgraph only for the checkpoints, which cost milliseconds a step."""
        writes: list[Write] = []
        with Execution(get_config(), lent={}) as execution:
            for step in self.steps:
                done = await step.do(execution, isolated(state), None)
                state = {**self.schema.after(state, done), **dict(latest_answer_marker(done))}
                writes += done
        return self.schema.compact(writes)

    def count_pass(self, values: Mapping[str, Any], name: str) -> list[Write]:
        if self.max_passes is None:
            return []
        passes = values[PASSES].get(name, 0) + 1
        if passes > self.max_passes:
            raise WiringError(
                f'the loop through "{self.node.name}" did not end in {self.max_passes} passes',
                code="ITERATION_LIMIT",
                hint="raise max_iterations, or have the router leave the loop sooner",
                at=self.node.at,
            )
        return [(PASSES, {name: passes})]


def with_write_log(execution: Execution, writes: list[Write]) -> list[Write]:
    return [*writes, (WRITE_LOG, writes)] if execution.embedded and writes else writes


def as_update(writes: list[Write]) -> object:
    """What a step returns. The `messages` stream finds a node's messages only in dicts."""
    update = dict(writes)
    return update if len(update) == len(writes) else [Command(update={k: v}) for k, v in writes]


def latest_answer_marker(writes: list[Write]) -> list[Write]:
    """The note of which key now holds the latest answer, if these writes hold one."""
    if dict(writes).get("output"):
        return [(LATEST, "output")]
    return [(LATEST, "messages")] if answers_in(writes) else []


@dataclass(frozen=True)
class NodeStep:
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
        return as_update(
            [*with_write_log(execution, writes), *passes, *latest_answer_marker(writes), *finished]
        )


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
