"""Runs a graph as one node of another.

A subgraph returns its whole state. Written as it is, that would make the outer graph's reducers add
the existing values a second time. So the node writes only what the inner graph changed.
"""

import logging
import math
import operator
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import HumanMessage
from langchain_core.runnables.config import merge_configs
from langgraph.config import get_config
from langgraph.pregel import Pregel

from fanflow.engine.flow_graph import FlowGraph, graph_model_of, schema_of
from fanflow.engine.schema import StateSchema
from fanflow.errors import WiringError
from fanflow.graph.model import Edge, Node
from fanflow.state.channels import ITEM, SHOWN_TO_NODES, WRITE_LOG, Write
from fanflow.state.merging import current_run_messages, is_tagged, tagged
from fanflow.state.reading import item_text

AnyGraph = Pregel[Any, Any, Any, Any]

_ITEM_MESSAGE_ID = "__item__"


class PassLimit(BaseCallbackHandler):
    """Stops one run of a plain LangGraph graph before any of its nodes runs in too many steps.

    LangGraph's `recursion_limit` counts the steps of all nodes, and nested graphs inherit it.
    """

    raise_error = run_inline = True

    def __init__(self, node: Node, max_passes: int) -> None:
        self._node, self._max_passes = node, max_passes
        self._graph_run: UUID | None = None
        self._steps: defaultdict[str, set[int]] = defaultdict(set)

    def on_chain_start(self, *_: Any, **run: Any) -> None:
        if self._graph_run is None:
            self._graph_run = run["run_id"]
        elif run["parent_run_id"] == self._graph_run:
            steps = self._steps[run["metadata"]["langgraph_node"]]
            steps.add(run["metadata"]["langgraph_step"])
            if len(steps) > self._max_passes:
                loop = f'the loop inside "{self._node.name}"'
                raise iteration_limit(loop, self._node, self._max_passes)


# LangChain also logs a callback's exception, which would show the limit as a fault of ours.
logging.getLogger("langchain_core.callbacks.manager").addFilter(
    lambda record: PassLimit.__name__ not in (record.args or ())
)


def iteration_limit(loop: str, node: Node, passes: int) -> WiringError:
    """Return the error for a loop that has used up its passes."""
    return WiringError(
        f"{loop} did not end in {passes} passes",
        code="ITERATION_LIMIT",
        hint="increase max_iterations, or make the router leave the loop sooner",
        at=node.at,
    )


async def run_subgraph(
    graph: AnyGraph, outer: StateSchema, state: Mapping[str, Any], limit: PassLimit | None
) -> list[Write]:
    """Invoke a graph on a node's state, and return its writes to the keys of the `outer` state.

    A FlowGraph logs its writes. Those of a plain LangGraph graph are inferred from its final state,
    and `limit` bounds its loops, for which a FlowGraph has its own `max_iterations`.
    """
    if isinstance(graph, FlowGraph):
        return await _run_flow_graph(graph, outer, state)
    given = {key: state[key] for key in (*outer.keys, "item") if key in state}
    callbacks = merge_configs(get_config(), {"callbacks": [limit] if limit else []})["callbacks"]
    final = await graph.ainvoke(given, {"callbacks": callbacks})
    return [
        (key, _inferred_write(outer, key, state.get(key), value))
        for key, value in final.items()
        if key in outer.channels and (key not in state or value != state[key])
    ]


async def run_subgraph_on_item(
    graph: AnyGraph, outer: StateSchema, state: Mapping[str, Any], limit: PassLimit | None
) -> list[Write]:
    """Like `run_subgraph`, but for a graph in a `fan_out`, whose question becomes the item.

    A graph whose state has an `item` key gets the item there, and keeps the flow's question.
    """
    if "messages" not in outer.channels or _expects_an_item(graph):
        return await run_subgraph(graph, outer, state, limit)
    question = HumanMessage(item_text(state[ITEM]), id=_ITEM_MESSAGE_ID)
    inner = {key: value for key, value in state.items() if key != ITEM}
    inner["messages"] = [question, *current_run_messages(state)[1:]]
    writes = await run_subgraph(graph, outer, inner, limit)
    return [
        (key, [each for each in value if getattr(each, "id", None) != _ITEM_MESSAGE_ID])
        if key == "messages" and isinstance(value, list)
        else (key, value)
        for key, value in writes
    ]


def as_branch_answer(source: str, writes: list[Write]) -> list[Write]:
    """Return a subgraph's writes with its `output` as the tagged answer of the branch `source`.

    The tagged messages of the subgraph's own branches are dropped.
    """
    written = dict(writes)
    if "output" not in written:
        return writes
    untagged = [
        (key, [each for each in value if not is_tagged(each)])
        if key == "messages" and isinstance(value, list)
        else (key, value)
        for key, value in writes
        if key != "output"
    ]
    return [*untagged, *tagged(source, written["output"]).items()]


def _expects_an_item(graph: AnyGraph) -> bool:
    """Return whether a graph has an `item` key that is not for a `fan_out` of its own."""
    links = graph_model_of(graph).links if isinstance(graph, FlowGraph) else ()
    has_own_items = any(isinstance(link, Edge) and link.items for link in links)
    return "item" in graph.channels and not has_own_items


async def _run_flow_graph(
    graph: FlowGraph, outer: StateSchema, state: Mapping[str, Any]
) -> list[Write]:
    inner = schema_of(graph)
    final = await graph.ainvoke(
        {key: inner.overwriting(key, state[key]) for key in inner.channels if key in state},
        output_keys=[*inner.channels, WRITE_LOG],
        _inherited={key: state[key] for key in ("item", ITEM, *SHOWN_TO_NODES) if key in state},
    )
    writes = [write for write in (final or {}).get(WRITE_LOG, ()) if write[0] in outer.channels]
    return outer.compact(
        (key, value if outer.has_reducer(key) else final[key])
        for key, value in inner.compact(writes)
    )


def _inferred_write(outer: StateSchema, key: str, before: Any, after: Any) -> Any:
    """Return the write that takes a key from `before` to `after` under its outer reducer."""
    if before is None or not outer.has_reducer(key):
        return after
    if isinstance(after, list | tuple | str) and after[: len(before)] == before:
        added: Any = after[len(before) :]
    elif isinstance(after, int | float) and isinstance(before, int | float):
        added = after - before
    elif isinstance(after, dict) and isinstance(before, dict):
        added = {name: new for name, new in after.items() if (name, new) not in before.items()}
    else:
        return after
    is_same = math.isclose if isinstance(added, float) else operator.eq
    with suppress(Exception):  # The user's reducer may reject a partial value.
        if is_same(outer.apply({key: before}, [(key, added)])[key], after):
            return added
    return after
