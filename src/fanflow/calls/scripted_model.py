"""The chat model behind a fake. It is a real one, so LangChain's agent loop runs on it."""

import asyncio
import json
import uuid
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool

from fanflow.calls.fakes import RESULT


class ScriptedModel(BaseChatModel):
    reply_to: Callable[[str], Awaitable[AIMessage | dict[str, Any]]]

    @property
    def _llm_type(self) -> str:
        return "fanflow-fake"

    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: str | None = None, **options: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        # LangChain may ask for structured output by adding one more tool, and forcing a call.
        names = [convert_to_openai_tool(tool)["function"]["name"] for tool in tools]
        forced = tool_choice if tool_choice in names else names[-1] if tool_choice else None
        return self.bind(forced_tool=forced)

    def _generate(self, messages: list[BaseMessage], *_: Any, **options: Any) -> ChatResult:
        return asyncio.run(self._agenerate(messages, **options))

    async def _agenerate(self, messages: list[BaseMessage], *_: Any, **options: Any) -> ChatResult:
        reply = await self.reply_to(str(messages[-1].text))
        if not isinstance(reply, AIMessage):
            reply = _message_of(reply, options.get("forced_tool"))
        # Each use of a reply needs ids of its own, or the loop takes it for the one before.
        calls = [{**call, "id": str(uuid.uuid4())} for call in reply.tool_calls]
        message = reply.model_copy(update={"id": None, "tool_calls": calls}, deep=True)
        return ChatResult(generations=[ChatGeneration(message=message)])


def _message_of(result: dict[str, Any], forced_tool: str | None) -> AIMessage:
    text, data = result["output_text"], result.get("output_data")
    if forced_tool and data is not None:
        return AIMessage(text, tool_calls=[{"name": forced_tool, "args": data, "id": None}])
    if data is not None and not text:
        text = json.dumps(data, ensure_ascii=False)
    return AIMessage(text, response_metadata={RESULT: result})
