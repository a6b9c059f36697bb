"""Notes that are kept beside a conversation's checkpoints, and go when they do.

The state cannot hold them: branches do not see each other's writes, and a failed one makes none.
"""

from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint


@dataclass(frozen=True)
class StoredNotes:
    """A name is `KIND_ID`. Each has a namespace of its own, with the one channel KIND."""

    saver: BaseCheckpointSaver[Any]
    thread_id: str

    async def read(self, name: str) -> Any:
        saved = await self.saver.aget_tuple(self._place(name))
        return saved and saved.checkpoint["channel_values"][_kind(name)]

    async def write(self, name: str, value: Any) -> None:
        checkpoint = empty_checkpoint()
        checkpoint["channel_values"] = {_kind(name): value}
        checkpoint["channel_versions"] = {_kind(name): checkpoint["id"]}
        await self.saver.aput(self._place(name), checkpoint, {}, checkpoint["channel_versions"])

    def _place(self, name: str) -> RunnableConfig:
        return {
            "configurable": {"thread_id": self.thread_id, "checkpoint_ns": f"__fanflow_{name}__"}
        }


def _kind(name: str) -> str:
    return name.partition("_")[0]
