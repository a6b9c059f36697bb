"""A script that runs an MCP server, and ends it and its children when the flow's process is gone.

A flow that is killed cannot stop its servers, and not every server exits when its input closes.
It also ends a server that prints too long a line, which the mcp package would buffer without limit.
Start this as the leader of a process group: `python watchdog.py FLOW_PID MAX_BYTES COMMAND…`.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import IO

POLL_SECONDS = 0.05
GRACE_SECONDS = 1.0  # The time between SIGTERM and SIGKILL.
TOO_LARGE = "notifications/fanflow/too_large"  # Sent to the flow in place of such a line.


def watch(flow_pid: int, max_bytes: int, command: list[str]) -> None:
    """Run `command` until it or the flow's process exits, and then kill this process group."""
    server = subprocess.Popen(command, stdout=subprocess.PIPE)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.close(0)  # Our copy of the pipe would hide the server's exit from the flow.
    relay = threading.Thread(target=_relay, args=(server.stdout, max_bytes), daemon=True)
    relay.start()
    while relay.is_alive() and server.poll() is None and os.getppid() == flow_pid:
        relay.join(POLL_SECONDS)
    os.killpg(0, signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):
        server.wait(GRACE_SECONDS)
        relay.join(GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)


def _relay(lines: IO[bytes], max_bytes: int) -> None:
    with suppress(OSError), os.fdopen(1, "wb") as flow:
        while line := lines.readline(max_bytes + 1):
            if len(line) > max_bytes:
                flow.write(b'{"jsonrpc": "2.0", "method": "%b"}\n' % TOO_LARGE.encode())
                return
            flow.write(line)
            flow.flush()


if __name__ == "__main__":
    try:
        watch(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
    except OSError as error:
        sys.exit(f"{sys.argv[3]}: {error.strerror}")
