"""The limit on the size of a reply, for every HTTP client that talks to a callee."""

from collections.abc import AsyncIterator
from typing import Any

import httpx
import httpx2

from fanflow.errors import AgentError

MAX_REPLY_BYTES = 32 * 2**20


class ReplyTooLarge(AgentError):
    """A callee sent more than MAX_REPLY_BYTES in one reply."""

    may_be_accepted = True

    def __init__(self, sender: str) -> None:
        super().__init__(
            f"{sender} sent a reply of over {MAX_REPLY_BYTES // 2**20} MiB",
            hint="have it send less, or send large results as links to files",
        )


class SizeLimitedStream(httpx.AsyncByteStream, httpx2.AsyncByteStream):
    """A response body that raises ReplyTooLarge once its decompressed size passes the limit.

    Set it as the `stream` of an unread response of httpx or httpx2.
    """

    def __init__(self, response: httpx.Response | httpx2.Response, sender: str) -> None:
        self.size = 0
        raw: Any = response.stream
        encoding = response.headers.pop("Content-Encoding", "identity")
        self._body = type(response)(200, headers={"Content-Encoding": encoding}, stream=raw)
        self._sender = sender

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._body.aiter_bytes():
            self.size += len(chunk)
            if self.size > MAX_REPLY_BYTES:
                raise ReplyTooLarge(self._sender)
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()
