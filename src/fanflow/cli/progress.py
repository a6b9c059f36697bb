"""A line for each branch, and for each node outside the branches, with the time that it took."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Group
from rich.live import Live
from rich.text import Text

from fanflow.calls.sanitize import harmless
from fanflow.cli.console import err, show_problem
from fanflow.cli.run_output import AnswerText
from fanflow.engine.flow_graph import FlowGraph, model_of
from fanflow.errors import Problem
from fanflow.events import BranchEvent, Chunk, Event, NodeEvent
from fanflow.graph.fan_outs import find_fan_outs

MOST_LINES = 10
COLOURS = {"ok": "green", "running": "cyan", "failed": "red", "timeout": "red", "skipped": "dim"}


class Progress:
    def __init__(self, graph: FlowGraph, answer: AnswerText) -> None:
        model = model_of(graph)
        self._in_branches = {name for fan in find_fan_outs(model) for name in fan.members}
        self._width = max(map(len, model.by_name), default=0)
        self._started: dict[str, float] = {}
        self._missing: dict[str, BranchEvent] = {}
        self._answer = answer
        self._live = ExitStack()
        self._is_answering = False

    @contextmanager
    def showing(self) -> Iterator[None]:
        live = Live(
            console=err, get_renderable=self._running, transient=True, refresh_per_second=10
        )
        self._is_answering = False
        with self._live:
            if err.is_terminal:
                self._live.enter_context(live)
            yield
        self._started.clear()

    def note(self, event: Event) -> None:
        if isinstance(event, Chunk):
            self._live.close()  # Its lines would be drawn over the answer.
            self._is_answering = True
            self._answer.add(event.text)
        elif isinstance(event, BranchEvent):
            self._missing.pop(event.source, None)  # It may do better in a later pass of a loop.
            if event.status in ("failed", "timeout"):
                self._missing[event.source] = event
            self._show(event.source, event.status)
        elif isinstance(event, NodeEvent) and event.node not in self._in_branches:
            self._show(event.name, event.status)

    def warn_of_missing(self) -> None:
        missing, self._missing = list(self._missing.values()), {}
        for each in missing[:MOST_LINES]:
            message = f'no answer from "{each.source}": {harmless(each.error or each.status)}'
            show_problem(Problem("BRANCH_FAILED", message, each.hint, each.at, "warning"))
        if missing[MOST_LINES:]:
            message = f"no answer from {len(missing) - MOST_LINES} more branches"
            show_problem(Problem("BRANCH_FAILED", message, severity="warning"))

    def _show(self, name: str, status: str) -> None:
        if status == "running":
            self._started[name] = time.monotonic()
        else:
            started = self._started.pop(name, time.monotonic())
            if err.is_terminal and not self._is_answering:
                err.print(self._line(name, status, started))

    def _running(self) -> Group:
        running = list(self._started.items())  # A copy, as this runs in the display's thread.
        lines = [self._line(name, "running", started) for name, started in running[:MOST_LINES]]
        if running[MOST_LINES:]:
            lines.append(Text(f"and {len(running) - MOST_LINES} more", "dim"))
        return Group(*lines)

    def _line(self, name: str, status: str, started: float) -> Text:
        return Text.assemble(
            (f"{status:<10}", COLOURS.get(status, "yellow")),
            f"{name:<{self._width + 4}}",
            (f"{time.monotonic() - started:6.2f} s", "dim"),
        )
