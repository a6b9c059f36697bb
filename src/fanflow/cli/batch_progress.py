"""What `flow batch` shows while it runs: one line of progress, and each kind of problem once."""

import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import timedelta

from rich.live import Live
from rich.text import Text

from fanflow.batch.results import RowResult, Status
from fanflow.batch.store import Entry
from fanflow.calls.sanitize import strip_control_characters
from fanflow.cli.console import err, show_problem, warn
from fanflow.errors import Problem
from fanflow.events import BranchEvent, Event
from fanflow.merges.vote_result import VoteResult
from fanflow.runs.background import periodic_job
from fanflow.usage import NO_USAGE, Usage, dollars

LOG_SECONDS = 10.0  # The time between two lines of progress when there is no terminal.
MAX_KINDS = 10


class BatchProgress:
    """Follows a batch of `total` rows from the file `name`, of which `kept` had finished before."""

    def __init__(self, name: str, total: int, kept: int, *, has_budget: bool) -> None:
        self._name, self._total, self._kept, self._has_budget = name, total, kept, has_budget
        self._statuses = Counter[Status | None]()
        self._warnings = Counter[str]()
        self._spent = NO_USAGE
        self._started = time.monotonic()

    @property
    def remaining(self) -> int:
        """The number of rows that have not had their turn."""
        return self._total - self._kept - self._statuses.total()

    @asynccontextmanager
    async def showing(self) -> AsyncIterator[None]:
        """Keep the line up to date on a terminal, or else print it now and then."""

        async def print_line() -> None:
            if time.monotonic() >= self._started + LOG_SECONDS:
                err.print(self._line())

        try:
            if err.is_terminal:
                with Live(console=err, get_renderable=self._line, transient=True):
                    yield
            else:
                async with periodic_job(print_line, LOG_SECONDS):
                    yield
        finally:
            self._show_totals()

    def note_row(self, entry: Entry, result: RowResult, problem: Problem | None) -> None:
        """Count a row that has ended or paused."""
        self._statuses[result.status] += 1
        at = f"{self._name}:{entry.row.line}"
        vote = VoteResult.read((result.output or {}).get("output_data"))
        if problem:
            if problem.at != at:
                problem = replace(problem, message=f"the row at {at} failed: {problem.message}")
            self._warn_once(f"rows failed with {problem.code}", problem)
        elif vote and vote.warnings:
            hint = 'add an arbiter, or have a person decide with otherwise="ask"'
            self._warn_once("votes were tied", Problem("TIE", vote.warnings[0], hint, at))

    def note_event(self, event: Event) -> None:
        """Count a branch that gave no answer, as its row may be `ok` without it."""
        if isinstance(event, BranchEvent) and event.status in ("failed", "timeout"):
            message = f'no answer from "{event.source}": {event.error or event.status}'
            problem = Problem("BRANCH_FAILED", message, event.hint, event.at)
            self._warn_once(f'times there was no answer from "{event.source}"', problem)

    def note_usage(self, usage: Usage) -> None:
        """Count what a row has used."""
        if self._has_budget and usage.has_unknown_cost and not self._spent.has_unknown_cost:
            warn("--max-cost cannot count the calls whose price is unknown")
        self._spent += usage

    def note_stop(self, rows: int) -> None:
        """Say that the batch waits for the rows under way."""
        err.print(f"Waiting for the rows under way ({rows}). Ctrl-C again leaves them.")

    def _line(self) -> Text:
        done, elapsed = self._statuses.total(), time.monotonic() - self._started
        parts = [f"{self._kept + done:,} of {self._total:,} rows"]
        parts += [f"{n:,} {each}" for each in ("failed", "paused") if (n := self._statuses[each])]
        if self._spent.calls:
            cost = self._spent.cost
            parts.append("cost unknown" if cost is None else f"{dollars(cost)} so far")
        if done:
            parts.append(f"{timedelta(seconds=round(self.remaining * elapsed / done))} left")
        return Text(", ".join(parts))

    def _warn_once(self, kind: str, problem: Problem) -> None:
        if kind not in self._warnings:
            if len(self._warnings) >= MAX_KINDS:
                return
            message = strip_control_characters(problem.message)
            show_problem(replace(problem, message=message, severity="warning"))
        self._warnings[kind] += 1

    def _show_totals(self) -> None:
        for kind, count in self._warnings.items():
            if count > 1:
                warn(f"{count:,} {kind}")
        if self._spent.calls:
            err.print(f"Used: {self._spent}", style="dim")
