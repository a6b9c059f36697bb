"""LangGraph's own savers, run on the database's threads."""

from collections.abc import Callable
from functools import partial, wraps
from operator import methodcaller
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver

from fanflow.runs.store.database import Database


def _forwarded(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """A saver's method, as sync and as async. A node that invokes a graph of its own needs both."""

    def blocking(self: "Checkpoints", *args: object, **options: object) -> Any:
        work = methodcaller(name, *args, **options)
        return self.database.threads.submit(self.database.with_saver, work).result()

    async def awaitable(self: "Checkpoints", *args: object, **options: object) -> Any:
        work = methodcaller(name, *args, **options)
        return await self.database.call(partial(self.database.with_saver, work))

    signature = wraps(getattr(BaseCheckpointSaver, name))  # LangGraph reads it.
    return signature(blocking), signature(awaitable)


class Checkpoints(BaseCheckpointSaver[str]):
    """The async savers make one call at a time, in several turns of the loop. This queues them."""

    get_tuple, aget_tuple = _forwarded("get_tuple")
    put, aput = _forwarded("put")
    put_writes, aput_writes = _forwarded("put_writes")
    delete_thread, adelete_thread = _forwarded("delete_thread")
    get_delta_channel_history, aget_delta_channel_history = _forwarded("get_delta_channel_history")
    get_next_version: Callable[..., str] = InMemorySaver.get_next_version  # As in both savers.

    def __init__(self, database: Database) -> None:
        super().__init__()
        self.database = database
