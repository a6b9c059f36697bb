"""A script that runs a command, and ends it and its children when the flow's process is gone.

A flow that is killed can stop nothing, and not every server exits when its input ends. This is
started as the leader of a process group: `python watchdog.py FLOW_PID COMMAND…`.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

# Both in seconds.
POLL_SECONDS = 0.05
LAST_WORDS = 1.0


def hold(flow: int, command: list[str]) -> None:
    server = subprocess.Popen(command)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.closerange(0, 2)  # Or the flow would not see the server close its ends.
    while server.poll() is None and os.getppid() == flow:
        time.sleep(POLL_SECONDS)
    os.killpg(0, signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):
        server.wait(LAST_WORDS)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    try:
        hold(int(sys.argv[1]), sys.argv[2:])
    except OSError as error:
        sys.exit(f"{sys.argv[2]}: {error.strerror}")
