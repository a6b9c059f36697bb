"""A function written for LangGraph is given what it asks for beside the state."""

from functools import partial, wraps

import pytest
from langchain_core.runnables import RunnableConfig
from langgraph.runtime import Runtime
from langgraph.types import StreamWriter

from fanflow import END, START, InvalidGraph, chain
from tests.support.graphs import THREAD, fan, logs, wired


def thread_in(config):
    return {"note": config["configurable"]["thread_id"]}


async def optional(state, config: RunnableConfig | None = None):
    return thread_in(config)


def by_keyword(state, *, config: "RunnableConfig"):
    return thread_in(config)


def with_own_type(state, config: int | None = None, writer=None):
    return {"note": f"{config} {writer}"}


def keeping_it_out(node):
    return wraps(node)(lambda state: node(state))


def with_a_store(node):
    return wraps(node)(lambda *args, **options: node(*args, store="mine", **options))


def as_a_dict(state, config: dict | None = None, store=None):
    return {"note": f"{config and thread_in(config)['note']} {store}"}


@pytest.mark.parametrize("around", [lambda node: node, chain])
@pytest.mark.parametrize(
    ("node", "note"),
    [
        (lambda state, config: thread_in(config), "t"),
        (lambda state, config=None: thread_in(config), "t"),
        (optional, "t"),
        (by_keyword, "t"),
        (partial(lambda state, config: {"note": config}, config="mine"), "mine"),
        (with_own_type, "None None"),
        (as_a_dict, "t None"),
        (keeping_it_out(as_a_dict), "None None"),
        (with_a_store(as_a_dict), "t mine"),
    ],
)
async def test_a_node_gets_the_config_unless_it_has_its_own(node, note, around):
    for builder in (wired("START a END", a=around(node)), fan(a=around(node), b=logs("b"))):
        assert (await builder.build().ainvoke({}, THREAD))["note"] == note


async def test_a_router_and_the_items_get_it_too():
    graph = (
        wired("w j END, t", t=logs("t"))
        .conditional_edge(START, lambda state, config: thread_in(config)["note"], ["t", END])
        .fan_out("t", lambda state, config: [thread_in(config)] * 2, "w")
    )
    assert (await graph.build().ainvoke({}, THREAD))["log"] == ["t", "w", "w", "j"]


async def test_a_node_gets_the_runtime_the_store_and_the_writer():
    def node(state, runtime: Runtime, store, writer: StreamWriter = None):
        writer([runtime.context, store])

    graph = wired("START a END", a=node).build()
    said = [each async for each in graph.astream({}, context={"user": 7}, stream_mode="custom")]
    assert said == [[{"user": 7}, None]]


def test_any_other_parameter_is_refused():
    with pytest.raises(InvalidGraph, match="after that only config, runtime, store, writer"):
        wired("START a END", a=lambda state, settings: None).build()
