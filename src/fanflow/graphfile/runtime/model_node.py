"""Asking the model for one node's answer: its tool calls first, then its typed values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from langchain.agents.middleware import ModelRetryMiddleware
from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.tools import BaseTool

from fanflow.calls.call_llm import TIMEOUT, messages_for
from fanflow.calls.mcp.for_models import tools_of
from fanflow.calls.mcp.server import Mcp
from fanflow.calls.models.agent import Agent
from fanflow.calls.models.ask import ask_model, typed_value
from fanflow.calls.models.endings import check_answer
from fanflow.calls.models.tool_loop import run_tools
from fanflow.calls.request import Reply, Request
from fanflow.engine.node import FIRST_BACKOFF_SECONDS
from fanflow.errors import AgentError
from fanflow.graphfile.format.channels import RUN_ID
from fanflow.graphfile.format.fields import Defaults, FileNode
from fanflow.graphfile.runtime.artifacts import folder_of
from fanflow.graphfile.runtime.forms import Form
from fanflow.graphfile.runtime.middleware import Approval, Budgets, DottedNames, ForcedTool
from fanflow.graphfile.runtime.prompts import attached_for
from fanflow.graphfile.runtime.tools import BUILT_IN, allowed_tools, file_write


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
    servers: Sequence[Mcp]
    in_branch: bool

    async def ask(self, prompt: str, state: Mapping[str, Any]) -> Answer:
        """Raises Misfit if the reply does not fit the form, at the second try either."""
        attached = attached_for(self.node, self.defaults, state)
        request = Request(
            callee=self.agent,
            messages=messages_for(self.agent, prompt, state, **attached),
            output_type=self.form.json_schema() if self.form.fields else None,
            timeout=None if self.node.timeout else TIMEOUT,
            timeout_hint="give its node a longer `timeout`",
        )
        return await (await self._with_servers_tools(request))._answer(request, state)

    async def _with_servers_tools(self, request: Request) -> Self:
        """Only the servers know their tools, to which the node's rules then apply as to any."""
        if not self.servers:
            return self
        listed = await tools_of(self.servers, request, [*self.box, BUILT_IN])
        box = {**self.box, **{tool.name: tool for tool in listed}}
        return replace(self, box=box, tools=allowed_tools(self.node, box, in_branch=self.in_branch))

    async def _answer(self, request: Request, state: Mapping[str, Any]) -> Answer:
        messages, reply = await self._first_try(request, state)
        calls = [m for m in messages if isinstance(m, ToolMessage) and m.name in self.tools]
        written = [call.artifact for call in calls if call.name == BUILT_IN and call.artifact]
        files = {name: text for each in written for name, text in each.items()}
        values = {}
        if self.form.fields:
            values = await typed_value(request, messages, reply, self.form.filled)
            text = self.form.text_of(values)
        elif files and not reply.text:
            text = "\n\n".join(files.values())  # It answered by saving its work.
        else:
            check_answer(reply, request)
            text = reply.text or (reply.message.text if reply.message else "")
        return Answer(text, values, files, called_tools=bool(calls))

    async def _first_try(
        self, request: Request, state: Mapping[str, Any]
    ) -> tuple[Sequence[BaseMessage], Reply]:
        box = {**self.box, BUILT_IN: file_write(folder_of(state))}
        try:
            if self.tools:
                with_tools = replace(request, tools=[box[name] for name in self.tools])
                middleware = list(self._middleware(state[RUN_ID]))
                # Each round is stored, so that a resume repeats no call.
                return await run_tools(with_tools, middleware=middleware, stores_each_round=True)
        except AgentError as error:
            # Many of Ollama's models take no tools, and nobody asked for the built-in one.
            is_optional = list(self.tools) == [BUILT_IN] and not self.node.runner.force_tool
            # That refusal is not recorded, but the reply after it is.
            may_be_refusal = "does not support tools" in str(error) or error.code == "NOT_RECORDED"
            if not (is_optional and may_be_refusal):
                raise
        return request.messages, await ask_model(request)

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


def retries_each_call(node: FileNode, tools: Sequence[object]) -> bool:
    """To start such a node over would run approved tools twice, or ones that nobody has seen."""
    return node.runner.mode == "plan" and bool(tools)
