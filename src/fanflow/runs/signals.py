"""Hearing of a signal without taking it from whoever else is listening, such as uvicorn."""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def on_signals(callback: Callable[[], object], *signals: int) -> Iterator[None]:
    loop = asyncio.get_running_loop()

    def handle(number: int, frame: FrameType | None) -> None:
        loop.call_soon_threadsafe(callback)
        if callable(handler := earlier[number]):
            handler(number, frame)

    can_listen = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.getsignal(number) for number in signals if can_listen}
    for number in earlier:
        signal.signal(number, handle)
    try:
        yield
    finally:
        for number, handler in earlier.items():
            if signal.getsignal(number) is handle:
                signal.signal(number, handler)
