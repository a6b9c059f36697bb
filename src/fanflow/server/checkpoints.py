"""LangGraph's own savers, run on the database's threads."""

from collections.abc import Callable
from operator import methodcaller
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver, ChannelVersions, CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver

from fanflow.server.databases.base import Database


class Checkpoints(BaseCheckpointSaver[str]):
    """The async savers make one call at a time, in several turns of the loop. This queues them."""

    get_next_version: Callable[..., str] = InMemorySaver.get_next_version  # As in both savers.

    def __init__(self, database: Database) -> None:
        super().__init__()
        self._database = database

    async def aget_tuple(self, config: Any) -> CheckpointTuple | None:
        saved: CheckpointTuple | None = await self._call("get_tuple", config)
        return saved

    async def aput(
        self, config: Any, checkpoint: Any, metadata: Any, new_versions: ChannelVersions
    ) -> Any:
        return await self._call("put", config, checkpoint, metadata, new_versions)

    async def aput_writes(
        self, config: Any, writes: Any, task_id: str, task_path: str = ""
    ) -> None:
        await self._call("put_writes", config, writes, task_id, task_path)

    async def aget_delta_channel_history(self, *, config: Any, channels: Any) -> Any:
        return await self._call("get_delta_channel_history", config=config, channels=channels)

    async def adelete_thread(self, thread_id: str) -> None:
        await self._call("delete_thread", thread_id)

    async def _call(self, method: str, *args: object, **options: object) -> Any:
        work = methodcaller(method, *args, **options)
        return await self._database.call(lambda: self._database.with_saver(work))
