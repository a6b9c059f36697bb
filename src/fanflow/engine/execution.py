"""The Execution: what the nodes of one invocation of a graph share in memory."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt

from fanflow.attempt import (
    Attempt,
    Journal,
    JournalScope,
    NoteStore,
    current_attempt,
    current_journal_scope,
)
from fanflow.engine.schema import StateSchema
from fanflow.engine.tracing import end_span, start_execution_span
from fanflow.events import WATCHER, Chunk, DraftChunk, Event, Watcher
from fanflow.langgraph_private import is_resuming, read_state
from fanflow.state.channels import CONVERSATION
from fanflow.usage import Meter, Usage, current_meter

if TYPE_CHECKING:
    from fanflow.engine.fan_out.race import Race

EXECUTION = "__fanflow_run"  # The key of the Execution in a config's `configurable`.

T = TypeVar("T")


class Execution:
    """One invocation of a graph: its watcher, usage, span, notes and current race.

    Two executions share nothing, unless one runs inside a node of the other.

    `inherited` is None unless the graph is embedded, that is, declared as a node of another graph.
    It then holds the entries of that node's state, such as its item, that the inner nodes see too.
    """

    def __init__(
        self,
        config: RunnableConfig,
        inherited: Mapping[str, Any] | None,
        saver: BaseCheckpointSaver[Any] | None = None,
        *,
        is_checkpointed: bool = True,
    ) -> None:
        options = config["configurable"]
        self.is_embedded = inherited is not None
        self._inherited = inherited or {}
        self.outer_attempt: Attempt | None = current_attempt.get()
        """The attempt of the enclosing node, if this graph is embedded or a node invoked it."""
        self.thread_id = str(options["thread_id"]) if "thread_id" in options else None
        self.notes: NoteStore | None = self.outer_attempt.notes if self.outer_attempt else None
        if saver and self.thread_id:
            self.notes = _CheckpointerNotes(saver, self.thread_id)
        self.watcher: Watcher = options.get(WATCHER) or Watcher()
        # A graph inside a node emits no events, so the watcher sees only the enclosing node.
        self.listener = None if self.outer_attempt else self.watcher.listen
        self._meter = Meter.within_current()
        # An enclosing meter already reports the usage, which must not be counted twice.
        self._on_usage = None if current_meter.get() else self.watcher.count
        self._loop = asyncio.get_running_loop()
        self.span = start_execution_span()
        self.race: Race | None = None
        self.race_lock = asyncio.Lock()
        self._journals: dict[str, dict[str, Journal]] = {}
        self._has_saver = saver is not None
        outer = self.outer_attempt
        self._shares_thread = outer is not None and outer.thread_id == self.thread_id
        self._outer_scope = _outer_journal_scope(is_checkpointed and self._shares_thread)

    def __enter__(self) -> Execution:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        end_span(self.span, error, self._meter)

    @staticmethod
    def from_config(config: RunnableConfig) -> Execution:
        """Return the execution that `FlowGraph.astream` put in the config."""
        execution: Execution = config["configurable"][EXECUTION]
        return execution

    @cached_property
    def conversation(self) -> str | None:
        """The conversation's stored id, or else the thread id. Read it only inside a node."""
        if self.outer_attempt and self._shares_thread:
            return self.outer_attempt.conversation
        stored = read_state(get_config(), [CONVERSATION]) if self.notes else {}
        return stored.get(CONVERSATION) or self.thread_id

    @property
    def wants_details(self) -> bool:
        """Whether node events should include their Details."""
        return bool(self.listener) and self.watcher.wants_details

    async def journaled(
        self, work: Awaitable[T], state: Mapping[str, Any], *, is_new_attempt: bool = False
    ) -> T:
        """Await a node or a router. If it pauses, store its finished calls for the rerun to reuse.

        A router runs in the same LangGraph task as the node before it, and a pause reruns both.
        So it adds to that node's journals, whereas each attempt of a node starts with none.
        """
        if self.notes is None:
            return await work
        config = get_config()
        task = config["configurable"]["checkpoint_ns"]
        by_task = self._journals[task] = {} if is_new_attempt else self._journals.get(task, {})
        scope = JournalScope(
            notes=self.notes,
            state=state,
            is_stored=self._has_saver,
            is_resumed=is_resuming(config),
            asyncio_task=asyncio.current_task(),
            by_task=by_task,
            outer=self._outer_scope,
        )
        token = current_journal_scope.set(scope)
        try:
            return await work
        except GraphInterrupt:
            for journal in list(by_task.values()):
                await journal.save()
            raise
        finally:
            current_journal_scope.reset(token)

    def view(self, schema: StateSchema, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the state to pass to a user's function, including the inherited entries."""
        return {**self._inherited, **schema.view(values)}

    def emit(self, event: Event) -> None:
        """Pass an event to the watcher, if it is listening."""
        if self.listener:
            self.listener(event)

    def meter_for(self, node: str) -> Meter:
        """Return a meter that adds a node's usage to the total, and reports it to the watcher."""

        def count(usage: Usage) -> None:
            self._meter.add(usage)
            if self._on_usage:
                self._loop.call_soon_threadsafe(self._on_usage, node, usage)

        return Meter(count)

    def chunk_sender(self) -> Callable[[str], None] | None:
        """Return the exit node's `Attempt.send_chunk`, or None if nobody wants its chunks."""
        if self.outer_attempt:
            return self.outer_attempt.send_chunk if self.is_embedded else None
        if not self.watcher.wants_chunks:
            return None

        def send(text: str) -> None:
            self._loop.call_soon_threadsafe(self.emit, Chunk(text))

        return send

    def draft_factory(self, name: str) -> Callable[[], Callable[[str], None]] | None:
        """Return a node's `Attempt.new_draft`, or None if nobody wants drafts."""
        if self.outer_attempt:
            return self.outer_attempt.new_draft
        if not self.watcher.wants_drafts:
            return None

        def new_draft() -> Callable[[str], None]:
            reply = secrets.token_hex(4)

            def send(text: str) -> None:
                self._loop.call_soon_threadsafe(self.emit, DraftChunk(name, reply, text))

            return send

        return new_draft


@dataclass(frozen=True)
class _CheckpointerNotes:
    """A NoteStore in the conversation's checkpointer, so that deleting the thread deletes it too.

    The note `KIND_ID` is a checkpoint in the namespace `__fanflow_KIND_ID__`, with the value in
    the channel KIND.
    """

    saver: BaseCheckpointSaver[Any]
    thread_id: str

    async def read(self, name: str) -> Any:
        saved = await self.saver.aget_tuple(self._config_for(name))
        return saved and saved.checkpoint["channel_values"][_note_kind(name)]

    async def write(self, name: str, value: Any) -> None:
        checkpoint = empty_checkpoint()
        checkpoint["channel_values"] = {_note_kind(name): value}
        versions = checkpoint["channel_versions"] = {_note_kind(name): checkpoint["id"]}
        await self.saver.aput(self._config_for(name), checkpoint, {}, versions)

    def _config_for(self, name: str) -> RunnableConfig:
        return {
            "configurable": {"thread_id": self.thread_id, "checkpoint_ns": f"__fanflow_{name}__"}
        }


def _note_kind(name: str) -> str:
    return name.partition("_")[0]


def _outer_journal_scope(shares_checkpoints: bool) -> JournalScope | None:
    """Return the scope that must also keep a graph's calls, if it runs inside another's node.

    A graph that does not share that node's checkpoints starts from nothing when the node runs
    again, with new task ids. Its calls are then found in the node's own journal.
    """
    scope = current_journal_scope.get()
    if scope is None or shares_checkpoints:
        return scope and scope.outer
    return replace(scope, task=get_config()["configurable"]["checkpoint_ns"])
