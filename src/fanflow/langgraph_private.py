"""All that we use of LangGraph beyond its public interface, and why its version is bounded."""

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

_TRIGGER = "branch:to:"
_ANSWERS_ON_DEMAND = "__fanflow_answers_on_demand"


def routing(function: Callable[..., Coroutine[Any, Any, Any]]) -> Runnable[Any, Any]:
    """An async routing function, with the sync twin that `update_state` calls."""

    @wraps(function)  # LangGraph reads the signature.
    def blocking(*args: Any, **kwargs: Any) -> Any:
        with ContextThreadPoolExecutor(1) as thread:  # This one may have a loop already.
            return thread.submit(asyncio.run, function(*args, **kwargs)).result()

    return RunnableCallable(blocking, function)


def route_by(node: PregelNode, key: str, onward: Callable[[Any], str | list[Send]]) -> None:
    """As a conditional edge on one key with no reducer. That would copy every channel first."""

    def write(update: Any, config: RunnableConfig) -> Any:
        written = dict((update.update if isinstance(update, Command) else update) or {})
        target = onward((written if key in written else read_state(config, [key])).get(key))
        is_node = isinstance(target, str)
        ways = [(f"{_TRIGGER}{target}", None)] if is_node else [(TASKS, each) for each in target]
        config["configurable"][CONFIG_KEY_SEND](ways)
        return update

    node.writers.append(RunnableCallable(write, _awaitable(write), trace=False))


def skip_idle_callbacks(node: PregelNode) -> None:
    """With nobody listening, LangChain's callbacks are still a fifth of an empty node's cost."""
    if isinstance(node.node, RunnableSeq):
        vars(node)["node"] = _Unobserved(*node.node.steps)


class _Unobserved(RunnableSeq):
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


@dataclass(frozen=True)
class InterruptCall:
    """A call of LangGraph's `interrupt` that has no answer yet."""

    id: str
    earlier_ids: list[str]
    """Those of the calls that its task made before it."""
    value: Any
    adapter: TypeAdapter[Any] | None
    """Validates the answer, if the call has a type as its `response_schema`."""


def answering_on_demand(
    answer_for: Callable[[InterruptCall], Any], answered_ids: Collection[str]
) -> dict[str, Any]:
    """Config entries that make each `interrupt` call return `answer_for(call)`, or pause on None.

    `Command(resume=…)` would answer by position, whatever the question has become. A task with no
    answer asks its parent task for one, at any depth, so this poses as the outermost parent.
    """

    def get_null_resume(consume: bool) -> Any:
        options = get_config()["configurable"]
        answers = len(options[CONFIG_KEY_SCRATCHPAD].resume)
        *earlier, own = (_interrupt_id(options["checkpoint_ns"], n) for n in range(answers + 1))
        if own not in answered_ids:
            return None
        if not consume:  # `has_answers` only looks.
            return True
        # LangGraph passes the question to no hook, so it is read from the call under way.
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
    """Before a retry, so that this task's `interrupt` calls get the answers they have had."""
    config = get_config()
    if _ANSWERS_ON_DEMAND in config["configurable"]:  # So that each question is compared again.
        config["configurable"][CONFIG_KEY_SCRATCHPAD].resume.clear()
    var_child_runnable_config.set(_reset_interrupt_counter(config))


def is_resuming(config: RunnableConfig) -> bool:
    """Whether this task is in the step at which a stored run has gone on."""
    return bool(config["configurable"].get(CONFIG_KEY_RESUMING))


def has_answers(config: RunnableConfig) -> bool:
    """Whether a pause of this task has been answered."""
    scratchpad = config["configurable"][CONFIG_KEY_SCRATCHPAD]
    return bool(scratchpad.resume) or scratchpad.get_null_resume(False) is not None


@contextmanager
def showing_pauses(config: RunnableConfig) -> Iterator[None]:
    """LangGraph reports nothing of a hidden task, not even its pause, so that unhides it."""
    try:
        yield
    except GraphInterrupt:
        if TAG_HIDDEN in config.get("tags", ()):
            config["tags"].remove(TAG_HIDDEN)
        raise


def allow_unstored_graphs() -> None:
    """For the rest of this task. Under durability "sync", one with no checkpointer crashes."""
    config = get_config()
    if config["configurable"].get(CONFIG_KEY_DURABILITY) == "sync":
        options = {**config["configurable"], CONFIG_KEY_DURABILITY: "async"}
        var_child_runnable_config.set({**config, "configurable": options})


async def skip_failed_tries() -> int:
    """Have a resumed task's subgraph go on in its last try, and count the tries before that."""
    options = get_config()["configurable"]
    skipped = 0
    while options.get(CONFIG_KEY_RESUMING) and has_checkpointer():
        later = {
            "checkpoint_ns": f"{options['checkpoint_ns']}|{skipped + 1}",
            "checkpoint_id": None,
        }
        if not await options[CONFIG_KEY_CHECKPOINTER].aget_tuple({"configurable": options | later}):
            break
        skipped = options[CONFIG_KEY_SCRATCHPAD].subgraph_counter() + 1
    return skipped


def has_checkpointer() -> bool:
    """Whether the run that this task is part of is being stored."""
    saver = get_config()["configurable"].get(CONFIG_KEY_CHECKPOINTER)
    return isinstance(saver, BaseCheckpointSaver)


def read_state(config: RunnableConfig, keys: list[str]) -> dict[str, Any]:
    """The state at the start of this step. Putting it in each Send would store it once a branch."""
    state: dict[str, Any] = config["configurable"][CONFIG_KEY_READ](keys)
    return state


def write_state(config: RunnableConfig, write: tuple[str, Any]) -> None:
    """From a routing function, which returns only where to go."""
    config["configurable"][CONFIG_KEY_SEND]([write])


async def writes_before_resume(config: RunnableConfig, channel: str) -> list[Any]:
    """What the other tasks of this step wrote before a pause or a crash. They do not run again."""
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
    saver = config["configurable"].get(CONFIG_KEY_CHECKPOINTER, own_saver)
    return saver if isinstance(saver, BaseCheckpointSaver) else None


async def stored_run(
    request: object, config: RunnableConfig, saver: BaseCheckpointSaver[Any] | None
) -> CheckpointTuple | None:
    """The checkpoint that this request resumes from, if it resumes."""
    options = config["configurable"]
    resuming = options.get(CONFIG_KEY_RESUMING, request is None or isinstance(request, Command))
    return await saver.aget_tuple(config) if resuming and saver and "thread_id" in options else None


def triggered_nodes(channels: Iterable[str]) -> list[str]:
    """The nodes that a stored run's edges lead to next."""
    return [name.removeprefix(_TRIGGER) for name in channels if name.startswith(_TRIGGER)]


def with_sync_saver(config: RunnableConfig, own_saver: object) -> RunnableConfig:
    """Serve a run's async calls from its saver's sync methods, which are all that some have."""
    if not (saver := saver_of(config, own_saver)):
        return config
    adapted = copy(saver)
    for name in ("get_tuple", "put", "put_writes", "get_delta_channel_history"):
        setattr(adapted, f"a{name}", _awaitable(getattr(saver, name)))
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


def _awaitable(method: Any) -> Any:
    @wraps(method)  # LangGraph reads the signature.
    async def call(*args: Any, **kwargs: Any) -> Any:
        return method(*args, **kwargs)

    return call
