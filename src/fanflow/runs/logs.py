"""One log line for each run and each branch. They hold no question and no answer."""

import time

from fanflow.events import BranchEvent, Event
from fanflow.log import log
from fanflow.runs.run import Run


class RunLog:
    def __init__(self, run: Run) -> None:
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
            _line(subject, event.status, started, event.error, event.at, event.hint)

    def end(self, run: Run) -> None:
        problem = run.problem
        details = (problem.message, problem.at, problem.hint) if problem else ()
        _line(self._subject, run.state, self._started, *details)

    def stop(self) -> None:
        _line(self._subject, "stopped", self._started)


def _line(subject: str, status: str, started: float, *details: str | None) -> None:
    reason = "; ".join(filter(None, details))
    # Quoted, as an agent's words could otherwise pass for lines of ours.
    ending = f": {reason!r}" if reason else ""
    log.info("%s %s in %.2f s%s", subject, status, time.monotonic() - started, ending)
