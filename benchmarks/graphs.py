"""What a fan-out costs, against the same one in plain LangGraph."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph

from benchmarks.figures import Figure, medians
from fanflow import END, START, FlowState, GraphBuilder, chain

Step = Callable[[FlowState], Awaitable[None]]
CHAINS_MS = {"a": (300, 20, 20), "b": (20, 300, 20), "c": (20, 20, 300)}


def measure_chains() -> Iterator[Figure]:
    branches = {name: [*map(_sleeper, steps)] for name, steps in CHAINS_MS.items()}
    ours = _ours({name: chain(*steps) for name, steps in branches.items()})
    graphs = (ours.build(), ours.build(InMemorySaver()), _plain(branches))
    unstored, stored, plain = _timed(11, graphs, time.perf_counter, runs=1)
    path = max(map(sum, CHAINS_MS.values()))
    yield Figure("Three uneven chains, wall time", "ms", unstored, path, "critical path", 1.04)
    yield Figure("The same, each step checkpointed", "ms", stored, path, "critical path")
    yield Figure("The same on plain LangGraph edges", "ms", plain, path, "critical path")


def measure_empty_branches() -> Iterator[Figure]:
    names = [f"branch_{number}" for number in range(8)]
    graphs = (_ours(dict.fromkeys(names, _nothing)).build(), _plain({n: [_nothing] for n in names}))
    ours, plain = _timed(21, graphs, time.process_time, runs=50)
    yield Figure("8 empty branches and a join, CPU per run", "ms", ours, plain, "LangGraph", 1.5)


def _ours(branches: dict[str, Any]) -> GraphBuilder:
    builder = GraphBuilder().node("join", _nothing, node_kind="merge").edge("join", END)
    for name, action in branches.items():
        builder.node(name, action).edge(START, name).edge(name, "join")
    return builder


def _plain(branches: dict[str, list[Step]]) -> Any:
    graph = StateGraph(FlowState).add_node("join", _nothing).add_edge("join", END)
    lasts = []
    for branch, steps in branches.items():
        names = [f"{branch}_{number}" for number in range(len(steps))]
        for name, step in zip(names, steps, strict=True):
            graph.add_node(name, step)
        for edge in pairwise([START, *names]):
            graph.add_edge(*edge)
        lasts.append(names[-1])
    return graph.add_edge(lasts, "join").compile()


def _timed(rounds: int, graphs: Any, clock: Callable[[], float], *, runs: int) -> list[float]:
    async def milliseconds(graph: Any) -> float:
        config = {"configurable": {"thread_id": str(time.time_ns())}} if graph.checkpointer else {}
        start = clock()
        for _ in range(runs):
            await graph.ainvoke({"messages": []}, config)
        return (clock() - start) * 1000 / runs

    with asyncio.Runner() as runner:
        return medians(rounds, *(partial(lambda g: runner.run(milliseconds(g)), g) for g in graphs))


async def _nothing(state: FlowState) -> None:
    pass


def _sleeper(milliseconds: int) -> Step:
    async def sleep(state: FlowState) -> None:
        await asyncio.sleep(milliseconds / 1000)

    return sleep
