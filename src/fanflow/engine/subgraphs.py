"""Running a graph as one node of another.

A subgraph returns its whole state, which the outer reducers would add to itself. So the node's
writes are worked out from what the inner graph did.
"""

import math
import operator
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from langchain_core.messages import HumanMessage
from langgraph.pregel import Pregel

from fanflow.engine.flow_graph import FlowGraph, graph_model_of, schema_of
from fanflow.engine.schema import Schema
from fanflow.graph.model import Edge
from fanflow.state.channels import ITEM, SHOWN_TO_NODES, WRITE_LOG, Write
from fanflow.state.merging import is_tagged, tagged, this_run
from fanflow.state.reading import item_text

AnyGraph = Pregel[Any, Any, Any, Any]

ITEM_ID = "__item__"


async def embedded_writes(graph: AnyGraph, outer: Schema, state: Mapping[str, Any]) -> list[Write]:
    if isinstance(graph, FlowGraph):
        return await _journal(graph, outer, state)
    final = await graph.ainvoke({key: state[key] for key in (*outer.keys, "item") if key in state})
    return [
        (key, _growth(outer, key, state.get(key), value))
        for key, value in final.items()
        if key in outer.channels and (key not in state or value != state[key])
    ]


async def item_writes(graph: AnyGraph, outer: Schema, state: Mapping[str, Any]) -> list[Write]:
    """In a fan_out, the item replaces a graph's question, unless its state has a key for that."""
    if "messages" not in outer.channels or _expects_an_item(graph):
        return await embedded_writes(graph, outer, state)
    question = HumanMessage(item_text(state[ITEM]), id=ITEM_ID)
    inner = {key: value for key, value in state.items() if key != ITEM}
    inner["messages"] = [question, *this_run(state)[1:]]
    writes = await embedded_writes(graph, outer, inner)
    return [
        (key, [each for each in value if getattr(each, "id", None) != ITEM_ID])
        if key == "messages" and isinstance(value, list)
        else (key, value)
        for key, value in writes
    ]


def _expects_an_item(graph: AnyGraph) -> bool:
    links = graph_model_of(graph).links if isinstance(graph, FlowGraph) else ()
    has_own_items = any(isinstance(link, Edge) and link.items for link in links)
    return "item" in graph.channels and not has_own_items


async def _journal(graph: FlowGraph, outer: Schema, state: Mapping[str, Any]) -> list[Write]:
    inner = schema_of(graph)
    final = await graph.ainvoke(
        {key: inner.replacing(key, state[key]) for key in inner.channels if key in state},
        output_keys=[*inner.channels, WRITE_LOG],
        _lent={key: state[key] for key in ("item", ITEM, *SHOWN_TO_NODES) if key in state},
    )
    writes = [write for write in (final or {}).get(WRITE_LOG, ()) if write[0] in outer.channels]
    return outer.compact(
        (key, value if outer.has_reducer(key) else final[key])
        for key, value in inner.compact(writes)
    )


def _growth(outer: Schema, key: str, before: Any, after: Any) -> Any:
    """What a plain LangGraph graph added to a key: the write that takes it to `after`."""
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
    with suppress(Exception):  # The user's reducer may take only whole values.
        if is_same(outer.after({key: before}, [(key, added)])[key], after):
            return added
    return after


def as_branch_answer(source: str, writes: list[Write]) -> list[Write]:
    """A whole flow as a branch: its `output` is its tagged answer, and its own tags stay inside."""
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
