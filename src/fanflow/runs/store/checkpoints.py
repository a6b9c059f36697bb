"""LangGraph's own savers, run on the database's threads, and keeping only what a run goes on from.

A checkpoint holds the whole conversation, so keeping each would grow with the square of its length.

What a stored run can do without. Whatever is left out is worked out again after a crash.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from operator import methodcaller
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver, Checkpoint
from langgraph.checkpoint.memory import InMemorySaver

from fanflow.engine.compile import NEW_RUN
from fanflow.engine.flow_graph import FlowGraph
from fanflow.graph.model import START
from fanflow.langgraph_private import ERROR, INTERRUPT, PULL, RESUME, triggered_nodes
from fanflow.runs.store.database import Database
from fanflow.state.channels import PROGRESS


def is_passing(checkpoint: Checkpoint) -> bool:
    """Whether the next step is hidden, and calls nobody: the start, or a gate reading reports."""
    values = checkpoint["channel_values"]
    following = triggered_nodes(values)
    return START in values or following == [NEW_RUN] or bool(following and values.get(PROGRESS))


def is_soon_checkpointed(writes: Sequence[tuple[str, Any]], task_path: str) -> bool:
    """A node outside the branches is alone in its step, so a checkpoint follows its end at once."""
    has_ended = not any(channel in (INTERRUPT, ERROR) for channel, _ in writes)
    return has_ended and task_path.startswith(f"~{PULL}")


def needs_every_step(graph: FlowGraph) -> bool:
    """A DeltaChannel is stored as its writes."""
    return any(isinstance(channel, DeltaChannel) for channel in graph.channels.values())


def stands_alone(metadata: Mapping[str, Any]) -> bool:
    """Whether a checkpoint can be read without those before it."""
    return "counters_since_delta_snapshot" not in metadata


def _forwarded(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """A saver's method, as sync and as async. A node that invokes a graph of its own needs both."""

    def work(self: "Checkpoints", *args: object, **options: object) -> Callable[[], Any]:
        return partial(self.database.with_saver, methodcaller(name, *args, **options))

    def blocking(self: "Checkpoints", *args: object, **options: object) -> Any:
        return self.database.submit(work(self, *args, **options)).result()

    async def awaitable(self: "Checkpoints", *args: object, **options: object) -> Any:
        return await self.database.call(work(self, *args, **options))

    signature = wraps(getattr(BaseCheckpointSaver, name))  # LangGraph reads it.
    return signature(blocking), signature(awaitable)


class Checkpoints(BaseCheckpointSaver[str]):
    """The async savers make one call at a time, in several turns of the loop. This queues them."""

    get_tuple, aget_tuple = _forwarded("get_tuple")
    put_writes, _aput_writes = _forwarded("put_writes")
    get_delta_channel_history, aget_delta_channel_history = _forwarded("get_delta_channel_history")
    get_next_version: Callable[..., str] = InMemorySaver.get_next_version  # As in both savers.

    def __init__(self, database: Database, graph: FlowGraph) -> None:
        super().__init__()
        self.database = database
        self._may_skip = not needs_every_step(graph)

    def put(self, config: RunnableConfig, checkpoint: Checkpoint, *rest: Any) -> RunnableConfig:
        return self.database.submit(partial(self._replace, config, checkpoint, *rest)).result()

    async def aput(
        self, config: RunnableConfig, checkpoint: Checkpoint, *rest: Any
    ) -> RunnableConfig:
        if self._skips_in(config) and is_passing(checkpoint):
            return {"configurable": {**config["configurable"], "checkpoint_id": checkpoint["id"]}}
        return await self.database.call(partial(self._replace, config, checkpoint, *rest))

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        if not (self._skips_in(config) and is_soon_checkpointed(writes, task_path)):
            await self._aput_writes(config, writes, task_id, task_path)

    async def forget_answers(self, thread: str) -> None:
        """Drop the answers that LangGraph stored, which it would give whatever is now asked."""
        sql = f"DELETE FROM {self.database.writes_table} WHERE thread_id = ? AND channel = ?"
        await self.database.query(sql, thread, RESUME)

    def _skips_in(self, config: RunnableConfig) -> bool:
        """Only in the flow's own graph, as nothing is known of one inside its nodes."""
        return self._may_skip and not config["configurable"]["checkpoint_ns"]

    def _replace(
        self, config: RunnableConfig, checkpoint: Checkpoint, metadata: Any, new_versions: object
    ) -> RunnableConfig:
        # Not only the new versions: the checkpoint that brought an older one may not be stored.
        put = methodcaller("put", config, checkpoint, metadata, checkpoint["channel_versions"])
        stored: RunnableConfig = self.database.with_saver(put)
        if stands_alone(metadata):
            self.database.prune(*_older_than(stored))
        return stored


def _older_than(stored: RunnableConfig) -> tuple[str, dict[str, str]]:
    """The flow's own checkpoint also ends those of earlier tasks, whose names have a colon."""
    place = stored["configurable"]
    namespaces = "checkpoint_ns = :checkpoint_ns"
    if not place["checkpoint_ns"]:
        namespaces = f"({namespaces} OR checkpoint_ns LIKE :of_a_task)"
    return f"thread_id = :thread_id AND {namespaces}", {**place, "of_a_task": "%:%"}
