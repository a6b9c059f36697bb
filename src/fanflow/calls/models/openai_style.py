"""A ChatOpenAI for OpenAI, and for the many servers that implement its API with differences.

Along with a tool's result, DeepSeek needs its `reasoning_content` sent back, Gemini the thought
signature in `extra_content`, and OpenRouter its `reasoning_details`. ChatOpenAI drops them all.
"""

import json
import re
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
from itertools import groupby
from typing import Any, cast

import openai
from langchain_core.callbacks import AsyncCallbackManager
from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import ensure_config
from langchain_openai import ChatOpenAI
from openai import APIStatusError

from fanflow.calls.connections import KEEP_ALIVE, BorrowingTransport
from fanflow.calls.models.prices import FLOW_CALLS
from fanflow.calls.models.streams import condensed
from fanflow.calls.proxy_and_tls import ssl_context

_TEXT_FIELDS = ("text", "summary")
# A model may think in silence for longer than a NAT gateway remembers a connection.
_TCP_KEEPALIVE = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *(
        (socket.IPPROTO_TCP, getattr(socket, name), 60)
        for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE")  # The second is its name on macOS.
        if hasattr(socket, name)
    ),
]

# What a server says as it refuses a request, and the fields that make the request one it takes.
_REMEDIES: dict[str, dict[str, Any]] = {
    r"stream_options": {"stream_usage": False},
    r"[Uu]se \W*max_completion_tokens": {"keeps_max_tokens": False},
    r"v1/responses|Responses API": {"use_responses_api": True, "was_sent_to_responses": True},
}


class OpenAIStyleChat(ChatOpenAI):
    """A ChatOpenAI that adapts to its server's refusals, and sends a reply's reasoning back."""

    keeps_max_tokens: bool = False
    """Whether to send the limit as `max_tokens`, which ChatOpenAI would rename."""
    was_sent_to_responses: bool = False
    """Whether the server, and not the user, chose the Responses API."""

    async def ainvoke(self, input: Any, config: Any = None, **kwargs: Any) -> AIMessage:
        """Answer as ChatOpenAI does. For plain text, skip its callbacks if none has a handler."""
        callbacks = ensure_config(config).get("callbacks")
        manager = AsyncCallbackManager.configure(callbacks, self.callbacks, self.verbose)
        if manager.handlers or kwargs or not _is_plain_text(input):
            return await super().ainvoke(input, config, **kwargs)
        return cast(AIMessage, (await self._agenerate_with_cache(input)).generations[0].message)

    async def _agenerate(self, *args: Any, **kwargs: Any) -> ChatResult:
        untried = dict(_REMEDIES)
        while True:
            try:
                return await self._generate_once(*args, **kwargs)
            except APIStatusError as refusal:
                self._adapt_or_raise(refusal, untried)

    async def _generate_once(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        """Send one request. A plain reply is read from its JSON.

        ChatOpenAI would make objects of it, and then in another thread turn those back into JSON.
        """
        payload = self._get_request_payload(messages, stop=stop, **kwargs)
        if "response_format" in payload or self._use_responses_api(payload):
            return await super()._agenerate(messages, stop, run_manager, **kwargs)
        reply = await self.async_client.with_raw_response.create(**payload)
        body = reply.text  # ChatOpenAI's error quotes a body that is not JSON.
        with suppress(ValueError):
            body = json.loads(body)
        return self._create_chat_result(body)

    async def _astream(self, *args: Any, **kwargs: Any) -> AsyncIterator[ChatGenerationChunk]:
        untried = dict(_REMEDIES)
        while True:
            try:
                async for chunk in condensed(super()._astream(*args, **kwargs)):
                    yield chunk
                return
            except APIStatusError as refusal:  # A status comes before any chunk.
                self._adapt_or_raise(refusal, untried)

    def _adapt_or_raise(self, refusal: APIStatusError, untried: dict[str, dict[str, Any]]) -> None:
        """Apply the remedy for a refusal, to this request and all later ones."""
        if refusal.request.url.path.endswith("/responses"):
            # A gateway may pass on OpenAI's advice, and still have no such route.
            if not (self.was_sent_to_responses and refusal.status_code in (404, 405)):
                raise refusal
            self.use_responses_api = False
            return
        pattern = next((each for each in untried if re.search(each, str(refusal.body))), None)
        if pattern is None or refusal.status_code not in (400, 404, 422):
            raise refusal
        vars(self).update(untried.pop(pattern))

    def _create_chat_result(
        self, response: Any, generation_info: dict[str, Any] | None = None
    ) -> ChatResult:
        result = super()._create_chat_result(response, generation_info)
        body = response if isinstance(response, dict) else response.model_dump(warnings=False)
        for generation, choice in zip(result.generations, body["choices"], strict=True):
            _keep_extras(choice["message"], generation.message)
        return result

    def _convert_chunk_to_generation_chunk(
        self, chunk: dict[str, Any], *args: Any, **kwargs: Any
    ) -> ChatGenerationChunk | None:
        generation = super()._convert_chunk_to_generation_chunk(chunk, *args, **kwargs)
        if generation and chunk.get("choices"):
            _keep_extras(chunk["choices"][0]["delta"], generation.message)
        elif generation and chunk.get("usage"):  # This last chunk has the tier that was billed.
            generation.message.response_metadata["usage"] = {
                "service_tier": chunk.get("service_tier")
            }
            if FLOW_CALLS in chunk["usage"]:  # LangChain keeps this only for a whole reply.
                generation.message.response_metadata["token_usage"] = chunk["usage"]
        return generation

    def _get_request_payload(self, input_: LanguageModelInput, **options: Any) -> dict[str, Any]:
        if self.was_sent_to_responses and self.use_responses_api and self.store is None:
            # Unlike /chat/completions, /responses stores each exchange unless it is told not to.
            include = [*(self.include or ()), "reasoning.encrypted_content"]
            options = {"store": False, "include": include, **options}
        payload = super()._get_request_payload(input_, **options)
        if self.keeps_max_tokens and "max_completion_tokens" in payload:
            payload["max_tokens"] = payload.pop("max_completion_tokens")
        messages = self._convert_input(input_).to_messages()
        for sent, message in zip(payload.get("messages", ()), messages, strict=False):
            if sent.get("tool_calls"):
                _restore_extras(sent, message.additional_kwargs)
        return payload


def pooled_client() -> Any:
    """Return an HTTP client for the openai package that keeps its connections between calls."""
    # The package's own HTTP library: httpx2, or before openai 3, httpx.
    http = import_module(type(openai.DEFAULT_CONNECTION_LIMITS).__module__)
    limits = http.Limits(keepalive_expiry=KEEP_ALIVE)
    options = {"verify": ssl_context(), "limits": limits, "socket_options": _TCP_KEEPALIVE}
    transport: Any = BorrowingTransport(partial(http.AsyncHTTPTransport, **options))
    return openai.DefaultAsyncHttpxClient(transport=transport)


def _is_plain_text(messages: object) -> bool:
    """Return whether this is a list of messages that LangChain would send without converting."""
    return isinstance(messages, list) and all(
        isinstance(each, BaseMessage) and isinstance(each.content, str) for each in messages
    )


def _keep_extras(received: Mapping[str, Any], message: BaseMessage) -> None:
    """Copy the extra fields to `message`, in shapes that survive LangChain's merging of chunks."""
    calls = received.get("tool_calls") or ()
    extras = {
        "refusal": received.get("refusal"),
        "reasoning_content": received.get("reasoning_content"),
        "reasoning_details": [[piece] for piece in received.get("reasoning_details") or ()],
        "extra_content": [[c.get("id"), c["extra_content"]] for c in calls if "extra_content" in c],
    }
    message.additional_kwargs |= {key: v for key, v in extras.items() if v not in (None, [])}


def _restore_extras(sent: dict[str, Any], kept: Mapping[str, Any]) -> None:
    """Copy the fields that `_keep_extras` saved into an outgoing message."""
    if "reasoning_content" in kept:
        sent["reasoning_content"] = kept["reasoning_content"]
    if "reasoning_details" in kept:
        sent["reasoning_details"] = _join_blocks([piece for (piece,) in kept["reasoning_details"]])
    by_call = dict(kept.get("extra_content", ()))
    for call in sent["tool_calls"]:
        if extra := by_call.get(call["id"]):
            call["extra_content"] = extra


def _join_blocks(pieces: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Reassemble streamed reasoning blocks, whose text comes in pieces and signature comes last."""
    blocks = []
    for _, run in groupby(pieces, lambda p: (p.get("type"), p.get("index"), p.get("data"))):
        block: dict[str, Any] = {}
        for piece in run:
            text = {k: (block.get(k) or "") + (piece[k] or "") for k in _TEXT_FIELDS if k in piece}
            block |= {key: value for key, value in piece.items() if value is not None} | text
        blocks.append(block)
    return blocks
