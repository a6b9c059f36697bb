"""A flow's questions, and giving each answer to the question that it was meant for."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from langgraph.types import Interrupt

from fanflow.engine.in_and_out import question_in
from fanflow.log import log
from fanflow.runs.run import Message, Run, new_id
from fanflow.state.plain import plain


class Dialogue:
    """A run's answers, in one leg. `version` is that of the code that asks now.

    LangGraph matches an answer to its pause by place alone. So after an edit the wording must match
    too. Otherwise it need not, as a question may hold something like the time.
    """

    def __init__(self, run: Run, version: str) -> None:
        self._version = version
        exchanges = list(zip(run.messages[1::2], run.messages[2::2], strict=False))
        self._unused = {question.interrupt: (question, answer) for question, answer in exchanges}
        self.is_edited = bool(exchanges) and self._is_from_other_code(exchanges[-1][0])

    def take_answer(self, pauses: Sequence[Interrupt]) -> tuple[Message, Message] | None:
        """One of these questions that has been answered, with its answer. Each is given once."""
        for asked in map(self._worded, pauses):
            if asked.interrupt in self._unused and self._is_as_shown(asked):
                return asked, self._unused.pop(asked.interrupt)[1]
        return None

    def question(self, pause: Interrupt) -> Message:
        asked = self._worded(pause)
        if pause.id not in self._unused or self._is_as_shown(asked):
            return asked
        log.warning("an answer was not used, as an edit to the flow has changed its question")
        return replace(asked, replaces=self._unused[pause.id][0].id)

    def _is_as_shown(self, asked: Message) -> bool:
        shown, _ = self._unused[asked.interrupt]
        is_worded_alike = shown.text in (asked.text, asked_again(asked).text)
        return is_worded_alike or not self._is_from_other_code(shown)

    def _is_from_other_code(self, question: Message) -> bool:
        return question.version not in (self._version, None)  # The first release stored none.

    def _worded(self, pause: Interrupt) -> Message:
        return Message(
            question_in(pause),
            None if isinstance(pause.value, str) else plain(pause.value),
            interrupt=pause.id,
            schema=pause.response_schema if isinstance(pause.response_schema, dict) else None,
            version=self._version,
        )


def asked_again(question: Message) -> Message:
    """After an answer that does not fit."""
    rule = f"\nThe answer must fit this JSON schema: {json.dumps(question.schema)}"
    return replace(
        question, id=new_id(), text=question.text.removesuffix(rule) + rule, replaces=None
    )


def reply_to(question: Message, answer: Message) -> Any:
    """What `interrupt()` returns: the text, unless only data came or a schema asks for more."""
    if answer.data is not None and (question.schema or not answer.text):
        return answer.data
    if question.schema and question.schema.get("type") != "string":
        with suppress(ValueError):
            return json.loads(answer.text)
    return answer.text
