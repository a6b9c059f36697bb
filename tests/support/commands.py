"""Running `flow` as a user does: in a process of its own."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

FLOW = str(Path(sys.executable).with_name("flow"))


def flow(*args, cwd, stdin="", env=None):
    return subprocess.run(
        [FLOW, *map(str, args)],
        cwd=cwd,
        input=stdin,
        env={**os.environ, **(env or {})},
        capture_output=True,
        encoding="utf-8",
        timeout=120,
        check=False,
    )


@contextmanager
def child_process(command, **options):
    """Start a process, and kill it with all that it started when the block ends.

    `with Popen` alone waits for the process, and so for ever after a failure or a timeout.
    """
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
