"""The hidden node that starts each run."""

import uuid
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig

from fanflow.attempt import REQUEST_METADATA, REQUEST_METADATA_KEYS
from fanflow.engine.execution import Execution
from fanflow.engine.fan_out.gate import Gate
from fanflow.engine.schema import Schema
from fanflow.state.channels import (
    ANSWERS,
    ASKED,
    CONVERSATION,
    LATEST,
    PASSES,
    PROGRESS,
    RESULTS,
    WRITE_LOG,
)
from fanflow.state.merging import display_text, is_tagged, this_run
from fanflow.state.reading import latest_answer


@dataclass(frozen=True)
class NewRun:
    """Clears what an earlier run left, even one that failed or was never resumed."""

    schema: Schema
    fresh: Mapping[str, Any]
    gate: Gate | None
    """That of a fan-out from START. Opening it here saves a step."""

    async def __call__(self, values: dict[str, Any], config: RunnableConfig) -> dict[str, Any]:
        execution = Execution.of(config)
        cleared = _records_cleared(values) | ({} if execution.embedded else self._cleared(values))
        if not execution.outer and REQUEST_METADATA in config["configurable"]:
            cleared |= _with_about({**values, **cleared}, config["configurable"][REQUEST_METADATA])
        if execution.notes and not execution.embedded and _is_first_turn(config):
            cleared[CONVERSATION] = str(uuid.uuid4())
        opened = await self.gate.advance(execution, {**values, **cleared}) if self.gate else []
        update = {key: self.schema.replacing(key, value) for key, value in cleared.items()}
        return update | dict(opened)

    def _cleared(self, values: dict[str, Any]) -> dict[str, Any]:
        cleared = {key: deepcopy(value) for key, value in self.fresh.items()}
        if values.get("output"):
            cleared["output"] = _emptied(values["output"])
        messages = values.get("messages")
        if isinstance(messages, list):
            cleared |= _with_last_answer(values, messages)
            if any(map(is_tagged, messages)):
                cleared["messages"] = [message for message in messages if not is_tagged(message)]
        return cleared


def _is_first_turn(config: RunnableConfig) -> bool:
    """LangGraph counts a thread's steps across its turns, and START takes step 0."""
    return bool(config["metadata"]["langgraph_step"] == 1)


def _records_cleared(values: dict[str, Any]) -> dict[str, Any]:
    """A graph inside another has some too, if it was built with `checkpointer=True`."""
    cleared = {key: None for key in (PROGRESS, RESULTS, LATEST) if values.get(key) is not None}
    return cleared | {key: _emptied(values[key]) for key in (PASSES, WRITE_LOG) if values[key]}


def _with_about(values: dict[str, Any], about: Mapping[str, Any]) -> dict[str, Any]:
    """The input cannot bring these: a reducer would leave an earlier request's beside them."""
    if not isinstance(metadata := values.get("metadata"), dict):
        return {}
    rest = {key: value for key, value in metadata.items() if key not in REQUEST_METADATA_KEYS}
    return {"metadata": {**rest, **about}} if about or len(rest) < len(metadata) else {}


def _emptied(value: object) -> Any:
    """Of the same type where there is one, as a reducer or a node may add to it."""
    kinds = (dict, list, tuple, set, str, int, float)
    return next((kind() for kind in kinds if isinstance(value, kind)), None)


def _with_last_answer(values: dict[str, Any], messages: list[Any]) -> dict[str, Any]:
    """Out of the way of any merge, but there for a model that is asked a follow-up question."""
    questions = [each.id for each in messages if isinstance(each, HumanMessage)]
    if not questions:
        return {}
    *earlier, question = questions
    last = values.get(ASKED) or {}  # A conversation from before ASKED existed has none.
    answers: dict[Any, str | None] = {}
    if earlier and last.get("is_answered", True):
        answers = {earlier[-1]: text} if (text := _answer(values, messages)) else {}
    elif last.get("question") in earlier:  # With any more that its nodes added.
        answers = dict.fromkeys(earlier[earlier.index(last["question"]) :])
    asked = {ASKED: {"question": question, "is_answered": False}}
    return asked | ({ANSWERS: {**answers, **values.get(ANSWERS, {})}} if answers else {})


def _answer(values: dict[str, Any], messages: list[Any]) -> str:
    """The last run's, if it is about to be cleared. A plain message stays where it is."""
    if values.get("output"):
        return display_text(values["output"])
    if not any(map(is_tagged, messages)):
        return ""
    last_run = messages[: -len(this_run(values))]
    present = {key: value for key, value in values.items() if value is not None}
    return display_text(latest_answer({**present, "messages": last_run}))
