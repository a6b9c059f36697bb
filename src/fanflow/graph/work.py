"""Doing one node's work, within its time limit and with its retries."""

import asyncio
import random
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.errors import GraphBubbleUp, is_invalid_resume
from opentelemetry import trace

from fanflow.errors import FlowError, WiringError
from fanflow.graph.attempt import Attempt, current_attempt
from fanflow.graph.calls import call
from fanflow.graph.embedding import AnyGraph, as_branch_answer, embedded_writes
from fanflow.graph.model import Chain, Node
from fanflow.graph.records import JOURNAL, PASSES, Write
from fanflow.graph.run import Run, tracer
from fanflow.graph.schema import Schema, isolated

FIRST_BACKOFF_SECONDS = 0.25
LONGEST_BACKOFF_SECONDS = 8.0


class NodeTimeout(FlowError):
    code = "NODE_TIMEOUT"


@dataclass(frozen=True, kw_only=True)
class Work:
    node: Node
    schema: Schema
    subgraph: AnyGraph | None
    """What runs, where the node is a chain or a built graph."""
    is_exit: bool
    is_chain_step: bool
    max_passes: int | None
    """Set where a loop comes back to this node."""

    async def do(self, run: Run, state: Mapping[str, Any], source: str | None) -> list[Write]:
        parent = trace.set_span_in_context(run.span)
        span = tracer.start_span(f"node {self.node.name}", parent)
        if source:
            span.set_attribute("fanflow.source", source)
        with trace.use_span(span, True, record_exception=False, set_status_on_exception=False):
            try:
                return await self._with_retries(run, state, source)
            except Exception as error:
                if is_failure(error):
                    span.set_status(trace.StatusCode.ERROR, type(error).__name__)
                raise

    async def _with_retries(
        self, run: Run, state: Mapping[str, Any], source: str | None
    ) -> list[Write]:
        backoff = FIRST_BACKOFF_SECONDS
        for _ in range(self.node.retries):
            attempt = self._attempt(run, source)
            try:
                return await self._once(run, attempt, isolated(state), source)
            except Exception as error:
                if attempt.sends or not is_failure(error) or isinstance(error, WiringError):
                    raise
            await asyncio.sleep(backoff * random.uniform(0.5, 1))
            backoff = min(backoff * 2, LONGEST_BACKOFF_SECONDS)
        return await self._once(run, self._attempt(run, source), state, source)

    def _attempt(self, run: Run, source: str | None) -> Attempt:
        return Attempt(
            node=run.outer.node if run.outer and self.is_chain_step else self.node.name,
            source=source or (run.outer.source if run.outer else None),
            thread_id=run.thread_id,
            send_chunk=run.chunk_sender() if self.is_exit else None,
        )

    async def _once(
        self, run: Run, attempt: Attempt, state: Mapping[str, Any], source: str | None
    ) -> list[Write]:
        token = current_attempt.set(attempt)
        try:
            async with asyncio.timeout(self.node.timeout) as limit:
                return await self._act(state, source)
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
            if run.outer:
                run.outer.sends += attempt.sends

    async def _act(self, state: Mapping[str, Any], source: str | None) -> list[Write]:
        if self.subgraph is None:
            return self.schema.writes_of(self.node, await call(self.node.action, state))
        writes = await embedded_writes(self.subgraph, self.schema, state)
        is_flow = not isinstance(self.node.action, Chain) and "messages" in self.schema.channels
        return (
            self.schema.compact(as_branch_answer(source, writes)) if source and is_flow else writes
        )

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


def is_failure(error: Exception) -> bool:
    """A pause is not one, and neither is a wrong answer to it, which can be given again."""
    return not isinstance(error, GraphBubbleUp) and not is_invalid_resume(error)


def journalled(run: Run, writes: list[Write]) -> list[Write]:
    return [*writes, (JOURNAL, writes)] if run.embedded and writes else writes


def answers_in(writes: list[Write]) -> list[AIMessage]:
    values = [value for key, value in writes if key == "messages"]
    messages = [each for v in values for each in (v if isinstance(v, list) else [v])]
    return [message for message in messages if isinstance(message, AIMessage)]
