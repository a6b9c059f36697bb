"""The hidden node that starts each run, by clearing what the conversation's last run left."""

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
from fanflow.engine.schema import StateSchema
from fanflow.state.channels import (
    CONVERSATION,
    EARLIER_ANSWERS,
    LATEST_ANSWER,
    LATEST_QUESTION,
    LOOP_PASSES,
    PROGRESS,
    RESULTS,
    WRITE_LOG,
)
from fanflow.state.merging import current_run_messages, display_text, is_tagged
from fanflow.state.reading import latest_answer


@dataclass(frozen=True)
class NewRun:
    """The LangGraph node that resets the state, even after a run that failed or never resumed."""

    schema: StateSchema
    initial_values: Mapping[str, Any]
    gate: Gate | None
    """The static gate of a fan-out from START, if any. Advancing it here saves a superstep."""

    async def __call__(self, values: dict[str, Any], config: RunnableConfig) -> dict[str, Any]:
        execution = Execution.from_config(config)
        resets = _reset_runtime_channels(values)
        if not execution.is_embedded:
            resets |= self._reset_user_keys(values)
        if not execution.outer_attempt and REQUEST_METADATA in config["configurable"]:
            entries = config["configurable"][REQUEST_METADATA]
            resets |= _metadata_update({**values, **resets}, entries)
        if execution.notes and _starts_thread(config):
            resets[CONVERSATION] = str(uuid.uuid4())
        gate_writes = await self.gate.advance(execution, {**values, **resets}) if self.gate else []
        update = {key: self.schema.overwriting(key, value) for key, value in resets.items()}
        return update | dict(gate_writes)

    def _reset_user_keys(self, values: dict[str, Any]) -> dict[str, Any]:
        """Return the new values of the user's keys: no `output`, and no tagged messages.

        The answer that this clears is first added to the conversation's history.
        """
        resets = {key: deepcopy(value) for key, value in self.initial_values.items()}
        if values.get("output"):
            resets["output"] = _empty_like(values["output"])
        messages = values.get("messages")
        if isinstance(messages, list):
            resets |= _history_update(values, messages)
            if any(map(is_tagged, messages)):
                resets["messages"] = [message for message in messages if not is_tagged(message)]
        return resets


def _starts_thread(config: RunnableConfig) -> bool:
    # A subgraph counts its steps afresh in every run. Only the root graph's count is the thread's.
    is_root = "|" not in config["configurable"]["checkpoint_ns"]
    return is_root and config["metadata"]["langgraph_step"] == 1  # START takes step 0.


def _reset_runtime_channels(values: dict[str, Any]) -> dict[str, Any]:
    """Return empty values for the runtime channels that describe one run.

    An embedded graph needs this too, as it keeps its state if built with `checkpointer=True`.
    """
    plain, reduced = (PROGRESS, RESULTS, LATEST_ANSWER), (LOOP_PASSES, WRITE_LOG)
    resets = {key: None for key in plain if values.get(key) is not None}
    return resets | {key: _empty_like(values[key]) for key in reduced if values[key]}


def _metadata_update(values: dict[str, Any], entries: Mapping[str, Any]) -> dict[str, Any]:
    """Return the update that replaces the previous request's entries in `metadata` with these.

    The graph's input cannot do this, because the reducer would keep any that it does not set.
    """
    if not isinstance(metadata := values.get("metadata"), dict):
        return {}
    rest = {key: value for key, value in metadata.items() if key not in REQUEST_METADATA_KEYS}
    return {"metadata": {**rest, **entries}} if entries or len(rest) < len(metadata) else {}


def _empty_like(value: object) -> Any:
    """Return an empty value of the same type, which a reducer or a node can add to, or None."""
    kinds = (dict, list, tuple, set, str, int, float)
    return next((kind() for kind in kinds if isinstance(value, kind)), None)


def _history_update(values: dict[str, Any], messages: list[Any]) -> dict[str, Any]:
    """Return the update that records the previous run's answer and this run's question.

    A model needs earlier answers to understand a follow-up question. They are kept outside
    `messages`, so that a merge cannot mistake one for a branch's answer.
    """
    questions = [each.id for each in messages if isinstance(each, HumanMessage)]
    if not questions:
        return {}
    *earlier, question = questions
    previous = values.get(LATEST_QUESTION) or {}  # Older stored conversations lack it.
    answers: dict[Any, str | None] = {}
    if earlier and previous.get("is_answered", True):
        answers = {earlier[-1]: text} if (text := _previous_answer(values, messages)) else {}
    elif previous.get("question") in earlier:
        # The previous run did not finish. Mark its question, and any that its nodes added, as None.
        answers = dict.fromkeys(earlier[earlier.index(previous["question"]) :])
    asked = {LATEST_QUESTION: {"question": question, "is_answered": False}}
    if not answers:
        return asked
    return asked | {EARLIER_ANSWERS: {**answers, **values.get(EARLIER_ANSWERS, {})}}


def _previous_answer(values: dict[str, Any], messages: list[Any]) -> str:
    """Return the previous run's answer, if it is in `output` or in tagged messages.

    Those are about to be cleared. An untagged message stays in `messages`, and is not returned.
    """
    if values.get("output"):
        return display_text(values["output"])
    if not any(map(is_tagged, messages)):
        return ""
    before_this_run = messages[: -len(current_run_messages(values))]
    present = {key: value for key, value in values.items() if value is not None}
    return display_text(latest_answer({**present, "messages": before_this_run}))
