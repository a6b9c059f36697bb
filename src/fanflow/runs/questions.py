"""Turns a run's pauses into questions, and gives each answer only to its own question."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from langgraph.types import Interrupt
from pydantic import ValidationError

from fanflow.engine.input_output import question_in
from fanflow.langgraph_private import InterruptCall, on_demand_answers_config
from fanflow.log import log
from fanflow.runs.run import Message, Run
from fanflow.state.json_values import to_jsonable

_SCHEMA_NOTE = "\nThe answer must fit this JSON schema: "


class Questions:
    """The questions that a run has asked, with their answers.

    A paused node starts again from its top, and may then ask something else, such as another price.
    So each answer is given only if its question is worded as it was shown.
    """

    def __init__(self, run: Run) -> None:
        self._messages = run.messages
        answered = range(1, len(run.messages) - 1, 2)
        # Maps the id of each pause to the index of its latest question in the messages.
        self._positions = {str(run.messages[index].interrupt): index for index in answered}
        self._invalid: set[str] = set()

    @property
    def config(self) -> dict[str, Any]:
        """The entries of a run's `configurable` through which its nodes get the answers."""
        return (
            on_demand_answers_config(self._answer_for, self._positions) if self._positions else {}
        )

    def message_for(self, pause: Interrupt) -> Message:
        """Return the question to send to the caller, for a pause that got no answer."""
        schema = pause.response_schema if isinstance(pause.response_schema, dict) else None
        data = None if isinstance(pause.value, str) else to_jsonable(pause.value)
        question = Message(question_in(pause), data, interrupt=pause.id, schema=schema)
        if pause.id in self._invalid:
            return replace(question, text=question.text + _SCHEMA_NOTE + json.dumps(schema))
        if pause.id not in self._positions:
            return question
        log.warning(
            "an answer was not used, as its question has changed. If that happens every time, "
            "move what varies, such as a clock time, out of the question"
        )
        return replace(question, replaces=self._messages[self._positions[pause.id]].id)

    def _answer_for(self, call: InterruptCall) -> Any:
        position = self._positions[call.id]
        shown, answer = self._messages[position : position + 2]
        # "Are you sure?" means something else once the question before it has been asked again.
        is_outdated = any(self._positions[earlier] > position for earlier in call.earlier_ids)
        if is_outdated or not _is_worded_as(shown, question_in(Interrupt(call.value))):
            return None
        reply = _resume_value(shown, answer)
        try:
            if call.adapter:
                call.adapter.validate_python(reply)
        except ValidationError:
            self._invalid.add(call.id)
            return None
        return reply


def _is_worded_as(shown: Message, text: str) -> bool:
    return shown.text == text or shown.text.startswith(text + _SCHEMA_NOTE)


def _resume_value(question: Message, answer: Message) -> Any:
    """Return the value of `interrupt()`: the text, unless there is only data, or a schema."""
    if answer.data is not None and (question.schema or not answer.text):
        return answer.data
    if question.schema and question.schema.get("type") != "string":
        with suppress(ValueError):
            if (value := json.loads(answer.text)) is not None:  # None would mean no answer.
                return value
    return answer.text
