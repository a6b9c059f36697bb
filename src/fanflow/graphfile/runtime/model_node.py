"""Asks a model for one node's answer: first its tool calls, and then its typed values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from langchain.agents.middleware import ModelRetryMiddleware
from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.tools import BaseTool

from fanflow.calls.call_llm import TIMEOUT, messages_for
from fanflow.calls.mcp.langchain_tools import tools_of
from fanflow.calls.mcp.server import Mcp
from fanflow.calls.models.agent import Agent
from fanflow.calls.models.ask import ask_model
from fanflow.calls.models.finish_reasons import check_answer
from fanflow.calls.models.history import History
from fanflow.calls.models.tool_loop import run_tools
from fanflow.calls.models.typed_answers import typed_value
from fanflow.calls.request import Reply, Request
from fanflow.engine.node import FIRST_BACKOFF_SECONDS
from fanflow.errors import AgentError
from fanflow.graphfile.format.channels import RUN_ID
from fanflow.graphfile.format.fields import Defaults, FileNode
from fanflow.graphfile.runtime.answer_schema import NOT_AN_OBJECT, AnswerSchema
from fanflow.graphfile.runtime.artifacts import artifact_folder
from fanflow.graphfile.runtime.middleware import (
    Approval,
    DottedToolNames,
    ForcedTool,
    ToolCallBudgets,
)
from fanflow.graphfile.runtime.prompts import attached_for
from fanflow.graphfile.runtime.tools import FILE_WRITE_ID, allowed_tools, file_write


@dataclass(frozen=True)
class Answer:
    """What a node produced: its text, its state values, and the files that it saved."""

    text: str
    values: dict[str, Any]
    files: dict[str, str] = field(default_factory=dict)
    called_tools: bool = False


@dataclass(frozen=True, kw_only=True)
class ModelCaller:
    """Calls the model of one `llm` or `judge` node.

    `supplied` holds the project's tools by id. `tools` lists the ids that this node may use, which
    may include the built-in `file.write`.
    """

    agent: Agent
    node: FileNode
    defaults: Defaults
    schema: AnswerSchema
    supplied: Mapping[str, BaseTool]
    tools: Sequence[str]
    servers: Sequence[Mcp]
    in_branch: bool

    async def ask(self, prompt: str, state: Mapping[str, Any]) -> Answer:
        """Return the model's answer. Raise SchemaMismatch if two replies both fail validation."""
        attached = attached_for(self.node, self.defaults, state)
        messages = messages_for(self.agent, prompt, state, **attached)
        request = Request(
            callee=self.agent,
            messages=messages,
            history=History.of(messages),
            output_type=self.schema.json_schema() if self.schema.fields else None,
            timeout=None if self.node.timeout else TIMEOUT,
            timeout_hint="give its node a longer `timeout`",
        )
        async with tools_of(self.servers, request, [*self.supplied, FILE_WRITE_ID]) as mcp_tools:
            return await self._with_mcp_tools(mcp_tools)._answer(request, state)

    def _with_mcp_tools(self, mcp_tools: Sequence[BaseTool]) -> Self:
        """Return a caller that also has the MCP servers' tools, filtered by the node's rules."""
        if not self.servers:
            return self
        supplied = {**self.supplied, **{tool.name: tool for tool in mcp_tools}}
        return replace(
            self,
            supplied=supplied,
            tools=allowed_tools(self.node, supplied, in_branch=self.in_branch),
        )

    async def _answer(self, request: Request, state: Mapping[str, Any]) -> Answer:
        messages, reply = await self._first_try(request, state)
        calls = [m for m in messages if isinstance(m, ToolMessage) and m.name in self.tools]
        written = [call.artifact for call in calls if call.name == FILE_WRITE_ID and call.artifact]
        files = {name: text for each in written for name, text in each.items()}
        values = {}
        if self.schema.fields:
            values = await typed_value(
                request, messages, reply, self.schema.validate, not_json=NOT_AN_OBJECT
            )
            text = self.schema.text_of(values)
        elif files and not reply.text:
            text = "\n\n".join(files.values())  # The model answered only by saving files.
        else:
            check_answer(reply, request)
            text = reply.text or (reply.message.text if reply.message else "")
        return Answer(text, values, files, called_tools=bool(calls))

    async def _first_try(
        self, request: Request, state: Mapping[str, Any]
    ) -> tuple[Sequence[BaseMessage], Reply]:
        """Run the tool loop, or make one request if there are no tools, without validating."""
        supplied = {**self.supplied, FILE_WRITE_ID: file_write(artifact_folder(state))}
        try:
            if self.tools:
                with_tools = replace(request, tools=[supplied[name] for name in self.tools])
                middleware = list(self._middleware(state[RUN_ID]))
                # Each round is stored, so that a resume repeats no call.
                return await run_tools(with_tools, middleware=middleware, stores_each_round=True)
        except AgentError as error:
            # Many Ollama models support no tools. If the only tool is the built-in one, which the
            # user did not ask for, ask again without it.
            is_optional = list(self.tools) == [FILE_WRITE_ID] and not self.node.runner.force_tool
            # A recording holds only the second request, so on replay the first is NOT_RECORDED.
            is_unsupported = "does not support tools" in str(error) or error.code == "NOT_RECORDED"
            if not (is_optional and is_unsupported):
                raise
        return request.messages, await ask_model(request)

    def _middleware(self, run_id: str) -> Iterator[object]:
        node = self.node
        yield ToolCallBudgets(node, self.defaults, run_id)
        if node.runner.mode == "plan":
            yield Approval(node.id, self.tools)
        if node.runner.force_tool:
            yield ForcedTool(node.id, node.runner.force_tool)
        if retries_each_call(node, self.tools):
            yield ModelRetryMiddleware(
                max_retries=node.retries, on_failure="error", initial_delay=FIRST_BACKOFF_SECONDS
            )
        yield DottedToolNames()


def retries_each_call(node: FileNode, tools: Sequence[object]) -> bool:
    """Return whether a node's `retries` apply to each model call instead of the whole node.

    That is so in plan mode with tools, where restarting the node would run approved tools twice, or
    run tools that nobody has approved.
    """
    return node.runner.mode == "plan" and bool(tools)
