"""A tool that pauses `call_llm`. The answer must reach the very tool call that asked."""

from copy import copy
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.constants import CONFIG_KEY_CHECKPOINTER

from fanflow.calls.request import Request
from fanflow.log import log


async def run_pausable(loop: Any, request: Request, saver: BaseCheckpointSaver[Any]) -> Any:
    """It is stored only if it stops halfway, as a tool's result may be unfit to store."""
    resumed: CheckpointTuple | None = None

    async def own_checkpoint(config: RunnableConfig) -> CheckpointTuple | None:
        nonlocal resumed
        vars(view)["aget_tuple"] = saver.aget_tuple  # For any graphs inside its tools.
        stored = await saver.aget_tuple(config)
        resumed = stored if stored and _is_of(request, stored) else None
        return resumed

    view = copy(saver)
    vars(view)["aget_tuple"] = own_checkpoint
    config = {"configurable": {CONFIG_KEY_CHECKPOINTER: view}}
    end = await loop.ainvoke({"messages": request.messages}, config, durability="exit")
    if resumed:  # Or the node's next pause would bring this one back.
        config = {"configurable": resumed.config["configurable"] | config["configurable"]}
        answer = AIMessage(end["messages"][-1].text)
        await loop.aupdate_state(config, {"messages": [answer]}, as_node="model")
    return end


def _is_of(request: Request, stored: CheckpointTuple) -> bool:
    """LangGraph gives a node's Nth loop what its Nth loop had stored, whatever it was asked."""
    said = [each.text for each in stored.checkpoint["channel_values"].get("messages", ())]
    if said[: len(request.messages)] == [each.text for each in request.messages]:
        return True
    if any(channel == "__interrupt__" for _, channel, _ in stored.pending_writes or ()):
        cause = "its prompt or instructions have changed since it paused"
        log.warning("the call to %s starts over, as %s", request.name, cause)
    return False
