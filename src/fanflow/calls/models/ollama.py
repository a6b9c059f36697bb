"""What Ollama needs, to be given a whole prompt and nothing else."""

import json
from base64 import b64decode
from collections.abc import Mapping, Sequence
from typing import Any

import httpx
from langchain_core.messages import BaseMessage

from fanflow.calls.environment import ssl_context

TOO_LONG = "exceeds the context length"

SMALLEST_CONTEXT = 4096  # Ollama's own default, on the smallest machines.
REPLY_TOKENS = 1024
IMAGE_TOKENS = 2048
BYTES_PER_TOKEN = 2  # Prose has about four, and code three.


def ollama_options(options: Mapping[str, Any], headers: Mapping[str, str]) -> dict[str, Any]:
    options = dict(options)
    if "max_tokens" in options:
        options["num_predict"] = options.pop("max_tokens")
    client = {"verify": ssl_context(), **options.get("client_kwargs", {}), "headers": headers}
    hooks = {"event_hooks": {"request": [_keep_whole]}, **options.get("async_client_kwargs", {})}
    hooks.pop("headers", None)  # They are among `headers`, all of which they would replace.
    return options | {"client_kwargs": client, "async_client_kwargs": hooks}


async def _keep_whole(request: httpx.Request) -> None:
    """Ollama drops what does not fit its context, unless told not to, as its package cannot."""
    if not request.url.path.endswith("/api/chat"):
        return
    body = json.loads(await request.aread())
    options = body.setdefault("options", {})
    if (context := _context_for(body)) > SMALLEST_CONTEXT:
        options.setdefault("num_ctx", context)
    content = json.dumps({**body, "truncate": False}).encode()
    request.stream, request.headers["Content-Length"] = httpx.ByteStream(content), str(len(content))


def _context_for(body: Mapping[str, Any]) -> int:
    """A power of two, as each change of size has the model loaded again."""
    images = sum(len(message.get("images") or ()) for message in body["messages"])
    said = [{**message, "images": None} for message in body["messages"]]
    size = len(json.dumps([said, body.get("tools")], ensure_ascii=False).encode(errors="replace"))
    reply = max(body["options"].get("num_predict", 0), REPLY_TOKENS)
    return 1 << (size // BYTES_PER_TOKEN + images * IMAGE_TOKENS + reply - 1).bit_length()


def with_images_as_bytes(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Ollama's package opens a text that names a file, and `/etc/passwd` is base64 too."""

    def as_bytes(block: Any) -> Any:
        is_image = isinstance(block, dict) and block.get("type") == "image" and "base64" in block
        return {**block, "base64": b64decode(block["base64"])} if is_image else block

    return [
        each.model_copy(update={"content": list(map(as_bytes, each.content))})
        if isinstance(each.content, list)
        else each
        for each in messages
    ]
