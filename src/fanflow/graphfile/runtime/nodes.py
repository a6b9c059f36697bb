"""The work of each kind of node."""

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
from fanflow.graphfile.runtime.approval import may_ask_after
from fanflow.graphfile.runtime.artifacts import artifact_name
from fanflow.graphfile.runtime.forms import TYPES, Form, value_as_text
from fanflow.graphfile.runtime.model_node import Answer, ModelCaller
from fanflow.graphfile.runtime.prompts import agent_prompt, attached_for, model_prompt
from fanflow.graphfile.runtime.state import PRIVATE
from fanflow.state.flow_state import Update
from fanflow.state.merging import display_text, is_tagged, runtime_output_text, tagged, text_of

State = Mapping[str, Any]


@dataclass(frozen=True)
class FileNodeWork(ABC):
    """What all kinds share: their state keys, their artifact, and what a person is shown."""

    node: FileNode
    form: Form
    at: str

    async def __call__(self, state: State) -> Update:
        try:
            answer, update = await self.work(state)
        except SchemaMismatch as mismatch:
            message = f'the answer of node "{self.node.id}" does not fit its schema: {mismatch}'
            raise SchemaMismatch(message, hint=self.cure, at=self.at) from None
        values = {key: answer.values[key] for key in self.node.writes_state if key in answer.values}
        return {**self._records(answer, state), **values, **update}

    def _records(self, answer: Answer, state: State) -> Update:
        node, primary = self.node, self.node.artifacts.primary
        # What a node saved under its artifact's name outranks its "I have saved it".
        files = {artifact_name(primary): answer.text, **answer.files} if primary else answer.files
        records: Update = {ARTIFACTS: files} if files else {}
        if state[ADVICE].get(node.id):
            records[ADVICE] = {node.id: None}
        if node.interrupt_after or (may_ask_after(node) and not answer.called_tools):
            records[UNAPPROVED] = {node.id: answer.text}
        return records

    @property
    def cure(self) -> str:
        return "the model was asked twice: say more in the node's `prompt`, or use a stronger model"

    @abstractmethod
    async def work(self, state: State) -> tuple[Answer, Update]:
        """The node's answer, and the update that is particular to its kind."""

    def handed_on(self, answer: Answer) -> Update:
        data = {"output_data": answer.values} if answer.values else {}
        return tagged(self.node.id, {"output_text": answer.text, **data})


@dataclass(frozen=True)
class ModelWork(FileNodeWork):
    caller: ModelCaller
    task: str

    async def work(self, state: State) -> tuple[Answer, Update]:
        answer = await self.answer(state)
        return answer, self.handed_on(answer)

    async def answer(self, state: State) -> Answer:
        return await self.caller.ask(model_prompt(self.task, self.node, self.form, state), state)


@dataclass(frozen=True)
class JudgeWork(ModelWork):
    """It hands nothing on, so the next node gets the work that was judged."""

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
            way=self._way(route, count),
        )
        hearers = self.next_nodes.get(verdict["way"], ())
        advice = {self.node.id: None, **dict.fromkeys(hearers, suggestions)}
        shown = Answer(describe_verdict(verdict), answer.values)
        return shown, {VERDICTS: {self.node.id: verdict}, ADVICE: advice}

    def _way(self, route: str, count: int) -> str:
        is_last = count >= (self.max_iterations or 0)
        return self.loop.way_out if self.loop and is_last and route in self.loop.routes else route


@dataclass(frozen=True)
class AgentWork(FileNodeWork):
    agent: str | Remote
    defaults: Defaults
    votes: bool
    cure = "have the agent send these keys in a data part, or write only strings and lists"

    async def work(self, state: State) -> tuple[Answer, Update]:
        prompt, relay = agent_prompt(self.node, state), bool(self.node.relay)
        attached = attached_for(self.node, self.defaults, state)
        reply = await call_agent_as_node(self.agent, prompt, relay=relay, **attached)
        text, data = reply["output_text"], reply.get("output_data")
        said = display_text(reply)
        from_text = {TYPES["string"]: said, TYPES["list"]: [said] if said else []}
        given = {key: from_text[t] for key, t in self.form.fields.items() if t in from_text}
        values = self.form.filled(given | (data if isinstance(data, dict) else {}))
        text = text or self.form.text_of(values) or (value_as_text(data) if data else "")
        if self.votes and values:  # The vote reads them there.
            reply = {**reply, "output_data": (data if isinstance(data, dict) else {}) | values}
        return Answer(text, values), tagged(self.node.id, {**reply, "output_text": text})


@dataclass(frozen=True)
class PythonWork(FileNodeWork):
    function: Callable[[Any], Any]
    cure = "return values of the types that state_schema declares"

    async def work(self, state: State) -> tuple[Answer, Update]:
        shown = {key: value for key, value in state.items() if key not in PRIVATE}
        returned = await as_async_node(self.function)(shown)
        update = self._checked({"output": returned} if isinstance(returned, str) else returned)
        values = self.form.filled(update, partly=True)
        messages = update.get("messages") or []
        messages = messages if isinstance(messages, list) else [messages]
        said = [text_of(each) for each in messages if is_tagged(each)]
        text = runtime_output_text(update.get("output")) or self.form.text_of(values)
        answer = Answer(said[-1] if said else text, values)
        if text and not said:
            messages = [*messages, *self.handed_on(answer)["messages"]]
        return answer, {"messages": messages, "metadata": update.get("metadata") or {}}

    def _checked(self, update: object) -> Mapping[str, Any]:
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
