"""Counting a run's tool calls, across its branches and its resumes.

The counts are shared in memory, and saved as a note of the conversation.
"""

import asyncio
from collections import Counter
from collections.abc import Mapping

from langgraph.config import get_config

from fanflow.attempt import current_attempt
from fanflow.graphfile.format.fields import Defaults, FileNode, tool_id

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

    async def charge(self, run_id: str, limits: Mapping[str, int]) -> str | None:
        """Count one call, or else name the budget that does not allow it."""
        if not limits:
            return None
        attempt = current_attempt.get()
        notes, note = attempt and attempt.notes, f"spent_{run_id}"
        async with self._lock:
            if self._spent is None:
                self._spent = Counter(await notes.read(note) if notes else None)
            if spent := [name for name, most in limits.items() if self._spent[name] >= most]:
                return spent[0]
            self._spent.update(limits.keys())
            if notes:
                await notes.write(note, dict(self._spent))
        return None
