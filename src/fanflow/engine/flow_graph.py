"""What `build()` returns."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from contextlib import aclosing
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.graph import Graph
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import StateSnapshot

from fanflow.engine.execution import EXECUTION, Execution
from fanflow.engine.input_output import ANSWER_KEYS, answer_in, input_of, question_in
from fanflow.engine.schema import Schema
from fanflow.errors import FlowError, InputRequired
from fanflow.graph.fan_outs import find_fan_outs
from fanflow.graph.model import Edge, GraphModel
from fanflow.langgraph_private import (
    ensure_config,
    saver_of,
    stored_run,
    triggered_nodes,
    with_sync_saver,
)
from fanflow.state.attachments import GivenFiles, as_files
from fanflow.state.channels import PROGRESS, REPORTS

_DONE = object()


class FlowGraph(CompiledStateGraph[Any, Any, Any, Any]):
    """A compiled LangGraph graph whose fan-outs are safe. Use it as you would any other."""

    def __init__(
        self,
        *,
        _model: GraphModel,
        _schema: Schema,
        _fresh: Mapping[str, Any] | None,
        **attributes: Any,
    ) -> None:
        super().__init__(**attributes)
        self._model = _model
        self._schema = _schema
        self._fresh = _fresh

    async def ask(
        self, text: str = "", *, data: Any = None, files: GivenFiles | None = None
    ) -> dict[str, Any]:
        """Run the flow once, in a conversation of its own, and give its `output`."""
        is_stored = isinstance(self.checkpointer, BaseCheckpointSaver)
        thread = str(uuid.uuid4()) if is_stored else None
        state = await self.ainvoke(
            input_of(self._schema.channels, text, data, as_files(files), inputs_of(self)),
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
        _lent: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> AsyncIterator[Any]:
        config = ensure_config(self.config, config)
        saver = saver_of(config, self.checkpointer)
        if stored := await stored_run(input, config, saver):
            _check_resumable(stored, self._model, self.nodes)
        with Execution(config, _lent, saver) as execution:
            config["configurable"][EXECUTION] = execution
            chunks: Any = super().astream(input, config, **options)
            async with aclosing(chunks):
                async for chunk in chunks:
                    yield chunk

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Iterator[Any]:
        """The same run on a loop of its own, as only async work can be cut off."""
        if asyncio._get_running_loop():
            message = "invoke and stream cannot be used inside an event loop"
            raise FlowError(message, code="IN_EVENT_LOOP", hint="use ainvoke or astream")
        config = with_sync_saver(ensure_config(config), self.checkpointer)
        chunks: Any = self.astream(input, config, **options)
        with asyncio.Runner() as runner:
            try:
                while (chunk := runner.run(_next(chunks))) is not _DONE:
                    yield chunk
            finally:
                runner.run(chunks.aclose())

    def get_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        state = super().get_state(config, subgraphs=subgraphs)
        if _step_failed(state):
            return state._replace(values=super().get_state(state.config).values)
        return state

    async def aget_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        state = await super().aget_state(config, subgraphs=subgraphs)
        if _step_failed(state):
            return state._replace(values=(await super().aget_state(state.config)).values)
        return state

    def get_graph(self, config: RunnableConfig | None = None, *, xray: int | bool = False) -> Graph:
        """The graph as it was declared, without the hidden nodes that run it."""
        model, graph = self._model, Graph()
        nodes = {name: graph.add_node(None, name) for name in model.order}
        for source, targets in model.successors.items():
            for target in targets:
                link = model.link_between(source, target)
                note = "standby" if model.is_standby(target) else None
                always = isinstance(link, Edge) and not (link.items or note)
                graph.add_edge(nodes[source], nodes[target], note, conditional=not always)
        return graph

    async def aget_graph(
        self, config: RunnableConfig | None = None, *, xray: int | bool = False
    ) -> Graph:
        return self.get_graph(config, xray=xray)


def graph_model_of(graph: FlowGraph) -> GraphModel:
    return graph._model


def schema_of(graph: FlowGraph) -> Schema:
    return graph._schema


def inputs_of(graph: FlowGraph) -> tuple[str, ...] | None:
    return graph._model.state.inputs if graph._model.state else None


def served_inputs(graph: FlowGraph) -> tuple[str, ...] | None:
    """Its `inputs`, for a server. Raises if it has none and a caller could set any key."""
    state = graph._model.state
    if state and state.inputs is None and "messages" not in state.keys:
        # With every key in it, the line would be pasted as it is, and protect none.
        example = "".join(f'"{key}"' for key in state.possible_inputs[:1])
        raise FlowError(
            f"{state.name} has no `messages`, so a caller could set any of its keys: "
            f"{', '.join(state.keys)}",
            code="INPUTS_REQUIRED",
            hint=f"write `GraphBuilder({state.name}, inputs=[{example}])`, with each key that "
            "a caller may set, and none that the flow decides",
            at=state.at,
        )
    return inputs_of(graph)


def _step_failed(state: StateSnapshot) -> bool:
    """LangGraph shows such a step's finished writes as if applied, unless given its checkpoint."""
    return any(task.error and task.result is None for task in state.tasks)


async def _next(chunks: AsyncIterator[Any]) -> Any:
    return await anext(chunks, _DONE)


def _check_resumable(stored: CheckpointTuple, model: GraphModel, nodes: Collection[str]) -> None:
    """LangGraph would skip whatever of a stored run no longer fits today's graph."""
    values = stored.checkpoint["channel_values"]
    fork_of = {name: fan.fork for fan in find_fan_outs(model) for name in fan.members}
    lost = [name for name in _branch_nodes(stored) if fork_of.get(name) != values[PROGRESS]["fork"]]
    lost += [name for name in triggered_nodes(values) if name not in nodes or name in fork_of]
    if lost:
        place = "a fan-out" if lost[0].startswith("__") else f'"{lost[0]}"'
        raise FlowError(
            f"the graph has changed: this run stopped at {place}, which is no longer where it was",
            code="GRAPH_CHANGED",
            hint="send the request again",
        )


def _branch_nodes(stored: CheckpointTuple) -> list[str]:
    """Where the unfinished branches are, and where those that have just reported go next."""
    values = stored.checkpoint["channel_values"]
    if not values.get(PROGRESS):
        return []
    pending = [value for _, channel, value in stored.pending_writes or () if channel == REPORTS]
    reported = [report["branch"] for report in (*values.get(REPORTS, ()), *pending)]
    branches = (*values[PROGRESS]["branches"], *reported)
    return [branch["node"] for branch in branches if branch["status"] == "running"]
