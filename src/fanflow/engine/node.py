"""Runs a node with its timeout and retries, and adapts nodes and routers to LangGraph.

NodeStep and Choice adapt the nodes and routers outside any fan-out. For the rest, see `fan_out/`.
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
from fanflow.budget import BudgetExceeded
from fanflow.engine.event_details import end_details, start_details
from fanflow.engine.execution import EXECUTION, Execution
from fanflow.engine.failures import NodeTimeout, exit_as_failure, is_failure, is_timeout
from fanflow.engine.flow_graph import FlowGraph
from fanflow.engine.functions import as_async_node, choose_one
from fanflow.engine.schema import StateSchema, answers_in, copy_state
from fanflow.engine.subgraphs import (
    AnyGraph,
    PassLimit,
    as_branch_answer,
    iteration_limit,
    run_subgraph,
    run_subgraph_on_item,
)
from fanflow.engine.tracing import node_span
from fanflow.errors import AgentError, WiringError
from fanflow.events import NodeEvent
from fanflow.graph.model import END, Node, Route, label
from fanflow.langgraph_private import (
    allow_graphs_without_checkpointer,
    has_checkpointer,
    rewind_pauses,
    skip_failed_attempts,
    unhide_on_pause,
    write_state,
)
from fanflow.state.channels import (
    ITEM,
    LATEST_ANSWER,
    LATEST_QUESTION,
    LOOP_PASSES,
    MARK_ANSWERED,
    WRITE_LOG,
    Write,
)
from fanflow.state.merging import runtime_output_text, text_of

FIRST_BACKOFF_SECONDS = 0.25
MAX_BACKOFF_SECONDS = 8.0
NEVER_RETRIED = (WiringError, BudgetExceeded)


@dataclass(frozen=True, kw_only=True)
class NodeRunner:
    """Runs a node's function, chain or graph, with the node's timeout and retries.

    In its methods, `source` names the node's branch in its own graph, or is None outside one.
    """

    node: Node
    schema: StateSchema
    subgraph: AnyGraph | None
    """The graph to invoke, if the node is a chain or a built graph."""
    chain_steps: tuple["NodeRunner", ...]
    """The runners of the node's steps, if it is a chain."""
    is_exit: bool
    """Whether the node leads only to END and is in no branch, so that it may stream the answer."""
    in_branch: bool
    is_chain_step: bool
    max_passes: int | None
    """The most times that the node may run in one run. It is set only for the head of a loop."""
    max_iterations: int | None
    """The graph's limit on passes, which also bounds the loops of a plain LangGraph `subgraph`."""

    async def run(
        self, execution: Execution, state: Mapping[str, Any], source: str | None
    ) -> list[Write]:
        """Run the node on a state, and return its writes."""
        with node_span(execution.span, self.node.name, source):
            return await self._run_with_retries(execution, state, source)

    def name_in(self, source: str | None) -> str:
        """Return the node's name, with the item's index if its branch has one: `node[3]`."""
        _, bracket, number = (source or "").partition("[")
        return self.node.name + bracket + number

    def count_loop_pass(self, values: Mapping[str, Any], name: str) -> list[Write]:
        """Return the write that counts one more pass through a loop, or raise at the limit."""
        if self.max_passes is None:
            return []
        passes = values[LOOP_PASSES].get(name, 0) + 1
        if passes > self.max_passes:
            loop = f'the loop through "{self.node.name}"'
            raise iteration_limit(loop, self.node, self.max_passes)
        return [(LOOP_PASSES, {name: passes})]

    @cached_property
    def _function(self) -> Callable[[Mapping[str, Any]], Awaitable[Any]]:
        return as_async_node(self.node.action)

    async def _run_with_retries(
        self, execution: Execution, state: Mapping[str, Any], source: str | None
    ) -> list[Write]:
        backoff, retries = FIRST_BACKOFF_SECONDS, self.node.retries
        if retries and self.subgraph:
            retries -= await skip_failed_attempts()
        for _ in range(retries):
            attempt = self._new_attempt(execution, source)
            try:
                return await self._run_attempt(execution, attempt, copy_state(state), source)
            except Exception as error:
                is_retryable = is_failure(error) and not isinstance(error, NEVER_RETRIED)
                if attempt.accepted_sends or not is_retryable:
                    raise
            await asyncio.sleep(backoff * random.uniform(0.5, 1))
            backoff = min(backoff * 2, MAX_BACKOFF_SECONDS)
            rewind_pauses()
        attempt = self._new_attempt(execution, source)
        return await self._run_attempt(execution, attempt, state, source)

    def _new_attempt(self, execution: Execution, source: str | None) -> Attempt:
        outer = execution.outer_attempt
        outer_sources = outer.sources if outer else ()
        sources = (*outer_sources, source) if source else outer_sources
        return Attempt(
            node=outer.node if outer and self.is_chain_step else self.node.name,
            source=sources[-1] if sources else None,
            outer_sources=sources[:-1],
            thread_id=execution.thread_id,
            conversation=execution.conversation,
            send_chunk=execution.chunk_sender() if self.is_exit else None,
            new_draft=execution.draft_factory(self.name_in(source)),
            has_timeout=bool(self.node.timeout or (outer and outer.has_timeout)),
            notes=execution.notes,
            contexts_in_use=outer.contexts_in_use if outer else {},
        )

    async def _run_attempt(
        self, execution: Execution, attempt: Attempt, state: Mapping[str, Any], source: str | None
    ) -> list[Write]:
        token = current_attempt.set(attempt)
        try:
            async with asyncio.timeout(self.node.timeout) as limit:
                with exit_as_failure():
                    action = self._run_action(state, attempt.source)
                    return await execution.journaled(action, state, is_new_attempt=True)
        except TimeoutError:
            if not limit.expired():  # The node's own code raised it.
                raise
            message = f"timed out after {self.node.timeout:g} s"
            raise NodeTimeout(
                message if source else f'node "{self.node.name}" {message}',
                hint=f'raise the timeout of node "{self.node.name}" if it needs longer',
                at=self.node.at,
            ) from None
        finally:
            current_attempt.reset(token)
            # Retrying the enclosing node would resend this node's requests too.
            if execution.outer_attempt:
                execution.outer_attempt.accepted_sends += attempt.accepted_sends

    async def _run_action(self, state: Mapping[str, Any], source: str | None) -> list[Write]:
        """Call the node's function or graph. Here `source` may be a branch of an outer graph."""
        if self.node.side_effects and (skip := skip_side_effects.get()):
            skip(self.node.name)
            return []
        if not isinstance(self.subgraph, FlowGraph) or self.subgraph.checkpointer is False:
            allow_graphs_without_checkpointer()
        if self.subgraph is None:
            return self.schema.writes_of(self.node, await self._function(state))
        is_chain = bool(self.chain_steps)
        if is_chain and not has_checkpointer():
            return await self._run_chain_inline(state)
        invoke = run_subgraph_on_item if ITEM in state and not is_chain else run_subgraph
        limit = PassLimit(self.node, self.max_iterations) if self.max_iterations else None
        writes = await invoke(self.subgraph, self.schema, state, limit)
        if source and self.in_branch and not is_chain and "messages" in self.schema.channels:
            return self.schema.compact(as_branch_answer(source, writes))
        return writes

    async def _run_chain_inline(self, state: Mapping[str, Any]) -> list[Write]:
        """Run a chain's steps directly.

        A subgraph costs milliseconds a step, so a chain runs as one only to be checkpointed.
        """
        writes: list[Write] = []
        with Execution(get_config(), inherited={}) as execution:
            for step in self.chain_steps:
                new = await step.run(execution, copy_state(state), None)
                state = {**self.schema.apply(state, new), **dict(latest_answer_marker(new))}
                writes += new
        return self.schema.compact(writes)


@dataclass(frozen=True)
class NodeStep:
    """The LangGraph node for a user's node that is outside any branch. Its errors fail the run."""

    runner: NodeRunner

    async def __call__(self, values: dict[str, Any], config: RunnableConfig) -> object:
        execution, name = Execution.from_config(config), self.runner.node.name
        passes = self.runner.count_loop_pass(values, name)
        details = start_details(self.runner.node) if execution.wants_details else None
        execution.emit(NodeEvent(name, name, "running", details=details))
        state = execution.view(self.runner.schema, values)
        try:
            with execution.meter_for(name) as meter:
                writes = await self.runner.run(execution, state, None)
        except (Exception, asyncio.CancelledError) as error:
            execution.emit(stop_event(execution, name, name, error))
            if isinstance(error, AgentError):
                error.node = name
            raise
        details = end_details(writes, meter.total) if execution.wants_details else None
        execution.emit(NodeEvent(name, name, "ok", _answer_text(writes), details=details))
        answered = [MARK_ANSWERED] if self.runner.is_exit and values.get(LATEST_QUESTION) else []
        return as_update(
            [*with_write_log(execution, writes), *passes, *latest_answer_marker(writes), *answered]
        )


@dataclass(frozen=True)
class Choice:
    """The LangGraph conditional edge for a router that picks one node, outside any branch."""

    route: Route
    schema: StateSchema

    async def choose(self, values: dict[str, Any], config: RunnableConfig) -> str:
        """Call the router, and return the name of the node that it picks."""
        # There is no execution when LangGraph's `update_state` calls the router.
        execution = config["configurable"].get(EXECUTION)
        state = execution.view(self.schema, values) if execution else self.schema.view(values)
        meter = execution.meter_for(label(self.route.source)) if execution else nullcontext()
        with unhide_on_pause(config), meter:  # A router from START runs in a hidden node.
            choosing = choose_one(self.route, state)
            target = await (execution.journaled(choosing, state) if execution else choosing)
        if target == END and values.get(LATEST_QUESTION):
            write_state(config, MARK_ANSWERED)
        return target


def with_write_log(execution: Execution, writes: list[Write]) -> list[Write]:
    """Return the writes, plus an entry that logs them if the graph is a node of another graph."""
    return [*writes, (WRITE_LOG, writes)] if execution.is_embedded and writes else writes


def as_update(writes: list[Write]) -> object:
    """Return writes as a LangGraph node's return value.

    That is a dict, unless a key repeats: the `messages` stream finds messages only in dicts.
    """
    update = dict(writes)
    return update if len(update) == len(writes) else [Command(update={k: v}) for k, v in writes]


def latest_answer_marker(writes: list[Write]) -> list[Write]:
    """Return the write that says which key holds the latest answer, if `writes` hold an answer."""
    if dict(writes).get("output"):
        return [(LATEST_ANSWER, "output")]
    return [(LATEST_ANSWER, "messages")] if answers_in(writes) else []


def stop_event(execution: Execution, node: str, name: str, error: BaseException) -> NodeEvent:
    """Return the event for a node that raised: it was cancelled, paused, timed out or failed."""
    if not isinstance(error, Exception):
        return NodeEvent(node, name, "cancelled")
    if not is_failure(error):
        return NodeEvent(node, name, "paused")
    reason = execution.watcher.describe(error)
    return NodeEvent(node, name, "timeout" if is_timeout(error) else "failed", error=reason)


def _answer_text(writes: list[Write]) -> str:
    texts = [text_of(message) for message in answers_in(writes)]
    return runtime_output_text(dict(writes).get("output")) or (texts[-1] if texts else "")
