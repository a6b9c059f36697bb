"""Print the table of docs/performance.md. Name some benchmarks to run only those."""

import argparse
import os
import platform
import sys

from benchmarks import (
    batch,
    calls,
    chat,
    create,
    evals,
    graphs,
    hedging,
    items,
    limits,
    serving,
    storage,
)

BENCHMARKS = {
    "create": create.measure,
    "chains": graphs.measure_chains,
    "branches": graphs.measure_empty_branches,
    "items": items.measure,
    "calls": calls.measure,
    "models": chat.measure_calls,
    "hedging": hedging.measure,
    "limits": limits.measure,
    "evals": evals.measure,
    "serving": serving.measure_cpu,
    "endpoint": chat.measure_endpoint,
    "load": serving.measure_load,
    "batch": batch.measure_cpu,
    "batch-memory": batch.measure_memory,
    "storage": storage.measure,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(BENCHMARKS))
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
    print("| Work | Measured | Against | Ratio | Target |\n|---|---|---|---|---|")
    missed = False
    for name in names:
        for figure in BENCHMARKS[name]():
            print(figure, flush=True)
            missed |= figure.missed
    return int(missed)


sys.exit(main())
