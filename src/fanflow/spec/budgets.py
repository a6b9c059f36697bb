"""Counting a turn's tool calls, across its branches and its resumes.

The state cannot do that: branches do not see each other's writes, and a failed one makes none.
So the counts are shared in memory, and saved beside the conversation's checkpoints.
"""

import asyncio
from collections import Counter
from collections.abc import Mapping

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint
from langgraph.config import get_config
from langgraph.constants import CONFIG_KEY_CHECKPOINTER

from fanflow.spec.fields import Defaults, FileNode, tool_id

LEDGER = "__fanflow_ledger"


def limits_on(tool: str, node: FileNode, defaults: Defaults) -> dict[str, int]:
    """The budgets that a call to this tool draws on, by name."""
    own = {tool_id(name): most for name, most in node.guardrails.tool_call_budget.items()}
    limits = {
        "max_total_tool_calls": defaults.max_total_tool_calls,
        "max_web_search_calls": defaults.max_web_search_calls if tool == "web_search" else None,
        f"the budget of {node.id} for {tool}": own.get(tool),
    }
    return {name: most for name, most in limits.items() if most is not None}


class Ledger:
    """One for each time that a run is started or resumed."""

    def __init__(self) -> None:
        self._spent: Counter[str] | None = None
        self._lock = asyncio.Lock()

    @staticmethod
    def current() -> "Ledger":
        ledger: Ledger = get_config()["configurable"][LEDGER]
        return ledger

    async def charge(self, turn: str, limits: Mapping[str, int]) -> str | None:
        """Count one call, or else name the budget that does not allow it."""
        if not limits:
            return None
        async with self._lock:
            if self._spent is None:
                self._spent = Counter(await _load(turn))
            if spent := [name for name, most in limits.items() if self._spent[name] >= most]:
                return spent[0]
            self._spent.update(limits.keys())
            await _save(turn, dict(self._spent))
        return None


def _store(turn: str) -> tuple[BaseCheckpointSaver[str] | None, RunnableConfig]:
    options = get_config()["configurable"]
    place = {"thread_id": options.get("thread_id"), "checkpoint_ns": f"__fanflow_spent_{turn}__"}
    return options.get(CONFIG_KEY_CHECKPOINTER) or None, {"configurable": place}


async def _load(turn: str) -> dict[str, int]:
    saver, place = _store(turn)
    saved = await saver.aget_tuple(place) if saver else None
    return saved.checkpoint["channel_values"]["spent"] if saved else {}


async def _save(turn: str, spent: dict[str, int]) -> None:
    saver, place = _store(turn)
    if saver:
        checkpoint = empty_checkpoint()
        checkpoint["channel_values"] = {"spent": spent}
        checkpoint["channel_versions"] = {"spent": checkpoint["id"]}
        await saver.aput(place, checkpoint, {}, checkpoint["channel_versions"])
