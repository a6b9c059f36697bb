"""A flow that does what its question says, and keeps a record that any process can read.

    START ─┬─ c ───────┬─ merge ── end ── END
           ├─ a ───────┤
           └─ b1 ─ b2 ─┘      (a chain, named b)

A word such as `hold:a` or `fail:end` in the question tells that step what to do.
"""

import asyncio
import hashlib
import json
import os
import signal
import sys
import time
from pathlib import Path

from langgraph.config import get_config
from langgraph.types import interrupt

from fanflow import (
    END,
    START,
    AgentError,
    AIMessage,
    Card,
    GraphBuilder,
    HumanMessage,
    Join,
    branch_results,
    chain,
    extract_query,
    merge_results,
    tagged,
)
from fanflow.attempt import current_attempt

CARD = Card("scripted", "Does as it is told.")
SECRET = "hunter2-in-an-exception"


def until(condition, seconds=90):
    """The first true value that `condition` gives."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.02)
    return value


def answer_to(question):
    return "\n\n---\n\n".join(f"[{name}]\n{name}: {question}" for name in "cab")


class Stage:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)

    def record(self, question):
        """Each step as it started, and `cut:STEP` for one that was cancelled while held."""
        file = self._file(question, "record")
        return file.read_text().split() if file.exists() else []

    def reached(self, question, step, times=1):
        until(lambda: self.record(question).count(step) >= times)

    def release(self, question):
        self._file(question, "released").touch()

    def build_graph(self, settings=None, *, first="c"):
        return (
            GraphBuilder()
            .node(first, self._branch("c", "c"))
            .node("a", self._branch("a", "a"))
            .node("b", chain(self._first_half, self._branch("b2", "b")))
            .node("merge", self._merge, join=Join(require=1))
            .node("end", self._end)
            .edge(START, first)
            .edge(START, "a")
            .edge(START, "b")
            .edge([first, "a", "b"], "merge")
            .edge("merge", "end")
            .edge("end", END)
            .build()
        )

    def _branch(self, step, source):
        async def branch(state):
            return tagged(source, f"{source}: {await self._act(step, extract_query(state))}")

        return branch

    async def _first_half(self, state):
        await self._act("b1", extract_query(state))

    async def _merge(self, state):
        return merge_results(branch_results(state))

    async def _end(self, state):
        question = extract_query(state)
        if "chunks" in question.split():
            current_attempt.get().send_chunk("first ")
        await self._act("end", question)
        if "chunks" in question.split():
            current_attempt.get().send_chunk("second")
            return {"output": {"output_text": "first second", "output_data": {"n": 2}}}
        if "recall" in question.split():
            asked = [each.text for each in state["messages"] if isinstance(each, HumanMessage)]
            return {"output": {"output_text": " | ".join(asked)}}
        if "attached" in question.split() or not question:
            return {"output": {"output_text": json.dumps(state["metadata"])}}
        return {"messages": [AIMessage("done")]}

    async def _act(self, step, question):
        self._note(question, step)
        orders = {word.partition(":")[0] for word in question.split() if word.endswith(f":{step}")}
        said = interrupt(f"What should {step} say?") if "ask" in orders else question
        if "twice" in orders:
            said += " and " + interrupt({"step": step, "choices": [1, 2]})
        if "number" in orders:
            said = repr(interrupt("How many?", response_schema=int) + 1)
        if "hold" in orders:
            await self._hold(step, question)
        if "block" in orders:
            until(self._file(question, "released").exists)
        if "write" in orders:
            folder = get_config()["configurable"]["artifacts_dir"]
            folder.mkdir(parents=True)
            (folder / "notes.md").write_text("notes")
        if "die" in orders:
            os.kill(os.getpid(), signal.SIGKILL)
        if "exit" in orders:
            sys.exit(3)
        if "leave" in orders:
            await asyncio.to_thread(sys.exit)
        if "quit" in orders:
            await asyncio.gather(asyncio.to_thread(sys.exit))  # In a task of its own.
        if "fail" in orders:
            raise ValueError(SECRET)
        if "down" in orders:
            raise AgentError(f"{step} is unreachable", hint="start it")
        return said

    async def _hold(self, step, question):
        try:
            while not self._file(question, "released").exists():  # noqa: ASYNC110
                await asyncio.sleep(0.02)
        except asyncio.CancelledError:
            self._note(question, f"cut:{step}")
            raise

    def _note(self, question, word):
        with self._file(question, "record").open("a") as file:
            file.write(f"{word}\n")

    def _file(self, question, kind):
        return self.folder / f"{hashlib.sha256(question.encode()).hexdigest()[:16]}.{kind}"
