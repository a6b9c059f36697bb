"""A script that runs a command, and ends it and its children when the flow's process is gone.

A flow that is killed cannot stop its servers, and not every server exits when its input closes.
Start this as the leader of a process group: `python watchdog.py FLOW_PID COMMAND…`.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

POLL_SECONDS = 0.05
GRACE_SECONDS = 1.0  # The time between SIGTERM and SIGKILL.


def watch(flow_pid: int, command: list[str]) -> None:
    """Run `command` until it or the flow's process exits, and then kill this process group."""
    server = subprocess.Popen(command)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.closerange(0, 2)  # Our copies of the pipes would hide the server's exit from the flow.
    while server.poll() is None and os.getppid() == flow_pid:
        time.sleep(POLL_SECONDS)
    os.killpg(0, signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):
        server.wait(GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    try:
        watch(int(sys.argv[1]), sys.argv[2:])
    except OSError as error:
        sys.exit(f"{sys.argv[2]}: {error.strerror}")
