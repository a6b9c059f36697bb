"""The time to create a project, against importing the two libraries that it cannot do without."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.figures import Figure, medians

FLOW = str(Path(sys.executable).with_name("flow"))
# An installed copy has its bytecode, so a checkout must be allowed to write it.
ENVIRONMENT = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}


def measure() -> Iterator[Figure]:
    created, imported = medians(
        21,
        lambda: _seconds(FLOW, "my-flow", "--template", "flow-parallel", "--yes"),
        lambda: _seconds(sys.executable, "-c", "import typer, copier"),
    )
    yield Figure("Create a project", "s", created, imported, "`import typer, copier`", 1.4)


def _seconds(*command: str) -> float:
    with TemporaryDirectory() as folder:
        start = time.perf_counter()
        subprocess.run(command, cwd=folder, check=True, capture_output=True, env=ENVIRONMENT)
        return time.perf_counter() - start
