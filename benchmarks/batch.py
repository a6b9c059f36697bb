"""`flow batch` on SQLite: its CPU beside that of the same flow when served, and its memory."""

import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.figures import Figure, medians
from benchmarks.servers import running
from benchmarks.serving import MERGED, served_cpu_ms
from fanflow.batch.inputs import BatchFile
from fanflow.batch.results import RowResult
from fanflow.batch.store import open_store

ROWS = 1_000
GRAPH = f"""\
import sys

sys.path.append({str(Path(__file__).resolve().parents[1])!r})
from benchmarks.servers import shouting_graph as build_graph
"""
# The flow is new to a store that `_peak_megabytes` has filled.
ARGUMENTS = ["batch", "in.csv", "--out", "out.csv", "--if-changed", "keep"]
COMMAND = [sys.executable, "-m", "fanflow", *ARGUMENTS]


def measure_cpu() -> Iterator[Figure]:
    for at_once in (8, 50):
        with running("flow") as server:
            served = partial(served_cpu_ms, *server, at_once)
            ours, theirs = medians(3, partial(_row_cpu_ms, at_once), served)
        yield Figure(f"Batch, {at_once} at once, CPU per row", "ms", ours, theirs, "served", 1)


def measure_memory() -> Iterator[Figure]:
    small, large = _peak_megabytes(10_000), _peak_megabytes(100_000)
    yield Figure("Batch, peak memory with 100,000 rows", "MB", large, small, "with 10,000", 1.1)


def _row_cpu_ms(concurrency: int) -> float:
    """A batch of one row is subtracted, as the server's start-up is not counted either."""
    return (_cpu_seconds(ROWS + 1, concurrency) - _cpu_seconds(1, concurrency)) * 1000 / ROWS


def _cpu_seconds(rows: int, concurrency: int) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with _project(rows):
        command = [*COMMAND, "--concurrency", str(concurrency)]
        subprocess.run(command, capture_output=True, check=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def _peak_megabytes(rows: int) -> float:
    """All the rows are read and written, and all but the last 2,000 are finished beforehand."""
    with _project(rows):
        with open_store(Path("out.csv")) as store:
            store.load_rows(BatchFile(Path("in.csv"), "in.csv").hashed_rows())
            for entry in islice(store.entries(), rows - 2_000):
                output = {"output_text": MERGED.format(entry.row.values["input"])}
                store.save(entry, RowResult(status="ok", output=output))
        batch = psutil.Popen(COMMAND, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        peak = 0
        while batch.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, batch.memory_info().rss)
            time.sleep(0.02)
        assert batch.communicate()[0].decode() == f"out.csv: {rows:,} ok\n"
    return peak / 1e6


@contextmanager
def _project(rows: int) -> Iterator[None]:
    with TemporaryDirectory() as folder, chdir(folder):
        Path("app").mkdir()
        Path("app/graph.py").write_text(GRAPH)
        Path("in.csv").write_text("\n".join(["input", *(f"request {n}" for n in range(rows))]))
        yield
