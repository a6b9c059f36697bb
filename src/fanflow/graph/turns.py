"""The hidden node that starts each turn."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig

from fanflow.graph.gate import Gate
from fanflow.graph.records import ANSWERS, JOURNAL, LATEST, PASSES, PROGRESS, RESULTS
from fanflow.graph.results import is_tagged, runtime_output_text
from fanflow.graph.run import Run
from fanflow.graph.schema import Schema


@dataclass(frozen=True)
class NewTurn:
    """Clears what an earlier turn left, even one that failed or was never resumed."""

    schema: Schema
    fresh: Mapping[str, Any]
    gate: Gate | None
    """That of a fan-out from START. Opening it here saves a step."""

    async def __call__(self, values: dict[str, Any], config: RunnableConfig) -> dict[str, Any]:
        run = Run.of(config)
        cleared = _records_cleared(values) | ({} if run.embedded else self._cleared(values))
        opened = await self.gate.advance(run, {**values, **cleared}) if self.gate else []
        update = {key: self.schema.replacing(key, value) for key, value in cleared.items()}
        return update | dict(opened)

    def _cleared(self, values: dict[str, Any]) -> dict[str, Any]:
        cleared = {key: deepcopy(value) for key, value in self.fresh.items()}
        if values.get("output"):
            cleared["output"] = _emptied(values["output"])
            cleared[ANSWERS] = _with_last_answer(values)
        messages = values.get("messages")
        if isinstance(messages, list) and any(map(is_tagged, messages)):
            cleared["messages"] = [message for message in messages if not is_tagged(message)]
        return cleared


def _records_cleared(values: dict[str, Any]) -> dict[str, Any]:
    """A graph inside another has some too, if it was built with `checkpointer=True`."""
    cleared = {key: None for key in (PROGRESS, RESULTS, LATEST) if values.get(key) is not None}
    return cleared | {key: _emptied(values[key]) for key in (PASSES, JOURNAL) if values[key]}


def _emptied(value: object) -> Any:
    """Of the same type where there is one, as a reducer or a node may add to it."""
    kinds = (dict, list, tuple, set, str, int, float)
    return next((kind() for kind in kinds if isinstance(value, kind)), None)


def _with_last_answer(values: dict[str, Any]) -> dict[str, str]:
    """Out of the way of any merge, but there for a model that is asked a follow-up question."""
    messages = values.get("messages") or ()
    questions = [each.id for each in messages if isinstance(each, HumanMessage) and each.id]
    last = dict.fromkeys(questions[-2:-1], runtime_output_text(values["output"]))
    return {**last, **values.get(ANSWERS, {})}
