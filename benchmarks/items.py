"""A fan_out of 10,000 items against one of 1,000, whose tagged answers are all merged."""

import asyncio
import time
import tracemalloc
from collections.abc import Iterator
from functools import partial

from benchmarks.figures import Figure, medians
from fanflow import (
    END,
    START,
    FlowState,
    GraphBuilder,
    Update,
    branch_results,
    merge_results,
    tagged,
)

SIZES = (10_000, 1_000)


class Numbers(FlowState, total=False):
    numbers: list[int]
    item: int


async def _worker(state: Numbers) -> Update:
    return tagged("worker", str(state["item"]))


GRAPH = (
    GraphBuilder(Numbers)
    .node("worker", _worker)
    .node("merge", lambda state: merge_results(branch_results(state)), node_kind="merge")
    .fan_out(START, lambda state: state["numbers"], "worker")
    .edge("worker", "merge")
    .edge("merge", END)
    .build()
)


def measure() -> Iterator[Figure]:
    many, few = medians(5, *(partial(_seconds, size) for size in SIZES))
    yield Figure("`fan_out` of 10,000 items, time", "s", many, few, "1,000 items", 15)
    many, few = medians(3, *(partial(_peak_megabytes, size) for size in SIZES))
    yield Figure("The same, peak memory allocated", "MB", many, few, "1,000 items", 15)


def _seconds(size: int) -> float:
    start = time.perf_counter()
    state = asyncio.run(GRAPH.ainvoke({"numbers": list(range(size))}))
    assert len(state["output"]["output_data"]["results"]) == size
    return time.perf_counter() - start


def _peak_megabytes(size: int) -> float:
    tracemalloc.start()
    _seconds(size)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6
