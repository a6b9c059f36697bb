"""One log line for each run and each branch. They hold no question and no answer."""

import time

from fanflow.events import BranchEvent, Event
from fanflow.log import log
from fanflow.runs.run import Run
from fanflow.usage import total


class RunLog:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._subject = f"run {run.id}"
        self._started = time.monotonic()
        self._branches: dict[str, float] = {}

    def note(self, event: Event) -> None:
        if not isinstance(event, BranchEvent):
            return
        if event.status == "running":
            self._branches[event.source] = time.monotonic()
        else:
            started = self._branches.pop(event.source, time.monotonic())
            subject = f"{self._subject} branch {event.source}"
            _line(subject, event.status, started, "", event.error, event.at, event.hint)

    def end(self, run: Run) -> None:
        problem = run.problem
        details = (problem.message, problem.at, problem.hint) if problem else ()
        _line(self._subject, run.state, self._started, _used(run), *details)

    def stop(self) -> None:
        _line(self._subject, "stopped", self._started, _used(self._run))


def _used(run: Run) -> str:
    return f" ({total(run.usage.values())})" if run.usage else ""


def _line(subject: str, status: str, started: float, used: str, *details: str | None) -> None:
    reason = "; ".join(filter(None, details))
    # Quoted, as an agent's words could otherwise pass for lines of ours.
    ending = f": {reason!r}" if reason else ""
    log.info("%s %s in %.2f s%s%s", subject, status, time.monotonic() - started, used, ending)
