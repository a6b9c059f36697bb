"""Mending what real agents send and the SDK refuses, before the SDK reads it.

Protobuf cannot hold half a character, so in a text part each half crosses it as a private-use one.
"""

import json
import re
from collections.abc import AsyncIterator
from typing import Any

import httpx
from a2a.client.transports.http_helpers import parse_sse_stream
from a2a.types import Part

from fanflow.calls.sanitize import has_surrogates, repair_surrogates

_HIDDEN = dict(zip(range(0xD800, 0xE000), range(0x10F800, 0x110000), strict=True))
_RESTORED = {hidden: half for half, hidden in _HIDDEN.items()}
_ANY_HIDDEN = re.compile("[\U0010f800-\U0010ffff]")
_SENDERS_OWN = ("data", "metadata")


async def normalize(response: httpx.Response) -> None:
    """An httpx response hook."""
    if not response.is_closed:  # Or it has been read already.
        response.stream = _Mended(response)


def text_in(part: Part) -> str:
    """As it was sent, with any half of a character."""
    text = part.text
    return text.translate(_RESTORED) if _ANY_HIDDEN.search(text) else text


class _Mended(httpx.AsyncByteStream):
    def __init__(self, response: httpx.Response) -> None:
        self._body = httpx.Response(200, stream=response.stream)
        self._is_stream = "event-stream" in response.headers.get("Content-Type", "").lower()
        self._is_1_0 = response.request.headers["A2A-Version"] == "1.0"

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if not self._is_stream:
            yield self._document(await self._body.aread())
            return
        async for name, data in parse_sse_stream(self._body):
            lines = self._document(data.encode()).replace(b"\n", b"\ndata: ")
            yield b"event: %b\ndata: %b\n\n" % (name.encode(), lines)

    async def aclose(self) -> None:
        await self._body.aclose()

    def _document(self, body: bytes) -> bytes:
        try:
            return json.dumps(self._mended(json.loads(body))).encode()
        except (ValueError, RecursionError):
            return body  # The SDK will say what is wrong with it.

    def _mended(self, node: Any, key: str = "") -> Any:
        if key in _SENDERS_OWN:
            return json.loads(repair_surrogates(json.dumps(node, ensure_ascii=False)))
        if isinstance(node, list):
            return [self._mended(each) for each in node]
        if isinstance(node, dict):
            # We do not use the time, and one with no zone, as fasta2a sends, is refused.
            return {k: self._mended(each, k) for k, each in node.items() if k != "timestamp"}
        if not isinstance(node, str):
            return node
        if self._is_1_0 and key in ("state", "role") and node.islower():
            # As 0.3 spelt them. Protobuf would read them as unset, and the task would never end.
            word = node.upper().replace("-", "_").replace("CANCELLED", "CANCELED")
            return f"TASK_STATE_{word}" if key == "state" else f"ROLE_{word}"
        if has_surrogates(node):
            return node.translate(_HIDDEN) if key == "text" else repair_surrogates(node)
        return node
