"""Passing an agent's questions to the flow's caller, and the answers back to the same task.

A paused node runs again from its top. So what each message led to is stored, and is not sent twice.
"""

import asyncio
import uuid
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.messages import HumanMessage
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from fanflow.attempt import Notes, current_attempt
from fanflow.calls.a2a.transport import A2ATransport
from fanflow.calls.request import Request
from fanflow.calls.send import send
from fanflow.errors import InputRequired

Outcome = dict[str, Any]
"""A `reply`, or else a `question` with its ids. It is empty while an answer is on its way."""


@dataclass
class _Line:
    """The relayed calls of one task. LangGraph matches its answers to its pauses by their order."""

    calls: int = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    pause: GraphInterrupt | None = None


async def relayed(request: Request) -> dict[str, Any]:
    attempt = current_attempt.get()
    if not (attempt and attempt.notes):
        return await _with_nobody_to_ask(request)
    task = get_config()["configurable"]["checkpoint_ns"]
    line: _Line = attempt.relays.setdefault(task, _Line())
    line.calls += 1
    note = f"relay_{_id_of(task, line.calls, request.target)}"
    async with line.lock:
        if line.pause:
            raise line.pause
        try:
            return await _converse(request.afresh(), attempt.notes, note)
        except GraphInterrupt as pause:
            line.pause = pause
            raise


async def _with_nobody_to_ask(request: Request) -> dict[str, Any]:
    try:
        return (await send(request, A2ATransport())).as_result()
    except InputRequired as asked:
        raise InputRequired(
            str(asked),
            question=asked.question,
            task_id=asked.task_id,
            context_id=asked.context_id,
            hint="relay=True needs a stored flow to pause: use `flow run`, or a checkpointer",
        ) from None


async def _converse(first: Request, notes: Notes, note: str) -> dict[str, Any]:
    outcomes: list[Outcome] = await notes.read(note) or []
    if not outcomes:
        outcomes = [await _outcome_of(first, first)]
        await notes.write(note, outcomes)
    turn = 0
    while "reply" not in (asked := outcomes[turn]):
        answer, turn = _answer_to(asked, first), turn + 1
        if not (outcomes[turn:] and outcomes[turn]):
            may_have_arrived, outcomes = bool(outcomes[turn:]), outcomes[:turn]
            await notes.write(note, [*outcomes, {}])
            moved_on = may_have_arrived and await _moved_on_from(asked, answer, first)
            outcomes = [*outcomes, moved_on or await _outcome_of(answer, first)]
            await notes.write(note, outcomes)
    return dict(asked["reply"])


def _answer_to(asked: Outcome, first: Request) -> Request:
    """Files and data go again only if they are new, as when the caller's answer brought them."""
    answer = interrupt(asked["question"])
    text, data = (answer, None) if isinstance(answer, str) else ("", answer)
    request = replace(first.afresh(), messages=[HumanMessage(text)], **asked["ids"])
    if asked["attached"] == _id_of(first.data, first.files):
        return replace(request, data=data, files=())
    return replace(request, data=first.data if data is None else data)


async def _moved_on_from(asked: Outcome, answer: Request, first: Request) -> Outcome | None:
    """After a crash. Sent again, an answer might be taken for that to the agent's next question."""
    outcome = await _outcome_of(replace(answer, only_follows=True), first)
    return None if outcome.get("question") == asked["question"] else outcome


async def _outcome_of(request: Request, first: Request) -> Outcome:
    try:
        return {"reply": (await send(request, A2ATransport())).as_result()}
    except InputRequired as asked:
        return {
            "question": asked.question or str(asked),
            "ids": {"task_id": asked.task_id, "context_id": asked.context_id},
            "attached": _id_of(first.data, first.files),
        }


def _id_of(*values: object) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, ascii(values)))
