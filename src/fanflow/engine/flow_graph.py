"""FlowGraph, the runnable graph that `GraphBuilder.build()` returns."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from contextlib import aclosing
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.graph import Graph
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import StateSnapshot, StateUpdate

from fanflow.budget import require_price, run_budget
from fanflow.engine.execution import EXECUTION, Execution
from fanflow.engine.input_output import ANSWER_KEYS, answer_in, graph_input_of, question_in
from fanflow.engine.references import referenced_by
from fanflow.engine.schema import StateSchema
from fanflow.errors import FlowError, InputRequired
from fanflow.graph.fan_outs import find_fan_outs
from fanflow.graph.model import Edge, GraphModel
from fanflow.langgraph_private import (
    checkpoint_to_resume,
    ensure_config,
    saver_of,
    triggered_nodes,
    with_sync_saver,
)
from fanflow.state.attachments import GivenFiles, as_files
from fanflow.state.channels import PROGRESS, REPORTS

_DONE = object()


class FlowGraph(CompiledStateGraph[Any, Any, Any, Any]):
    """A compiled LangGraph graph with fanflow's fan-outs and joins. Use it like any other."""

    def __init__(
        self,
        *,
        _model: GraphModel,
        _schema: StateSchema,
        _initial_values: Mapping[str, Any] | None,
        **attributes: Any,
    ) -> None:
        super().__init__(**attributes)
        self._model = _model
        self._schema = _schema
        self._initial_values = _initial_values
        self._has_prices = False

    async def ask(
        self,
        text: str = "",
        *,
        data: Any = None,
        files: GivenFiles | None = None,
        max_cost: float | None = None,
    ) -> dict[str, Any]:
        """Run the flow once, in a new conversation, and return its `output`.

        No call starts once `max_cost` dollars are spent. Raise InputRequired if the flow pauses.
        """
        if max_cost is not None:
            _check_max_cost(max_cost)
            check_prices(self)
        is_stored = isinstance(self.checkpointer, BaseCheckpointSaver)
        thread = str(uuid.uuid4()) if is_stored else None
        with run_budget(max_cost):
            state = await self.ainvoke(
                graph_input_of(self._schema.channels, text, data, as_files(files), inputs_of(self)),
                {"configurable": {"thread_id": thread}} if thread else None,
                output_keys=[*self.output_channels, *ANSWER_KEYS],
            )
        for pause in (state or {}).get("__interrupt__", ()):
            question = question_in(pause)
            raise InputRequired(
                f"the flow is waiting for an answer: {question}",
                question=question,
                context_id=thread,
                hint="to answer, use `flow run`, or a checkpointer and ainvoke(Command(resume=…))",
            )
        return answer_in(state or {})

    async def astream(
        self,
        input: Any,
        config: RunnableConfig | None = None,
        *,
        _inherited: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> AsyncIterator[Any]:
        """Stream a run as LangGraph does. Every other way of running the graph calls this."""
        config = ensure_config(self.config, config)
        saver = saver_of(config, self.checkpointer)
        if stored := await checkpoint_to_resume(input, config, saver):
            _check_resumable(stored, self._model, self.nodes)
        is_checkpointed = self.checkpointer is not False
        with Execution(config, _inherited, saver, is_checkpointed=is_checkpointed) as execution:
            config["configurable"][EXECUTION] = execution
            chunks: Any = super().astream(input, config, **options)
            async with aclosing(chunks):
                async for chunk in chunks:
                    yield chunk

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Iterator[Any]:
        """Stream a run from synchronous code.

        It runs `astream` on a new event loop, because only async work can be cancelled.
        """
        if asyncio._get_running_loop():
            message = "invoke and stream cannot be used inside an event loop"
            raise FlowError(message, code="IN_EVENT_LOOP", hint="use ainvoke or astream")
        config = with_sync_saver(ensure_config(config), self.checkpointer)
        chunks: Any = self.astream(input, config, **options)
        with asyncio.Runner() as runner:
            try:
                while (chunk := runner.run(_next_chunk(chunks))) is not _DONE:
                    yield chunk
            finally:
                runner.run(chunks.aclose())

    def get_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        """Return a thread's current state, without the writes of a step that failed."""
        state = super().get_state(config, subgraphs=subgraphs)
        if _step_failed(state):
            return state._replace(values=super().get_state(state.config).values)
        return state

    async def aget_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        """Return a thread's current state, without the writes of a step that failed."""
        state = await super().aget_state(config, subgraphs=subgraphs)
        if _step_failed(state):
            return state._replace(values=(await super().aget_state(state.config)).values)
        return state

    def bulk_update_state(
        self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]
    ) -> RunnableConfig:
        """Update a thread's state as LangGraph does, but never as a branch's node."""
        _check_updates(supersteps, self._model)
        return super().bulk_update_state(config, supersteps)

    async def abulk_update_state(
        self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]
    ) -> RunnableConfig:
        """Do the same as `bulk_update_state`."""
        _check_updates(supersteps, self._model)
        return await super().abulk_update_state(config, supersteps)

    def get_graph(self, config: RunnableConfig | None = None, *, xray: int | bool = False) -> Graph:
        """Return the graph as it was declared, without the hidden nodes that run it."""
        model, graph = self._model, Graph()
        nodes = {name: graph.add_node(None, name) for name in model.order}
        for source, targets in model.successors.items():
            for target in targets:
                link = model.link_between(source, target)
                edge_label = "standby" if model.is_standby(target) else None
                is_fixed = isinstance(link, Edge) and not (link.items or edge_label)
                graph.add_edge(nodes[source], nodes[target], edge_label, conditional=not is_fixed)
        return graph

    async def aget_graph(
        self, config: RunnableConfig | None = None, *, xray: int | bool = False
    ) -> Graph:
        """Return the same graph as `get_graph`."""
        return self.get_graph(config, xray=xray)


def graph_model_of(graph: FlowGraph) -> GraphModel:
    """Return the model from which a graph was compiled."""
    return graph._model


def schema_of(graph: FlowGraph) -> StateSchema:
    """Return the schema of a graph's state."""
    return graph._schema


def inputs_of(graph: FlowGraph) -> tuple[str, ...] | None:
    """Return the keys that a caller may set, or None if the graph declares no `inputs`."""
    return graph._model.state.inputs if graph._model.state else None


def served_inputs(graph: FlowGraph) -> tuple[str, ...] | None:
    """Return the `inputs` of a graph that is about to be served.

    Raise if it has neither `inputs` nor `messages`, as a caller could then set any key.
    """
    state = graph._model.state
    if state and state.inputs is None and "messages" not in state.keys:
        # Suggest only one key. A list of them all would be pasted unchanged, and protect nothing.
        example = "".join(f'"{key}"' for key in state.possible_inputs[:1])
        raise FlowError(
            f"{state.name} has no `messages`, so a caller could set any of its keys: "
            f"{', '.join(state.keys)}",
            code="INPUTS_REQUIRED",
            hint=f"write `GraphBuilder({state.name}, inputs=[{example}])`, listing only the keys "
            "that a caller may set",
            at=state.at,
        )
    return inputs_of(graph)


def check_prices(graph: FlowGraph) -> None:
    """Raise NO_PRICE if the graph's code names a model whose calls a budget could not count."""
    if not graph._has_prices:
        for each in referenced_by(graph._model):
            require_price(each)
        graph._has_prices = True


def _check_max_cost(max_cost: object) -> None:
    if not (isinstance(max_cost, int | float) and max_cost >= 0):
        message, hint = f"max_cost cannot be {max_cost!r}", "give a number of dollars, such as 0.05"
        raise FlowError(message, code="INVALID_ARGUMENT", hint=hint)


def _check_updates(supersteps: Sequence[Sequence[StateUpdate]], model: GraphModel) -> None:
    """Refuse an update as a branch's node, as the join would not take it for that one's answer."""
    in_branches = {name for fan in find_fan_outs(model) for name in fan.members}
    for update in (each for step in supersteps for each in step if each.as_node in in_branches):
        raise FlowError(
            f'`as_node` cannot be "{update.as_node}", which is in a branch',
            code="INVALID_ARGUMENT",
            hint="resume the branch with Command(resume=…), and give that the `update`",
        )


def _step_failed(state: StateSnapshot) -> bool:
    """Return whether the latest superstep failed.

    LangGraph then shows the writes of its finished tasks as if they were applied, unless it is
    asked for the checkpoint by id.
    """
    return any(task.error and task.result is None for task in state.tasks)


async def _next_chunk(chunks: AsyncIterator[Any]) -> Any:
    return await anext(chunks, _DONE)


def _check_resumable(stored: CheckpointTuple, model: GraphModel, nodes: Collection[str]) -> None:
    """Raise GRAPH_CHANGED if a stored run's next nodes have been removed or moved.

    LangGraph would silently skip them.
    """
    values = stored.checkpoint["channel_values"]
    fork_of = {name: fan.fork for fan in find_fan_outs(model) for name in fan.members}
    in_branches = _next_branch_nodes(stored)
    misplaced = [name for name in in_branches if fork_of.get(name) != values[PROGRESS]["fork"]]
    misplaced += [name for name in triggered_nodes(values) if name not in nodes or name in fork_of]
    if misplaced:
        place = "a fan-out" if misplaced[0].startswith("__") else f'"{misplaced[0]}"'
        raise FlowError(
            f"the graph has changed: this run stopped at {place}, which has been moved or removed",
            code="GRAPH_CHANGED",
            hint="send the request again",
        )


def _next_branch_nodes(stored: CheckpointTuple) -> list[str]:
    """Return the next node of each unfinished branch, both before and after the pending reports."""
    values = stored.checkpoint["channel_values"]
    if not values.get(PROGRESS):
        return []
    pending = [value for _, channel, value in stored.pending_writes or () if channel == REPORTS]
    reported = [report["branch"] for report in (*values.get(REPORTS, ()), *pending)]
    branches = (*values[PROGRESS]["branches"], *reported)
    return [branch["node"] for branch in branches if branch["status"] == "running"]
