"""All that we use of LangGraph beyond its public interface, and why its version is bounded."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from copy import copy
from functools import wraps
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import ContextThreadPoolExecutor, var_child_runnable_config
from langgraph._internal._config import ensure_config
from langgraph._internal._constants import (
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_READ,
    CONFIG_KEY_RESUMING,
    CONFIG_KEY_SCRATCHPAD,
)
from langgraph._internal._runnable import RunnableCallable
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.config import get_config
from langgraph.pregel._retry import _reset_interrupt_counter
from langgraph.types import Command

__all__ = ["ensure_config"]


def routing(
    function: Callable[..., Coroutine[Any, Any, Any]], *, trace: bool
) -> Runnable[Any, Any]:
    """An async routing function, with the sync twin that `update_state` calls."""

    @wraps(function)  # LangGraph reads the signature.
    def blocking(*args: Any, **kwargs: Any) -> Any:
        with ContextThreadPoolExecutor(1) as thread:  # This one may have a loop already.
            return thread.submit(asyncio.run, function(*args, **kwargs)).result()

    return RunnableCallable(blocking, function, trace=trace)


def rewind_pauses() -> None:
    """Before a retry, so that this task's `interrupt` calls get the answers they have had."""
    var_child_runnable_config.set(_reset_interrupt_counter(get_config()))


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


async def stored_run(
    request: object, config: RunnableConfig, own_saver: object
) -> CheckpointTuple | None:
    """The checkpoint that this request resumes from, if it resumes."""
    options = config["configurable"]
    saver = options.get(CONFIG_KEY_CHECKPOINTER, own_saver)
    resuming = options.get(CONFIG_KEY_RESUMING, request is None or isinstance(request, Command))
    if resuming and isinstance(saver, BaseCheckpointSaver) and "thread_id" in options:
        return await saver.aget_tuple(config)
    return None


def triggered_nodes(channels: Iterable[str]) -> list[str]:
    """The nodes that a stored run's edges lead to next."""
    return [name.removeprefix("branch:to:") for name in channels if name.startswith("branch:to:")]


def with_sync_saver(config: RunnableConfig, own_saver: object) -> RunnableConfig:
    """Serve a run's async calls from its saver's sync methods, which are all that some have."""
    saver = config["configurable"].get(CONFIG_KEY_CHECKPOINTER, own_saver)
    if not isinstance(saver, BaseCheckpointSaver):
        return config
    adapted = copy(saver)
    for name in ("get_tuple", "put", "put_writes", "get_delta_channel_history"):
        setattr(adapted, f"a{name}", _awaitable(getattr(saver, name)))
    return {**config, "configurable": {**config["configurable"], CONFIG_KEY_CHECKPOINTER: adapted}}


def _awaitable(method: Any) -> Any:
    @wraps(method)  # LangGraph reads the signature.
    async def call(*args: Any, **kwargs: Any) -> Any:
        return method(*args, **kwargs)

    return call
