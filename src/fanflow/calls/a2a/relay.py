"""Relaying an agent's questions to the flow's caller, and the answers back to the agent's task.

The outcome of each message is saved in the node's journal at once, so that none is sent twice.
"""

import asyncio
from dataclasses import replace

from langchain_core.messages import HumanMessage
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from fanflow.attempt import ANSWER_ATTACHMENTS, current_journal_scope
from fanflow.calls.a2a.remote import Remote, reference_of
from fanflow.calls.a2a.transport import A2ATransport
from fanflow.calls.journal import (
    CallJournal,
    Outcome,
    Result,
    journal_in,
    outcome_of,
    result_of,
    stable_uuid,
)
from fanflow.calls.request import Request
from fanflow.calls.send import send
from fanflow.errors import AgentError, WiringError
from fanflow.log import log
from fanflow.urls import without_secrets


async def relayed(request: Request) -> Result:
    """Call an agent, and pause the flow for each question that it asks."""
    if not (scope := current_journal_scope.get()):
        hint = "relay=True needs a stored flow to pause: use `flow run`, or a checkpointer"
        return result_of(await _send(request), question_hint=hint)
    journal = journal_in(scope)
    relay: _Relay = journal.relay or _Relay(journal)
    journal.relay = relay
    return await relay.call(request, is_in_order=asyncio.current_task() is scope.asyncio_task)


class _Relay:
    """The relayed calls of one LangGraph task.

    They run one at a time, because LangGraph matches answers to a task's pauses by their order.
    """

    def __init__(self, journal: CallJournal) -> None:
        self._journal = journal
        self._call_count = 0
        self._lock = asyncio.Lock()
        self._stop: Exception | None = None

    async def call(self, request: Request, *, is_in_order: bool) -> Result:
        async with self._lock:
            if self._stop:
                raise self._stop
            try:
                outcomes = await self._outcomes_so_far(request, is_in_order)
                return result_of(await self._converse(request, outcomes))
            except (GraphInterrupt, WiringError) as stop:
                self._stop = stop
                raise

    async def _outcomes_so_far(self, request: Request, is_in_order: bool) -> list[Outcome]:
        """Return the journal's list of outcomes for this call, one for each message sent.

        An empty outcome marks an answer that was being sent, and whose result is not known.
        """
        assert isinstance(request.callee, str | Remote)
        agent, text = without_secrets(reference_of(request.callee)), request.messages[-1].text
        entries = await self._journal.entries()
        if self._call_count == sum("outcomes" in entry for entry in entries):
            entries.append({"agent": stable_uuid(agent), "text": stable_uuid(text), "outcomes": []})
        earlier = [entry for entry in entries if "outcomes" in entry][self._call_count]
        self._call_count += 1
        is_same = earlier["text"] == stable_uuid(text)
        # Version 0.1 stored the agent's URL, whose path may hold a key.
        if earlier["agent"] not in (stable_uuid(agent), agent) or not (is_same or is_in_order):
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
        """Send the first message and each answer, skipping those that already have an outcome."""
        if not outcomes:
            await self._save(outcomes, await _send(first.with_full_timeout()))
        turn = 0
        while "question" in (outcome := outcomes[turn]):
            answer, turn = _request_with_answer(outcome, first), turn + 1
            answer_id = stable_uuid(answer.messages[-1].text)
            if outcomes[turn:] and outcomes[turn]:
                if outcomes[turn].get("answer", answer_id) != answer_id:
                    raise _already_answered(first)
                continue
            recovered = await _outcome_if_answered(outcome, answer) if outcomes[turn:] else None
            await self._save(outcomes, {})
            await self._save(outcomes, {**(recovered or await _send(answer)), "answer": answer_id})
        return outcome

    async def _save(self, outcomes: list[Outcome], outcome: Outcome) -> None:
        """Append an outcome, and store the journal.

        A message that the agent did not accept is stored only along with a later call, so that a
        retry of the node can send it again.
        """
        outcomes[:] = [*filter(None, outcomes), outcome]
        if not outcome.get("is_turned_away"):
            await self._journal.save()


def _already_answered(request: Request) -> WiringError:
    """Return the error for a question that was asked again, as one before it had changed."""
    message = f"{request.name} has already been sent another answer to this question"
    return WiringError(message, code="RELAY_MISMATCH", hint="send the request again to start over")


def _request_with_answer(asked: Outcome, first: Request) -> Request:
    """Pause the flow with the agent's question, and return the request that carries the answer."""
    answer = interrupt(asked["question"])
    text, data = (answer, None) if isinstance(answer, str) else ("", answer)
    attachments = get_config()["configurable"].get(ANSWER_ATTACHMENTS, {"data": data, "files": ()})
    request = replace(first, messages=[HumanMessage(text)], **attachments, **asked["ids"])
    return request.with_full_timeout()


async def _outcome_if_answered(asked: Outcome, answer: Request) -> Outcome | None:
    """After a crash, poll the task. Return its outcome, or None if it still needs the answer.

    If the answer were simply sent again, the agent might apply it to its next question.
    """
    outcome = await _send(replace(answer, is_poll_only=True))
    return None if outcome.get("question") == asked["question"] else outcome


async def _send(request: Request) -> Outcome:
    try:
        return {"reply": (await send(request, A2ATransport())).as_result()}
    except AgentError as error:
        return outcome_of(error)
