"""The supervisor's side of a child process."""

import multiprocessing
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path

from fanflow.dev.loading import LoadOutcome
from fanflow.errors import Problem

QUIT_WAIT = 5.0  # Seconds.

if sys.platform == "win32":
    PROCESSES = multiprocessing.get_context("spawn")
else:
    PROCESSES = multiprocessing.get_context("forkserver")


class Child:
    """It serves the project as it is now or, given `storage`, only the runs that are stored."""

    def __init__(self, storage: bytes | None = None) -> None:
        self.outcome: LoadOutcome | None = None
        self.written: set[Path] = set()
        """The files that the project wrote as it loaded."""
        self._requests, self._is_retired = 0, False
        self._line, far_end = PROCESSES.Pipe()
        with far_end:
            self._process = PROCESSES.Process(target=_serve, args=(far_end, storage))
            self._process.start()

    def hear(self) -> None:
        """Take in what it has said, and whether it has died."""
        is_alive = self._process.is_alive()
        with suppress(EOFError, OSError):
            while self._line.poll():
                if isinstance(news := self._line.recv(), LoadOutcome):
                    self.outcome = news
                else:
                    self.written.add(news)
        if not is_alive and (self.outcome is None or self.outcome.port):
            message = f"the flow's process ended, with status {self._process.exitcode}"
            hint = "look at the terminal, and for code that exits or runs out of memory"
            self.outcome = LoadOutcome([Problem("PROJECT_ERROR", message, hint)])

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1
            self._hang_up_if_done()

    def retire(self) -> None:
        """It exits once its requests and its runs have ended."""
        self._is_retired = True
        self._hang_up_if_done()

    def _hang_up_if_done(self) -> None:
        if self._is_retired and not self._requests:
            self._line.close()


def _serve(line: Connection, storage: bytes | None) -> None:
    from fanflow.dev.child import serve  # The runtime.

    serve(line, storage)


def start_fork_server() -> None:
    if sys.platform != "win32":
        from multiprocessing import forkserver

        forkserver.set_forkserver_preload(["fanflow.dev.preloaded"])
        # Inherited, so that Ctrl-C during the imports prints no traceback.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        forkserver.ensure_running()
        signal.signal(signal.SIGINT, handler)


def stop_children() -> None:
    children, deadline = multiprocessing.active_children(), time.monotonic() + QUIT_WAIT
    for child in children:
        child.terminate()
    for child in children:
        child.join(deadline - time.monotonic())
        child.kill()
        child.join()
