"""A cache for agent cards and registry look-ups, shared by all threads and event loops."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

TTL_SECONDS = 300.0
MAX_ENTRIES = 1024

T = TypeVar("T")


class Cache(Generic[T]):
    """An async cache whose entries expire after TTL_SECONDS."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[float, T]] = {}
        self._fetching: dict[Hashable, asyncio.Event] = {}

    async def get(self, key: Hashable, fetch: Callable[[], Awaitable[T]]) -> T:
        """Return the cached value for `key`, or else fetch and cache it.

        A wide fan-out asks many times at once, so later callers wait for the first one's fetch. If
        that fails or is cancelled, they fetch for themselves.
        """
        loop_key = (asyncio.get_running_loop(), key)
        if loop_key in self._fetching:
            await self._fetching[loop_key].wait()
        entry = self._entries.get(key)
        if entry and time.monotonic() < entry[0] + TTL_SECONDS:
            return entry[1]
        fetched = self._fetching.setdefault(loop_key, asyncio.Event())
        try:
            return self._store(key, await fetch())
        finally:
            self._fetching.pop(loop_key, None)
            fetched.set()

    def invalidate(self, key: Hashable) -> None:
        self._entries.pop(key, None)

    def _store(self, key: Hashable, value: T) -> T:
        if len(self._entries) >= MAX_ENTRIES:
            self._entries.clear()
        self._entries[key] = (time.monotonic(), value)
        return value
