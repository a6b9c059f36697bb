"""Tells the supervisor whether a child's event loop is blocked, and at which line."""

import asyncio
import ctypes
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.sharedctypes import RawArray, RawValue

from fanflow.project import location_in

BEAT_SECONDS = 0.2
BLOCKED_SECONDS = 2.0
MAX_PLACE_BYTES = 1000


class Heartbeat:
    """The time at which a child's event loop last ran, in memory that both processes share."""

    def __init__(self) -> None:
        self._beat_at = RawValue(ctypes.c_double)
        self._place = RawArray(ctypes.c_char, MAX_PLACE_BYTES)

    @property
    def has_stopped(self) -> bool:
        """Whether the loop should be running, and has not run for BLOCKED_SECONDS."""
        return self._silence > BLOCKED_SECONDS

    @property
    def place(self) -> str | None:
        """The `file:line` of the project's code at which the loop is blocked, if it is known."""
        return bytes(self._place.value).decode(errors="replace") or None

    @contextmanager
    def beating(self) -> Iterator[None]:
        """In the child, beat on the running loop until the `with` ends."""
        self._beat()
        threading.Thread(target=self._find_place, args=[threading.get_ident()], daemon=True).start()
        try:
            yield
        finally:
            self._next_beat.cancel()
            self._beat_at.value = 0

    @property
    def _silence(self) -> float:
        return time.monotonic() - beat_at if (beat_at := float(self._beat_at.value)) else 0

    def _beat(self) -> None:
        self._beat_at.value, self._place.value = time.monotonic(), b""
        self._next_beat = asyncio.get_running_loop().call_later(BEAT_SECONDS, self._beat)

    def _find_place(self, loop_thread: int) -> None:
        """Note the line once for each block, so that it does not jump about in a loop."""
        while True:
            time.sleep(BEAT_SECONDS)
            if self._silence > BLOCKED_SECONDS / 2 and not self.place:
                stack = traceback.extract_stack(sys._current_frames().get(loop_thread))
                place = location_in([(each.filename, each.lineno) for each in stack]) or ""
                self._place.value = place.encode(errors="replace")[:MAX_PLACE_BYTES]
