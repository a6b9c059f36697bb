"""Correcting agents' responses that the A2A SDK would reject or change, before the SDK parses them.

Protobuf cannot hold a lone UTF-16 surrogate. In a text part, each one is therefore escaped as a
private-use character, which `text_in` restores.
"""

import json
import re
from collections.abc import AsyncIterator
from typing import Any

import httpx
from a2a.client.transports.http_helpers import parse_sse_stream
from a2a.types import Part

from fanflow.calls.a2a.integers import with_large_integers_as_text
from fanflow.calls.a2a.parts import INTEGER_TAG
from fanflow.calls.sanitize import has_surrogates, repair_surrogates

_ESCAPES = dict(zip(range(0xD800, 0xE000), range(0x10F800, 0x110000), strict=True))
_UNESCAPES = {escape: surrogate for surrogate, escape in _ESCAPES.items()}
_ANY_ESCAPE = re.compile("[\U0010f800-\U0010ffff]")
_FREE_FORM_FIELDS = ("data", "metadata")


async def normalize(response: httpx.Response) -> None:
    """Normalize a response's body as it is read. This is an httpx response hook."""
    if not response.is_closed:  # A closed response has already been read.
        response.stream = _NormalizedStream(response)


def text_in(part: Part) -> str:
    """Return a part's text as it was sent, including any lone surrogates."""
    text = part.text
    return text.translate(_UNESCAPES) if _ANY_ESCAPE.search(text) else text


class _NormalizedStream(httpx.AsyncByteStream):
    def __init__(self, response: httpx.Response) -> None:
        self._body = httpx.Response(200, stream=response.stream)
        self._is_stream = "event-stream" in response.headers.get("Content-Type", "").lower()
        self._is_1_0 = response.request.headers["A2A-Version"] == "1.0"

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if not self._is_stream:
            yield self._normalize_body(await self._body.aread())
            return
        async for name, data in parse_sse_stream(self._body):
            lines = self._normalize_body(data.encode()).replace(b"\n", b"\ndata: ")
            yield b"event: %b\ndata: %b\n\n" % (name.encode(), lines)

    async def aclose(self) -> None:
        await self._body.aclose()

    def _normalize_body(self, body: bytes) -> bytes:
        try:
            return json.dumps(self._normalize_node(json.loads(body))).encode()
        except (ValueError, RecursionError):
            return body  # The SDK will say what is wrong with it.

    def _normalize_node(self, node: Any, key: str = "") -> Any:
        if key in _FREE_FORM_FIELDS:
            node = with_large_integers_as_text(node, INTEGER_TAG)
            return json.loads(repair_surrogates(json.dumps(node, ensure_ascii=False)))
        if isinstance(node, list):
            return [self._normalize_node(each) for each in node]
        if isinstance(node, dict):
            # Timestamps are unused, and the SDK rejects those with no time zone, as fasta2a's are.
            return {
                k: self._normalize_node(each, k) for k, each in node.items() if k != "timestamp"
            }
        if not isinstance(node, str):
            return node
        if self._is_1_0 and key in ("state", "role") and node.islower():
            # Protobuf would read this 0.3 spelling as unset, and the task would never end.
            word = node.upper().replace("-", "_").replace("CANCELLED", "CANCELED")
            return f"TASK_STATE_{word}" if key == "state" else f"ROLE_{word}"
        if has_surrogates(node):
            return node.translate(_ESCAPES) if key == "text" else repair_surrogates(node)
        return node
