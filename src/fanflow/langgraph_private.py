"""All uses of LangGraph's private interface, which are the reason that its version is pinned."""

import asyncio
import inspect
import traceback
from collections.abc import Callable, Collection, Coroutine, Iterable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from copy import copy
from dataclasses import dataclass, replace
from functools import wraps
from itertools import count
from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import ContextThreadPoolExecutor, var_child_runnable_config
from langgraph._internal._config import ensure_config, patch_configurable
from langgraph._internal._constants import (
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_DURABILITY,
    CONFIG_KEY_READ,
    CONFIG_KEY_RESUMING,
    CONFIG_KEY_SCRATCHPAD,
    CONFIG_KEY_SEND,
    ERROR,
    INTERRUPT,
    PULL,
    RESUME,
    TASKS,
)
from langgraph._internal._runnable import RunnableCallable, RunnableSeq
from langgraph._internal._scratchpad import PregelScratchpad
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.config import get_config
from langgraph.constants import TAG_HIDDEN
from langgraph.errors import GraphInterrupt
from langgraph.pregel._read import PregelNode
from langgraph.pregel._retry import _reset_interrupt_counter
from langgraph.types import Command, Send, _interrupt_id, interrupt
from pydantic import TypeAdapter

__all__ = ["ERROR", "INTERRUPT", "PULL", "RESUME", "ensure_config"]

_TRIGGER_PREFIX = "branch:to:"  # A write to the channel `branch:to:NODE` makes NODE run next.
_ANSWERS_ON_DEMAND = "__fanflow_answers_on_demand"


def as_router(function: Callable[..., Coroutine[Any, Any, Any]]) -> Runnable[Any, Any]:
    """Wrap an async routing function, adding the sync version that `update_state` calls."""

    @wraps(function)  # LangGraph reads the signature.
    def blocking(*args: Any, **kwargs: Any) -> Any:
        with ContextThreadPoolExecutor(1) as thread:  # The current thread may have a running loop.
            return thread.submit(asyncio.run, function(*args, **kwargs)).result()

    return RunnableCallable(blocking, function)


def route_on_key(
    node: PregelNode, key: str, targets_for: Callable[[Any], str | list[Send]]
) -> None:
    """After a compiled node, go to `targets_for(state[key])`. The key must have no reducer.

    A conditional edge would do the same, but would copy every channel first.
    """

    def write(update: Any, config: RunnableConfig) -> Any:
        written = dict((update.update if isinstance(update, Command) else update) or {})
        target = targets_for((written if key in written else read_state(config, [key])).get(key))
        is_node = isinstance(target, str)
        writes = [(f"{_TRIGGER_PREFIX}{target}", None)] if is_node else [(TASKS, s) for s in target]
        config["configurable"][CONFIG_KEY_SEND](writes)
        return update

    node.writers.append(RunnableCallable(write, _as_async(write), trace=False))


def skip_idle_callbacks(node: PregelNode) -> None:
    """Make a compiled node bypass LangChain's callback machinery when no handler is registered.

    Even with no handlers, that machinery is a fifth of the cost of an empty node.
    """
    if isinstance(node.node, RunnableSeq):
        vars(node)["node"] = _SeqWithoutIdleCallbacks(*node.node.steps)


@dataclass(frozen=True)
class InterruptCall:
    """A call of LangGraph's `interrupt` that has no answer yet."""

    id: str
    earlier_ids: list[str]
    """The ids of the `interrupt` calls that the same task made before this one."""
    value: Any
    adapter: TypeAdapter[Any] | None
    """Validates the answer, if the call has a type as its `response_schema`."""


def on_demand_answers_config(
    answer_for: Callable[[InterruptCall], Any], answered_ids: Collection[str]
) -> dict[str, Any]:
    """Return config entries that make `interrupt` return `answer_for(call)`, or pause on None.

    Only calls whose id is in `answered_ids` are passed to `answer_for`. The others pause.

    `Command(resume=…)` would answer by position, even if the question has changed. Instead, this
    uses the fact that a task with no answer asks its parent for one, at any depth: the entries act
    as the outermost parent.
    """

    def get_null_resume(consume: bool) -> Any:
        options = get_config()["configurable"]
        answers = len(options[CONFIG_KEY_SCRATCHPAD].resume)
        *earlier, own = (_interrupt_id(options["checkpoint_ns"], n) for n in range(answers + 1))
        if own not in answered_ids:
            return None
        if not consume:  # `has_answers` is only checking whether there is one.
            return True
        # LangGraph passes the question to no hook, so read it from the frame of `interrupt`.
        frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
        call = next(frame for frame in frames if frame.f_code is interrupt.__code__).f_locals
        return answer_for(InterruptCall(own, earlier, call["value"], call["adapter"]))

    parent = PregelScratchpad(
        step=0,
        stop=0,
        call_counter=int,
        interrupt_counter=int,
        subgraph_counter=int,
        resume=[],
        get_null_resume=get_null_resume,
    )
    return {CONFIG_KEY_SCRATCHPAD: parent, _ANSWERS_ON_DEMAND: True}


def rewind_pauses() -> None:
    """Prepare the current task for a retry, in which `interrupt` returns the same answers again."""
    config = get_config()
    if _ANSWERS_ON_DEMAND in config["configurable"]:
        # Drop the cached answers, so that each question is compared with the stored one again.
        config["configurable"][CONFIG_KEY_SCRATCHPAD].resume.clear()
    var_child_runnable_config.set(_reset_interrupt_counter(config))


def is_resuming(config: RunnableConfig) -> bool:
    """Return whether a task is in the superstep from which a stored run has resumed."""
    return bool(config["configurable"].get(CONFIG_KEY_RESUMING))


def has_answers(config: RunnableConfig) -> bool:
    """Return whether any of a task's pauses has been answered."""
    scratchpad = config["configurable"][CONFIG_KEY_SCRATCHPAD]
    return bool(scratchpad.resume) or scratchpad.get_null_resume(False) is not None


@contextmanager
def unhide_on_pause(config: RunnableConfig) -> Iterator[None]:
    """Unhide a hidden task if the block pauses, as LangGraph would not report the pause."""
    try:
        yield
    except GraphInterrupt:
        if TAG_HIDDEN in config.get("tags", ()):
            config["tags"].remove(TAG_HIDDEN)
        raise


def allow_graphs_without_checkpointer() -> None:
    """Let the rest of the current task invoke a graph that has no checkpointer.

    Such a graph crashes if it inherits the durability "sync", so this changes that to "async".
    """
    config = get_config()
    if config["configurable"].get(CONFIG_KEY_DURABILITY) == "sync":
        options = {**config["configurable"], CONFIG_KEY_DURABILITY: "async"}
        var_child_runnable_config.set({**config, "configurable": options})


async def skip_failed_attempts() -> int:
    """Make a resumed task's subgraph continue its last attempt. Return how many came before it.

    Each attempt checkpoints in the next numbered namespace, so this skips to the last that exists.
    """
    options = get_config()["configurable"]
    skipped = 0
    while options.get(CONFIG_KEY_RESUMING) and has_checkpointer():
        next_attempt = {
            "checkpoint_ns": f"{options['checkpoint_ns']}|{skipped + 1}",
            "checkpoint_id": None,
        }
        saver = options[CONFIG_KEY_CHECKPOINTER]
        if not await saver.aget_tuple({"configurable": options | next_attempt}):
            break
        skipped = options[CONFIG_KEY_SCRATCHPAD].subgraph_counter() + 1
    return skipped


def has_checkpointer() -> bool:
    """Return whether the current task is part of a run that has a checkpointer."""
    saver = get_config()["configurable"].get(CONFIG_KEY_CHECKPOINTER)
    return isinstance(saver, BaseCheckpointSaver)


def read_state(config: RunnableConfig, keys: list[str]) -> dict[str, Any]:
    """Return these keys of the state, as they were at the start of the superstep.

    Passing the state in each Send would store a copy of it for every branch.
    """
    state: dict[str, Any] = config["configurable"][CONFIG_KEY_READ](keys)
    return state


def write_state(config: RunnableConfig, write: tuple[str, Any]) -> None:
    """Write to the state from a routing function, which can return only its targets."""
    config["configurable"][CONFIG_KEY_SEND]([write])


async def pending_writes(config: RunnableConfig, channel: str) -> list[Any]:
    """Return what this superstep's tasks wrote to a channel before a pause or a crash.

    LangGraph does not run those tasks again.
    """
    options = config["configurable"]
    saver = options.get(CONFIG_KEY_CHECKPOINTER)
    if not isinstance(saver, BaseCheckpointSaver):
        return []
    namespace = options["checkpoint_ns"].rpartition("|")[0]
    step = {"checkpoint_ns": namespace, "checkpoint_id": options["checkpoint_map"][namespace]}
    saved = await saver.aget_tuple({"configurable": {**options, **step}})
    writes = (saved and saved.pending_writes) or []
    return [value for _, written, value in writes if written == channel]


def saver_of(config: RunnableConfig, own_saver: object) -> BaseCheckpointSaver[Any] | None:
    """Return the checkpointer in the config, else the graph's `own_saver`, else None."""
    saver = config["configurable"].get(CONFIG_KEY_CHECKPOINTER, own_saver)
    return saver if isinstance(saver, BaseCheckpointSaver) else None


async def checkpoint_to_resume(
    request: object, config: RunnableConfig, saver: BaseCheckpointSaver[Any] | None
) -> CheckpointTuple | None:
    """Return the checkpoint from which a graph's input resumes, or None if it starts a new run."""
    options = config["configurable"]
    resuming = options.get(CONFIG_KEY_RESUMING, request is None or isinstance(request, Command))
    return await saver.aget_tuple(config) if resuming and saver and "thread_id" in options else None


def triggered_nodes(channels: Iterable[str]) -> list[str]:
    """Return the nodes that edges have scheduled next, given a checkpoint's channel names."""
    return [
        name.removeprefix(_TRIGGER_PREFIX) for name in channels if name.startswith(_TRIGGER_PREFIX)
    ]


def with_sync_saver(config: RunnableConfig, own_saver: object) -> RunnableConfig:
    """Return a config whose checkpointer serves async calls with its sync methods.

    Some checkpointers, such as SqliteSaver, have only the sync ones.
    """
    if not (saver := saver_of(config, own_saver)):
        return config
    adapted = copy(saver)
    for name in ("get_tuple", "put", "put_writes", "get_delta_channel_history"):
        setattr(adapted, f"a{name}", _as_async(getattr(saver, name)))
    return {**config, "configurable": {**config["configurable"], CONFIG_KEY_CHECKPOINTER: adapted}}


@contextmanager
def reserved_subgraph_namespace() -> Iterator[None]:
    """Reserve the next subgraph's checkpoint namespace, whether or not the block runs a subgraph.

    LangGraph numbers a node's subgraphs as they start. If a resumed node skipped one, the numbers
    would shift, and a later subgraph would not find the checkpoint at which it paused.
    """
    config = var_child_runnable_config.get()
    if config and (scratchpad := config.get("configurable", {}).get(CONFIG_KEY_SCRATCHPAD)):
        number = scratchpad.subgraph_counter()
        fixed = replace(scratchpad, subgraph_counter=lambda: number)
        config = patch_configurable(config, {CONFIG_KEY_SCRATCHPAD: fixed})
    token = var_child_runnable_config.set(config)
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


def preset_answers(config: RunnableConfig, answers: list[Any]) -> None:
    """Make the `interrupt` calls that run under `config` return `answers`, in order."""
    options, unused = config["configurable"], answers[-1:]

    def last_answer(consume: bool = False) -> Any:
        return (unused.pop() if consume else unused[0]) if unused else None

    options[CONFIG_KEY_SCRATCHPAD] = replace(
        options[CONFIG_KEY_SCRATCHPAD],
        interrupt_counter=count().__next__,
        resume=answers[:-1],
        get_null_resume=last_answer,
    )


def config_with_saver(saver: BaseCheckpointSaver[Any]) -> RunnableConfig:
    """Return a config under which a subgraph uses `saver` in place of its parent's checkpointer."""
    return {"configurable": {CONFIG_KEY_CHECKPOINTER: saver}}


class _SeqWithoutIdleCallbacks(RunnableSeq):
    """A node's action and its writers, which are called directly if no handler is registered."""

    async def ainvoke(self, input: Any, config: Any = None, **options: Any) -> Any:
        callbacks = config and config.get("callbacks")
        if not isinstance(callbacks, BaseCallbackManager) or callbacks.handlers:
            return await super().ainvoke(input, config, **options)
        work, *writers = self.steps
        context = copy_context()
        context.run(var_child_runnable_config.set, config)
        update = await asyncio.create_task(work.ainvoke(input, config), context=context)
        for writer in writers:
            update = await writer.ainvoke(update, config)
        return update


def _as_async(method: Any) -> Any:
    @wraps(method)  # LangGraph reads the signature.
    async def call(*args: Any, **kwargs: Any) -> Any:
        return method(*args, **kwargs)

    return call
