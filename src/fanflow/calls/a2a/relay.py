"""Passing an agent's questions to the flow's caller, and the answers back to the same task.

A paused node runs again from its top. So what each message led to is stored, and is not sent twice.
"""

import asyncio
import uuid
from dataclasses import replace
from typing import Any

from langchain_core.messages import HumanMessage
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from fanflow.attempt import WITH_THE_ANSWER, Notes, current_attempt
from fanflow.calls.a2a.transport import A2ATransport
from fanflow.calls.request import Request
from fanflow.calls.retry import may_be_accepted
from fanflow.calls.send import send
from fanflow.errors import AgentError, AgentTimeout, InputRequired, WiringError
from fanflow.log import log

Outcome = dict[str, Any]
"""A `reply`, an `error`, or a `question` with its `ids`. Empty while an answer is on its way."""


async def relayed(request: Request) -> dict[str, Any]:
    attempt = current_attempt.get()
    if attempt is None or attempt.notes is None:
        return _ending(await _outcome_of(request))
    task = get_config()["configurable"]["checkpoint_ns"]
    calls: _Calls = attempt.relays.setdefault(task, _Calls(attempt.notes, f"relay_{_id_of(task)}"))
    return await calls.make(request, is_in_order=asyncio.current_task() is attempt.task)


class _Calls:
    """Those of one LangGraph task. They take turns, as it matches answers to pauses by order."""

    def __init__(self, notes: Notes, note: str) -> None:
        self._notes, self._note = notes, note
        self._stored: list[dict[str, Any]] = []
        self._made = 0
        self._lock = asyncio.Lock()
        self._stop: Exception | None = None

    async def make(self, request: Request, *, is_in_order: bool) -> dict[str, Any]:
        async with self._lock:
            if self._stop:
                raise self._stop
            try:
                outcomes = await self._outcomes_so_far(request, is_in_order)
                return _ending(await self._converse(request, outcomes))
            except (GraphInterrupt, WiringError) as stop:
                self._stop = stop
                raise

    async def _outcomes_so_far(self, request: Request, is_in_order: bool) -> list[Outcome]:
        if not self._made:
            self._stored = list(await self._notes.read(self._note) or ())
        call = {"agent": request.target, "text": _id_of(request.messages[-1].text), "outcomes": []}
        if self._made == len(self._stored):
            self._stored.append(call)
        earlier, self._made = self._stored[self._made], self._made + 1
        is_same = earlier["text"] == call["text"]
        if earlier["agent"] != call["agent"] or not (is_same or is_in_order):
            raise WiringError(
                f"the relayed call to {request.name} is not the one that was made before the pause",
                code="RELAY_MISMATCH",
                hint="await a node's relayed calls one by one, in a fixed order",
            )
        if not is_same:
            log.warning(
                "the text for %s has changed since the pause, and is not sent", request.name
            )
        outcomes: list[Outcome] = earlier["outcomes"]
        return outcomes

    async def _converse(self, first: Request, outcomes: list[Outcome]) -> Outcome:
        if not outcomes:
            await self._keep(outcomes, await _outcome_of(first.afresh()))
        turn = 0
        while "question" in (asked := outcomes[turn]):
            answer, turn = _answer_to(asked, first), turn + 1
            if outcomes[turn:] and outcomes[turn]:
                continue
            moved_on = await _moved_on_from(asked, answer) if outcomes[turn:] else None
            await self._keep(outcomes, {})
            await self._keep(outcomes, moved_on or await _outcome_of(answer))
        return asked

    async def _keep(self, outcomes: list[Outcome], outcome: Outcome) -> None:
        """What was turned away is stored only with a later call, so that a retry may send it."""
        outcomes[:] = [*filter(None, outcomes), outcome]
        if not outcome.get("is_turned_away"):
            await self._notes.write(self._note, self._stored)


def _answer_to(asked: Outcome, first: Request) -> Request:
    answer = interrupt(asked["question"])
    text, data = (answer, None) if isinstance(answer, str) else ("", answer)
    brought = get_config()["configurable"].get(WITH_THE_ANSWER, {"data": data, "files": ()})
    return replace(first.afresh(), messages=[HumanMessage(text)], **brought, **asked["ids"])


async def _moved_on_from(asked: Outcome, answer: Request) -> Outcome | None:
    """After a crash. Sent again, an answer might be taken for that to the agent's next question."""
    outcome = await _outcome_of(replace(answer, only_follows=True))
    return None if outcome.get("question") == asked["question"] else outcome


async def _outcome_of(request: Request) -> Outcome:
    try:
        return {"reply": (await send(request, A2ATransport())).as_result()}
    except InputRequired as asked:
        ids = {"task_id": asked.task_id, "context_id": asked.context_id}
        return {"question": asked.question or str(asked), "message": str(asked), "ids": ids}
    except AgentError as error:
        is_turned_away = not (may_be_accepted(error) or isinstance(error, AgentTimeout))
        fields = {"message": str(error), "code": error.code, "hint": error.hint}
        return {"error": fields, "is_turned_away": is_turned_away}


def _ending(outcome: Outcome) -> dict[str, Any]:
    if "question" in outcome:
        hint = "relay=True needs a stored flow to pause: use `flow run`, or a checkpointer"
        ids = outcome["ids"]
        raise InputRequired(outcome["message"], question=outcome["question"], hint=hint, **ids)
    if error := outcome.get("error"):
        raise (AgentTimeout if error["code"] == AgentTimeout.code else AgentError)(**error)
    return dict(outcome["reply"])


def _id_of(text: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, ascii(text)))
