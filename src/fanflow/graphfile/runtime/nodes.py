"""What each kind of node in a graph file does: `llm`, `judge`, `agent` and `python`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fanflow.calls.a2a.remote import Remote
from fanflow.calls.call_agent import call_agent_as_node
from fanflow.calls.models.output_type import SchemaMismatch
from fanflow.engine.functions import as_async_node
from fanflow.errors import WiringError, did_you_mean
from fanflow.graphfile.format.channels import (
    ADVICE,
    ARTIFACTS,
    UNAPPROVED,
    VERDICTS,
    Verdict,
    describe_verdict,
)
from fanflow.graphfile.format.fields import Defaults, FileNode
from fanflow.graphfile.format.loops import Loop
from fanflow.graphfile.runtime.answer_schema import TYPES, AnswerSchema, value_as_text
from fanflow.graphfile.runtime.approval import may_ask_after
from fanflow.graphfile.runtime.artifacts import artifact_name
from fanflow.graphfile.runtime.model_node import Answer, ModelCaller
from fanflow.graphfile.runtime.prompts import agent_prompt, attached_for, model_prompt
from fanflow.graphfile.runtime.state import PRIVATE_KEYS
from fanflow.state.flow_state import Update
from fanflow.state.merging import display_text, is_tagged, runtime_output_text, tagged, text_of

State = Mapping[str, Any]


@dataclass(frozen=True)
class FileNodeWork(ABC):
    """The base class of a graph file's node functions.

    It writes the node's state keys and artifact, and records any answer that needs approval.
    """

    node: FileNode
    schema: AnswerSchema
    at: str

    async def __call__(self, state: State) -> Update:
        try:
            answer, update = await self.work(state)
        except SchemaMismatch as mismatch:
            message = f'the answer of node "{self.node.id}" does not fit its schema: {mismatch}'
            raise SchemaMismatch(message, hint=self.mismatch_hint, at=self.at) from None
        values = {key: answer.values[key] for key in self.node.writes_state if key in answer.values}
        return {**self._private_updates(answer, state), **values, **update}

    def _private_updates(self, answer: Answer, state: State) -> Update:
        node, primary = self.node, self.node.artifacts.primary
        # A file saved under the artifact's name wins over the text, which may be just "Saved it".
        files = {artifact_name(primary): answer.text, **answer.files} if primary else answer.files
        updates: Update = {ARTIFACTS: files} if files else {}
        if state[ADVICE].get(node.id):
            updates[ADVICE] = {node.id: None}
        if node.interrupt_after or (may_ask_after(node) and not answer.called_tools):
            updates[UNAPPROVED] = {node.id: answer.text}
        return updates

    @property
    def mismatch_hint(self) -> str:
        """The hint to give when the node's answer does not match its schema."""
        return "the model was asked twice: say more in the node's `prompt`, or use a stronger model"

    @abstractmethod
    async def work(self, state: State) -> tuple[Answer, Update]:
        """Return the node's answer, and the state update that is specific to its kind."""

    def tagged_answer(self, answer: Answer) -> Update:
        """Return the update that passes the answer to the next node, as a tagged message."""
        data = {"output_data": answer.values} if answer.values else {}
        return tagged(self.node.id, {"output_text": answer.text, **data})


@dataclass(frozen=True)
class ModelWork(FileNodeWork):
    """An `llm` node, which asks a model."""

    caller: ModelCaller
    task: str

    async def work(self, state: State) -> tuple[Answer, Update]:
        answer = await self.answer(state)
        return answer, self.tagged_answer(answer)

    async def answer(self, state: State) -> Answer:
        return await self.caller.ask(model_prompt(self.task, self.node, self.schema, state), state)


@dataclass(frozen=True)
class JudgeWork(ModelWork):
    """A `judge` node, which asks a model for a verdict and chooses the route.

    It adds no message, so the next node receives the work that was judged.
    """

    next_nodes: Mapping[str, Sequence[str]]
    loop: Loop | None
    max_iterations: int | None

    async def work(self, state: State) -> tuple[Answer, Update]:
        answer = await self.answer(state)
        route, suggestions = answer.values["route"], answer.values["suggestions"]
        count = state[VERDICTS].get(self.node.id, {}).get("count", 0) + 1
        verdict = Verdict(
            score=answer.values["score"],
            route=route,
            reason=answer.values["reason"],
            suggestions=suggestions,
            count=count,
            way=self._route_taken(route, count),
        )
        recipients = self.next_nodes.get(verdict["way"], ())
        advice = {self.node.id: None, **dict.fromkeys(recipients, suggestions)}
        described = Answer(describe_verdict(verdict), answer.values)
        return described, {VERDICTS: {self.node.id: verdict}, ADVICE: advice}

    def _route_taken(self, route: str, count: int) -> str:
        """Return the judge's route, or the loop's exit if it would loop past `max_iterations`."""
        is_last = count >= (self.max_iterations or 0)
        if self.loop and is_last and route in self.loop.routes:
            return self.loop.exit_route
        return route


@dataclass(frozen=True)
class AgentWork(FileNodeWork):
    """An `agent` node, which calls an A2A agent. `votes` is whether its answer is a ballot."""

    agent: str | Remote
    defaults: Defaults
    votes: bool
    mismatch_hint = "have the agent send these keys in a data part, or write only strings and lists"

    async def work(self, state: State) -> tuple[Answer, Update]:
        prompt, relay = agent_prompt(self.node, state), bool(self.node.relay)
        attached = attached_for(self.node, self.defaults, state)
        reply = await call_agent_as_node(self.agent, prompt, relay=relay, **attached)
        text, data = reply["output_text"], reply.get("output_data")
        reply_text = display_text(reply)
        from_text = {TYPES["string"]: reply_text, TYPES["list"]: [reply_text] if reply_text else []}
        given = {key: from_text[t] for key, t in self.schema.fields.items() if t in from_text}
        values = self.schema.validate(given | (data if isinstance(data, dict) else {}))
        text = text or self.schema.text_of(values) or (value_as_text(data) if data else "")
        if self.votes and values:  # A vote reads its ballots from `output_data`.
            reply = {**reply, "output_data": (data if isinstance(data, dict) else {}) | values}
        return Answer(text, values), tagged(self.node.id, {**reply, "output_text": text})


@dataclass(frozen=True)
class PythonWork(FileNodeWork):
    """A `python` node, which calls a function of the project."""

    function: Callable[[Any], Any]
    mismatch_hint = "return values of the types that state_schema declares"

    async def work(self, state: State) -> tuple[Answer, Update]:
        public_state = {key: value for key, value in state.items() if key not in PRIVATE_KEYS}
        returned = await as_async_node(self.function)(public_state)
        update = self._check_update({"output": returned} if isinstance(returned, str) else returned)
        values = self.schema.validate(update, partial=True)
        messages = update.get("messages") or []
        messages = messages if isinstance(messages, list) else [messages]
        tagged_texts = [text_of(each) for each in messages if is_tagged(each)]
        text = runtime_output_text(update.get("output")) or self.schema.text_of(values)
        answer = Answer(tagged_texts[-1] if tagged_texts else text, values)
        if text and not tagged_texts:
            messages = [*messages, *self.tagged_answer(answer)["messages"]]
        return answer, {"messages": messages, "metadata": update.get("metadata") or {}}

    def _check_update(self, update: object) -> Mapping[str, Any]:
        name, keys = self.node.id, self.node.writes_state
        if not isinstance(update, Mapping | None):
            message = f'node "{name}" returned a {type(update).__name__}'
            hint = "return a dict of its writes_state keys, a text, or None"
            raise WiringError(message, code="INVALID_UPDATE", hint=hint, at=self.at)
        for key in update or {}:
            if key not in (*keys, "messages", "metadata", "output"):
                message = f'node "{name}" wrote "{key}", which is not in its writes_state'
                hint = did_you_mean(str(key), keys) or "add it there"
                raise WiringError(message, code="UNKNOWN_STATE_KEY", hint=hint, at=self.at)
        return update or {}
