"""Remembering look-ups for a while, across threads and event loops."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

LIFETIME = 300.0
MAX_ENTRIES = 1024

T = TypeVar("T")


class Cache(Generic[T]):
    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[float, T]] = {}
        self._fetching: dict[Hashable, asyncio.Event] = {}

    async def get(self, key: Hashable, fetch: Callable[[], Awaitable[T]]) -> T:
        # A wide fan-out asks all at once. The rest wait for the first, but do not share its fate.
        here = (asyncio.get_running_loop(), key)
        if here in self._fetching:
            await self._fetching[here].wait()
        entry = self._entries.get(key)
        if entry and time.monotonic() < entry[0] + LIFETIME:
            return entry[1]
        fetched = self._fetching.setdefault(here, asyncio.Event())
        try:
            return self._keep(key, await fetch())
        finally:
            self._fetching.pop(here, None)
            fetched.set()

    def forget(self, key: Hashable) -> None:
        self._entries.pop(key, None)

    def _keep(self, key: Hashable, value: T) -> T:
        if len(self._entries) >= MAX_ENTRIES:
            self._entries.clear()
        self._entries[key] = (time.monotonic(), value)
        return value
