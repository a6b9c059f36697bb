"""A checkpoint saver that stores only what a run needs in order to continue.

A checkpoint holds the whole conversation, so keeping them all would take quadratic space. Earlier
ones are deleted, and those that can be recomputed after a crash are never written.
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


def _forwarded(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return a sync and an async method that call the database's saver on its thread.

    A node that invokes a graph of its own may use either.
    """

    def work(self: "Checkpoints", *args: object, **options: object) -> Callable[[], Any]:
        return partial(self.database.with_saver, methodcaller(name, *args, **options))

    def blocking(self: "Checkpoints", *args: object, **options: object) -> Any:
        return self.database.submit(work(self, *args, **options)).result()

    async def awaitable(self: "Checkpoints", *args: object, **options: object) -> Any:
        return await self.database.call(work(self, *args, **options))

    signature = wraps(getattr(BaseCheckpointSaver, name))  # LangGraph inspects signatures.
    return signature(blocking), signature(awaitable)


class Checkpoints(BaseCheckpointSaver[str]):
    """Runs LangGraph's sync saver on the database's threads, skipping and pruning checkpoints.

    LangGraph's async savers are slower: they make one call at a time, in several turns of the loop.
    """

    get_tuple, aget_tuple = _forwarded("get_tuple")
    put_writes, _aput_writes = _forwarded("put_writes")
    get_delta_channel_history, aget_delta_channel_history = _forwarded("get_delta_channel_history")
    # SQLite's saver numbers its versions in the same way.
    get_next_version: Callable[..., str] = InMemorySaver.get_next_version

    def __init__(self, database: Database, graph: FlowGraph) -> None:
        super().__init__()
        self.database = database
        self._may_skip = not _needs_every_step(graph)

    def put(self, config: RunnableConfig, checkpoint: Checkpoint, *rest: Any) -> RunnableConfig:
        return self.database.submit(partial(self._replace, config, checkpoint, *rest)).result()

    async def aput(
        self, config: RunnableConfig, checkpoint: Checkpoint, *rest: Any
    ) -> RunnableConfig:
        if self._may_skip_in(config) and _is_recomputable(checkpoint):
            return {"configurable": {**config["configurable"], "checkpoint_id": checkpoint["id"]}}
        return await self.database.call(partial(self._replace, config, checkpoint, *rest))

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        if not (self._may_skip_in(config) and _is_checkpointed_next(writes, task_path)):
            await self._aput_writes(config, writes, task_id, task_path)

    async def forget_answers(self, thread: str) -> None:
        """Delete the answers that LangGraph stored, as it would reuse them for any question."""
        sql = f"DELETE FROM {self.database.writes_table} WHERE thread_id = ? AND channel = ?"
        await self.database.query(sql, thread, RESUME)

    def _may_skip_in(self, config: RunnableConfig) -> bool:
        """Return whether checkpoints may be skipped, which is never so for a graph in a node."""
        return self._may_skip and not config["configurable"]["checkpoint_ns"]

    def _replace(
        self, config: RunnableConfig, checkpoint: Checkpoint, metadata: Any, new_versions: object
    ) -> RunnableConfig:
        # All versions are written, as the checkpoint that added an older one may have been skipped.
        put = methodcaller("put", config, checkpoint, metadata, checkpoint["channel_versions"])
        stored: RunnableConfig = self.database.with_saver(put)
        if _is_self_contained(metadata):
            self.database.prune(*_prune_scope(stored))
        return stored


def _is_recomputable(checkpoint: Checkpoint) -> bool:
    """Return whether the next step makes no call: it is the start, or a gate reading reports."""
    values = checkpoint["channel_values"]
    following = triggered_nodes(values)
    return START in values or following == [NEW_RUN] or bool(following and values.get(PROGRESS))


def _is_checkpointed_next(writes: Sequence[tuple[str, Any]], task_path: str) -> bool:
    """Return whether a checkpoint follows at once, as it does for a node outside the branches."""
    has_ended = not any(channel in (INTERRUPT, ERROR) for channel, _ in writes)
    return has_ended and task_path.startswith(f"~{PULL}")


def _needs_every_step(graph: FlowGraph) -> bool:
    """Return whether the state has a DeltaChannel, which is rebuilt from every step's writes."""
    return any(isinstance(channel, DeltaChannel) for channel in graph.channels.values())


def _is_self_contained(metadata: Mapping[str, Any]) -> bool:
    """Return whether a checkpoint can be read without those before it."""
    return "counters_since_delta_snapshot" not in metadata


def _prune_scope(stored: RunnableConfig) -> tuple[str, dict[str, str]]:
    """Return the SQL condition, and its values, for the checkpoints that `stored` replaces.

    A top-level checkpoint also replaces those of earlier tasks, whose namespaces have a colon.
    """
    values = stored["configurable"]
    namespaces = "checkpoint_ns = :checkpoint_ns"
    if not values["checkpoint_ns"]:
        namespaces = f"({namespaces} OR checkpoint_ns LIKE :task_pattern)"
    return f"thread_id = :thread_id AND {namespaces}", {**values, "task_pattern": "%:%"}
