"""A ChatOllama that never lets the server cut a prompt.

By default Ollama drops what does not fit its context, whose size depends on the machine.
"""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import Any

import httpx
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_ollama import ChatOllama
from ollama import ResponseError

from fanflow.calls.models.provider_errors import is_prompt_too_long
from fanflow.calls.models.streams import condensed
from fanflow.calls.proxy_and_tls import ssl_context

MIN_CONTEXT_TOKENS = 4096  # Ollama's own default, on the smallest machines.
REPLY_TOKENS = 1024
IMAGE_TOKENS = 2048
BYTES_PER_TOKEN = 2  # A safe estimate: prose has about four, and code three.


def ollama_chat(model: str, options: Mapping[str, Any], headers: Mapping[str, str]) -> ChatOllama:
    """Return the chat model, given an Agent's options and headers."""
    options = dict(options)
    if "max_tokens" in options:
        options["num_predict"] = options.pop("max_tokens")
    client = {"verify": ssl_context(), **options.get("client_kwargs", {}), "headers": headers}
    hooks = {
        "event_hooks": {"request": [_forbid_truncation]},
        **options.get("async_client_kwargs", {}),
    }
    # The user's headers are already in `headers`. Left here, they would replace all of it.
    hooks.pop("headers", None)
    options |= {"client_kwargs": client, "async_client_kwargs": hooks}
    return OllamaChat(model=model, **options)


class OllamaChat(ChatOllama):
    """A ChatOllama that raises the context size for a long prompt, and never lowers it."""

    def _astream(self, *args: Any, **kwargs: Any) -> AsyncIterator[ChatGenerationChunk]:
        return condensed(super()._astream(*args, **kwargs))

    async def _acreate_chat_stream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, **kwargs: Any
    ) -> AsyncIterator[Mapping[str, Any] | str]:
        params = self._chat_params(messages, stop, **kwargs)
        options, needed = params["options"], _context_size_for(params)
        may_raise = "num_ctx" not in options and needed > MIN_CONTEXT_TOKENS
        if may_raise and (current := await self._context_size()):
            options, may_raise = {**options, "num_ctx": max(current, needed)}, False
        stream = super()._acreate_chat_stream
        try:
            async for part in stream(messages, stop, **kwargs | {"options": options}):
                yield part
        except ResponseError as error:
            if not (may_raise and is_prompt_too_long(error)):
                raise
            options = {**options, "num_ctx": needed}
            async for part in stream(messages, stop, **kwargs | {"options": options}):
                yield part

    async def _context_size(self) -> int | None:
        """Return the model's context size, or None if the server does not tell, as behind a proxy.

        Ollama picks the size as it loads the model, which a request with no prompt makes it do.
        """
        with suppress(ResponseError, ValueError):
            if not (size := await self._loaded_context_size()):
                await self._async_client.generate(self.model, keep_alive=self.keep_alive)
            return size or await self._loaded_context_size()
        return None

    async def _loaded_context_size(self) -> int | None:
        names = (self.model.lower(), f"{self.model.lower()}:latest")
        loaded = (await self._async_client.ps()).models
        return next((m.context_length for m in loaded if str(m.model).lower() in names), None)


async def _forbid_truncation(request: httpx.Request) -> None:
    """Add `truncate: false` to a chat request, as Ollama's package has no option for it."""
    if request.url.path.endswith("/api/chat"):
        content = json.dumps({**json.loads(await request.aread()), "truncate": False}).encode()
        request.stream = httpx.ByteStream(content)
        request.headers["Content-Length"] = str(len(content))


def _context_size_for(params: Mapping[str, Any]) -> int:
    """Estimate the tokens needed, as a power of two because each new size reloads the model."""
    images = sum(len(message.get("images") or ()) for message in params["messages"])
    messages = [{**message, "images": None} for message in params["messages"]]
    prompt = json.dumps([messages, params.get("tools")], ensure_ascii=False, default=str)
    size = len(prompt.encode(errors="replace"))
    reply = max(params["options"].get("num_predict", 0), REPLY_TOKENS)
    return 1 << (size // BYTES_PER_TOKEN + images * IMAGE_TOKENS + reply - 1).bit_length()
