"""What one run of a graph shares between its nodes. Two runs share nothing.

Notes that are kept beside a conversation's checkpoints, and go when they do.

The state cannot hold them: branches do not see each other's writes, and a failed one makes none.
"""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt

from fanflow.attempt import Attempt, Journal, Journals, Notes, current_attempt, current_journals
from fanflow.engine.schema import Schema
from fanflow.engine.tracing import end_span, start_execution_span
from fanflow.events import WATCHER, Chunk, DraftChunk, Event, Watcher
from fanflow.langgraph_private import is_resuming, read_state
from fanflow.state.channels import CONVERSATION
from fanflow.usage import Meter, Usage, current_meter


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


if TYPE_CHECKING:
    from fanflow.engine.fan_out.race import Race

EXECUTION = "__fanflow_run"

T = TypeVar("T")


class Execution:
    """`lent` is given when the graph runs as another's node: what that node was shown."""

    def __init__(
        self,
        config: RunnableConfig,
        lent: Mapping[str, Any] | None,
        saver: BaseCheckpointSaver[Any] | None = None,
    ) -> None:
        options = config["configurable"]
        self.embedded = lent is not None
        self.lent = lent or {}
        self.outer: Attempt | None = current_attempt.get()
        self.thread_id = str(options["thread_id"]) if "thread_id" in options else None
        self.notes: Notes | None = self.outer.notes if self.outer else None
        if saver and self.thread_id:
            self.notes = StoredNotes(saver, self.thread_id)
        self.watcher: Watcher = options.get(WATCHER) or Watcher()
        # To a watcher, a graph inside a node is that one node.
        self.listen = None if self.outer else self.watcher.listen
        self._meter = Meter.within_current()
        self._count = None if current_meter.get() else self.watcher.count
        self._loop = asyncio.get_running_loop()
        self.span = start_execution_span()
        self.race: Race | None = None
        self.race_lock = asyncio.Lock()
        self._journals: dict[str, dict[str, Journal]] = {}

    def __enter__(self) -> Execution:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        end_span(self.span, error, self._meter)

    @staticmethod
    def of(config: RunnableConfig) -> Execution:
        execution: Execution = config["configurable"][EXECUTION]
        return execution

    @cached_property
    def conversation(self) -> str | None:
        """Read it inside a node. A conversation that has no id of its own goes by its thread's."""
        if self.embedded and self.outer:
            return self.outer.conversation
        stored = read_state(get_config(), [CONVERSATION]) if self.notes else {}
        return stored.get(CONVERSATION) or self.thread_id

    async def journaled(
        self, work: Awaitable[T], state: Mapping[str, Any], *, is_new_try: bool = False
    ) -> T:
        """Await a node or a router. If it pauses, store the calls of its task that have ended.

        A router runs in the task of the node before it, which starts again when the router does.
        """
        if self.notes is None:
            return await work
        config = get_config()
        task = config["configurable"]["checkpoint_ns"]
        by_task = self._journals[task] = {} if is_new_try else self._journals.get(task, {})
        journals = Journals(self.notes, state, is_resuming(config), asyncio.current_task(), by_task)
        token = current_journals.set(journals)
        try:
            return await work
        except GraphInterrupt:
            for journal in list(by_task.values()):
                await journal.save()
            raise
        finally:
            current_journals.reset(token)

    def view(self, schema: Schema, values: Mapping[str, Any]) -> dict[str, Any]:
        return {**self.lent, **schema.view(values)}

    def tell(self, event: Event) -> None:
        if self.listen:
            self.listen(event)

    def meter_for(self, node: str) -> Meter:
        def count(usage: Usage) -> None:
            self._meter.add(usage)
            if self._count:
                self._loop.call_soon_threadsafe(self._count, node, usage)

        return Meter(count)

    def chunk_sender(self) -> Callable[[str], None] | None:
        """Where the exit node's chunks go, if anywhere."""
        if self.outer:
            return self.outer.send_chunk if self.embedded else None
        if not self.watcher.wants_chunks:
            return None

        def send(text: str) -> None:
            self._loop.call_soon_threadsafe(self.tell, Chunk(text))

        return send

    def drafts_of(self, name: str) -> Callable[[], Callable[[str], None]] | None:
        if self.outer:
            return self.outer.new_draft
        if not self.watcher.wants_drafts:
            return None

        def new_draft() -> Callable[[str], None]:
            reply = secrets.token_hex(4)

            def send(text: str) -> None:
                self._loop.call_soon_threadsafe(self.tell, DraftChunk(name, reply, text))

            return send

        return new_draft

    @property
    def wants_details(self) -> bool:
        return bool(self.listen) and self.watcher.wants_details
