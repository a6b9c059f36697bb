"""Running `flow` as a user does: in a process of its own."""

import os
import subprocess
import sys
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
