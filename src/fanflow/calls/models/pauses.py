"""A tool that pauses `call_llm`. The answer must reach the very tool call that asked."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal._config import patch_configurable
from langgraph._internal._constants import CONFIG_KEY_SCRATCHPAD
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.constants import CONFIG_KEY_CHECKPOINTER

from fanflow.calls.request import Request
from fanflow.log import log


@contextmanager
def reserved_namespace() -> Iterator[None]:
    """Take the checkpoint namespace of a call's tool loop now, whether or not the loop will run.

    LangGraph numbers a node's subgraphs as they start. Without this, a call that is answered from
    the journal would shift the numbers, and a later call would not find its paused loop.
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


async def run_pausable(loop: Any, request: Request, saver: BaseCheckpointSaver[Any]) -> Any:
    """Run a tool loop. It is stored only if it stops halfway, as a result may be unfit to store."""

    async def own_checkpoint(config: RunnableConfig) -> CheckpointTuple | None:
        vars(view)["aget_tuple"] = saver.aget_tuple  # For any graphs inside its tools.
        stored = await saver.aget_tuple(config)
        return stored if stored and _is_of(request, stored) else None

    view = copy(saver)
    vars(view)["aget_tuple"] = own_checkpoint
    config = {"configurable": {CONFIG_KEY_CHECKPOINTER: view}}
    return await loop.ainvoke({"messages": request.messages}, config, durability="exit")


def _is_of(request: Request, stored: CheckpointTuple) -> bool:
    """LangGraph gives a node's Nth loop what its Nth loop had stored, whatever it was asked."""
    said = [each.text for each in stored.checkpoint["channel_values"].get("messages", ())]
    if said[: len(request.messages)] == [each.text for each in request.messages]:
        return True
    if any(channel == "__interrupt__" for _, channel, _ in stored.pending_writes or ()):
        cause = "its prompt or instructions have changed since it paused"
        log.warning("the call to %s starts over, as %s", request.name, cause)
    return False
