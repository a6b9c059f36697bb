"""Blocking functions, in threads that are reused."""

import asyncio
import threading
from contextvars import ContextVar

import pytest

from fanflow import threads
from fanflow.threads import in_thread
from tests.support.flows import until


@pytest.fixture
def idle(monkeypatch):
    monkeypatch.setattr(threads, "_idle_threads", [])
    return threads._idle_threads


async def test_an_idle_thread_is_reused_without_its_last_context(idle):
    name = ContextVar("name", default="unset")

    def swap():
        before = name.get()
        name.set("set")
        return before, threading.current_thread()

    first = await in_thread(swap)
    until(lambda: idle)
    assert await in_thread(swap) == first == ("unset", first[1])


async def test_no_call_waits_for_a_thread(idle):
    everyone = threading.Barrier(threads.MAX_IDLE_THREADS + 8, timeout=30)
    places = await asyncio.gather(*(in_thread(everyone.wait) for _ in range(everyone.parties)))
    assert sorted(places) == list(range(everyone.parties))
