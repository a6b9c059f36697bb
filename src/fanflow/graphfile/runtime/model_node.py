"""Asking the model for one node's answer: its tool calls first, then its typed values."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain.agents.middleware import ModelRetryMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.json import parse_json_markdown

from fanflow.calls.models.agent import TIMEOUT, Agent, Model, calling, conversation
from fanflow.calls.models.thinking import without_thinking
from fanflow.calls.models.tool_loop import tool_loop
from fanflow.engine.langgraph_private import has_checkpointer
from fanflow.engine.node import FIRST_BACKOFF_SECONDS
from fanflow.errors import AgentError
from fanflow.graphfile.format.channels import RUN_ID
from fanflow.graphfile.format.fields import Defaults, FileNode
from fanflow.graphfile.runtime.artifacts import folder_of
from fanflow.graphfile.runtime.forms import Form, Misfit
from fanflow.graphfile.runtime.middleware import Approval, Budgets, DottedNames, ForcedTool
from fanflow.graphfile.runtime.tools import BUILT_IN, file_write


@dataclass(frozen=True)
class Answer:
    text: str
    values: dict[str, Any]
    files: dict[str, str] = field(default_factory=dict)
    called_tools: bool = False


@dataclass(frozen=True, kw_only=True)
class ModelCaller:
    """`tools` are the ids that the node may use, of `box` and the built-in one."""

    agent: Agent
    node: FileNode
    defaults: Defaults
    form: Form
    box: Mapping[str, BaseTool]
    tools: Sequence[str]

    async def ask(self, prompt: str, state: Mapping[str, Any]) -> Answer:
        """Raises Misfit if the reply does not fit the form, at the second try either."""
        instructions = [SystemMessage(self.agent.instructions)] if self.agent.instructions else []
        messages = [*instructions, *conversation(state, prompt)]
        async with calling(self.agent, timeout=None if self.node.timeout else TIMEOUT) as model:
            messages, reply = await self._first_try(model, messages, state)
            values = await self._values(model, messages, reply) if self.form.fields else {}
        calls = [m for m in messages if isinstance(m, ToolMessage) and m.name in self.tools]
        written = [call.artifact for call in calls if call.name == BUILT_IN and call.artifact]
        files = {name: text for each in written for name, text in each.items()}
        if self.form.fields:
            text = self.form.text_of(values)
        elif files and not messages[-1].text:
            text = "\n\n".join(files.values())  # It answered by saving its work.
        else:
            text = model.answer_in(messages[-1])
        return Answer(text, values, files, called_tools=bool(calls))

    async def _first_try(
        self, model: Model, messages: list[BaseMessage], state: Mapping[str, Any]
    ) -> tuple[list[BaseMessage], object]:
        try:
            if self.tools:
                return await self._with_tools(model, messages, state)
        except AgentError as error:
            # Many of Ollama's models take no tools, and nobody asked for the built-in one.
            is_optional = list(self.tools) == [BUILT_IN] and not self.node.runner.force_tool
            if not (is_optional and "does not support tools" in str(error)):
                raise
        reply = await self._without_tools(model, messages)
        return [*messages, reply], _typed_part(reply)

    async def _with_tools(
        self, model: Model, messages: list[BaseMessage], state: Mapping[str, Any]
    ) -> tuple[list[BaseMessage], object]:
        box = {**self.box, BUILT_IN: file_write(folder_of(state))}
        loop = tool_loop(
            model,
            tools=[box[name] for name in self.tools],
            middleware=list(self._middleware(state[RUN_ID])),
            response_format=ToolStrategy(self.form.json_schema()) if self.form.fields else None,
            checkpointer=None,  # The graph's own, so that a resume repeats no call.
        )
        durability: Any = "sync" if has_checkpointer() else None
        end: Any = await loop.ainvoke({"messages": messages}, durability=durability)
        typed = end.get("structured_response")
        return end["messages"], _typed_part(end["messages"][-1]) if typed is None else typed

    def _middleware(self, run_id: str) -> Iterator[object]:
        node = self.node
        yield Budgets(node, self.defaults, run_id)
        if node.runner.mode == "plan":
            yield Approval(node.id, self.tools)
        if node.runner.force_tool:
            yield ForcedTool(node.id, node.runner.force_tool)
        if retries_each_call(node, self.tools):
            yield ModelRetryMiddleware(
                max_retries=node.retries, on_failure="error", initial_delay=FIRST_BACKOFF_SECONDS
            )
        yield DottedNames()

    async def _without_tools(self, model: Model, messages: list[BaseMessage]) -> BaseMessage:
        """With no tools in the way, a provider can hold the reply to the schema."""
        reply: BaseMessage
        with model.translating():
            if self.form.fields:
                typed = model.chat.with_structured_output(self.form.json_schema(), include_raw=True)
                result: Any = await typed.ainvoke(messages)
                reply = result["raw"]
            else:
                reply = await model.chat.ainvoke(messages)
        model.check_ending(reply, is_typed=bool(self.form.fields))
        return reply

    async def _values(
        self, model: Model, messages: list[BaseMessage], reply: object
    ) -> dict[str, Any]:
        try:
            return self.form.filled(_decoded(reply))
        except Misfit as misfit:
            correction = HumanMessage(f"That answer cannot be used: {misfit}. Give it again.")
        # As plain text, since servers refuse a user's message straight after a tool call or result.
        before = messages[:-1] if isinstance(messages[-1], AIMessage) else messages
        first = AIMessage((reply if isinstance(reply, str) else json.dumps(reply)) or "(nothing)")
        second = await self._without_tools(model, [*before, first, correction])
        return self.form.filled(_decoded(_typed_part(second)))


def retries_each_call(node: FileNode, tools: Sequence[str]) -> bool:
    """To start such a node over would run approved tools twice, or ones that nobody has seen."""
    return node.runner.mode == "plan" and bool(tools)


def _typed_part(reply: BaseMessage) -> str:
    """Some providers give structured output as a tool call."""
    calls = reply.tool_calls if isinstance(reply, AIMessage) else []
    return json.dumps(calls[0]["args"]) if calls else without_thinking(str(reply.text))


def _decoded(reply: object) -> object:
    try:
        # The default parser would complete a reply that was cut off.
        return parse_json_markdown(reply, parser=json.loads) if isinstance(reply, str) else reply
    except ValueError:
        return None
