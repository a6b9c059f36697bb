"""Workarounds that keep Ollama from truncating a prompt, or reading an image as a file path."""

import json
from base64 import b64decode
from collections.abc import Mapping, Sequence
from typing import Any

import httpx
from langchain_core.messages import BaseMessage

from fanflow.calls.proxy_and_tls import ssl_context

# This text is in Ollama's error for a prompt that does not fit.
PROMPT_TOO_LONG = "exceeds the context length"

MIN_CONTEXT_TOKENS = 4096  # Ollama's own default, on the smallest machines.
REPLY_TOKENS = 1024
IMAGE_TOKENS = 2048
BYTES_PER_TOKEN = 2  # A safe estimate: prose has about four, and code three.


def ollama_options(options: Mapping[str, Any], headers: Mapping[str, str]) -> dict[str, Any]:
    """Return the keyword arguments for ChatOllama, given an Agent's options and headers."""
    options = dict(options)
    if "max_tokens" in options:
        options["num_predict"] = options.pop("max_tokens")
    client = {"verify": ssl_context(), **options.get("client_kwargs", {}), "headers": headers}
    hooks = {
        "event_hooks": {"request": [_prevent_truncation]},
        **options.get("async_client_kwargs", {}),
    }
    # The user's headers are already in `headers`. Left here, they would replace all of it.
    hooks.pop("headers", None)
    return options | {"client_kwargs": client, "async_client_kwargs": hooks}


def with_images_as_bytes(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Return the messages with their base64 images decoded to bytes.

    Given a string that names a file, Ollama's package reads that file, and `/etc/passwd` is also
    valid base64.
    """

    def as_bytes(block: Any) -> Any:
        is_image = isinstance(block, dict) and block.get("type") == "image" and "base64" in block
        return {**block, "base64": b64decode(block["base64"])} if is_image else block

    return [
        each.model_copy(update={"content": list(map(as_bytes, each.content))})
        if isinstance(each.content, list)
        else each
        for each in messages
    ]


async def _prevent_truncation(request: httpx.Request) -> None:
    """Give a chat request a large enough `num_ctx`, and `truncate: false`.

    By default Ollama drops what does not fit its context. Its package has no option to prevent
    that, so this httpx hook edits the request body.
    """
    if not request.url.path.endswith("/api/chat"):
        return
    body = json.loads(await request.aread())
    options = body.setdefault("options", {})
    if (context := _context_size_for(body)) > MIN_CONTEXT_TOKENS:
        options.setdefault("num_ctx", context)
    content = json.dumps({**body, "truncate": False}).encode()
    request.stream, request.headers["Content-Length"] = httpx.ByteStream(content), str(len(content))


def _context_size_for(body: Mapping[str, Any]) -> int:
    """Estimate the tokens needed, as a power of two because each new size reloads the model."""
    images = sum(len(message.get("images") or ()) for message in body["messages"])
    messages = [{**message, "images": None} for message in body["messages"]]
    prompt = json.dumps([messages, body.get("tools")], ensure_ascii=False)
    size = len(prompt.encode(errors="replace"))
    reply = max(body["options"].get("num_predict", 0), REPLY_TOKENS)
    return 1 << (size // BYTES_PER_TOKEN + images * IMAGE_TOKENS + reply - 1).bit_length()
