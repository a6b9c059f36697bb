"""Counts a run's tool calls against the budgets that its graph file sets.

These budgets limit the number of calls, not their cost. `ToolCallBudgets` in `middleware.py`
enforces them. This module is separate because importing LangChain's agent loop is slow, and `flow
dev` and `flow graph` load the counter even for a project that has no graph file.
"""

import asyncio
from collections import Counter
from collections.abc import Mapping

from langgraph.config import get_config

from fanflow.attempt import current_attempt
from fanflow.graphfile.format.fields import Defaults, FileNode, tool_id

TOOL_CALL_COUNTER = "__fanflow_tool_call_counter"  # The counter's key in a run's `configurable`.


def tool_budgets_for(tool: str, node: FileNode, defaults: Defaults) -> dict[str, int]:
    """Return the limit of each budget that a node's call to `tool` counts against, by name.

    The names are stored with the counts and shown to the model, so they cannot change.
    """
    per_tool = {tool_id(name): limit for name, limit in node.guardrails.tool_call_budget.items()}
    budgets = {
        "max_total_tool_calls": defaults.max_total_tool_calls,
        "max_web_search_calls": defaults.max_web_search_calls if tool == "web_search" else None,
        f"the budget of {node.id} for {tool}": per_tool.get(tool),
    }
    return {name: limit for name, limit in budgets.items() if limit is not None}


class ToolCallCounter:
    """The number of tool calls that a run has made against each budget.

    A new counter is created each time a run starts or resumes. Branches share it in memory, and it
    saves the counts in the conversation's notes, so that they survive a resume.
    """

    def __init__(self) -> None:
        self._counts: Counter[str] | None = None
        self._lock = asyncio.Lock()

    @staticmethod
    def current() -> "ToolCallCounter":
        """Return the counter of the run that is executing."""
        counter: ToolCallCounter = get_config()["configurable"][TOOL_CALL_COUNTER]
        return counter

    async def count_call(self, run_id: str, budgets: Mapping[str, int]) -> str | None:
        """Count one call and return None, or return the name of a budget that is used up."""
        if not budgets:
            return None
        attempt = current_attempt.get()
        notes, note = attempt and attempt.notes, f"spent_{run_id}"
        async with self._lock:
            if self._counts is None:
                self._counts = Counter(await notes.read(note) if notes else None)
            for name, limit in budgets.items():
                if self._counts[name] >= limit:
                    return name
            self._counts.update(budgets.keys())
            if notes:
                await notes.write(note, dict(self._counts))
        return None
