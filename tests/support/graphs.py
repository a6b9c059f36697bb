"""Small graphs in which every node appends its own name to `log`."""

import asyncio
import operator
from itertools import pairwise
from typing import Annotated

from fanflow import END, START, FlowState, GraphBuilder, branch_results, merge_results, tagged

THREAD = {"configurable": {"thread_id": "t"}}


class Logged(FlowState, total=False):
    log: Annotated[list[str], operator.add]
    note: str


def logs(name, saw=None):
    async def node(state):
        if saw is not None:
            saw[name] = state["log"]
        return {"log": [name]}

    return node


def answers(name, text=None):
    async def node(state):
        return {"log": [name], **tagged(name, text or f"from {name}")}

    return node


def fails(message="broken"):
    async def node(state):
        raise ValueError(message)

    return node


class Hangs:
    """A node that never ends by itself."""

    def __init__(self):
        self.started = asyncio.Event()
        self.cancelled = False

    async def __call__(self, state):
        self.started.set()
        try:
            await asyncio.Event().wait()
        finally:
            self.cancelled = True


def after(event, node):
    async def waiting(state):
        await event.wait()
        return await node(state)

    return waiting


async def merge(state):
    return {"log": ["j"], **merge_results(branch_results(state))}


def wired(paths, *, join=None, options=None, state=Logged, **nodes):
    """A builder from text such as "START p x j END, p y j". The node `j` is the merge."""
    paths = [path.split() for path in paths.split(",")]
    ends = {"START": START, "END": END}
    builder = GraphBuilder(state)
    for name in dict.fromkeys([*nodes, *(name for path in paths for name in path)]):
        extra = (options or {}).get(name, {})
        if name == "j":
            builder.node(name, nodes.get(name, merge), node_kind="merge", join=join, **extra)
        elif name not in ends:
            builder.node(name, nodes.get(name) or logs(name), **extra)
    for path in paths:
        for source, target in pairwise(path):
            builder.edge(ends.get(source, source), ends.get(target, target))
    return builder


def fan(*, join=None, options=None, j=merge, **branches):
    """START -> p -> each branch -> j -> END."""
    paths = ", ".join(["START p", *(f"p {name} j" for name in branches), "j END"])
    return wired(paths, join=join, options=options, **branches, j=j)


async def run(builder, **options):
    return await builder.build(**options).ainvoke({"log": []})


def data(state):
    return state["output"]["output_data"]
