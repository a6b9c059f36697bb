"""Calls the user's node and router functions, whether they are sync or async."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from langgraph.config import get_config, get_stream_writer
from langgraph.runtime import get_runtime
from langgraph.types import Send

from fanflow.errors import WiringError, did_you_mean
from fanflow.graph.model import Route, quote_node
from fanflow.graph.parameters import injected_parameters, is_async
from fanflow.threads import in_thread

# What a function is given, besides the state, if it has a parameter of that name.
_INJECTED_ARGUMENTS: dict[str, Callable[[], object]] = {
    "config": get_config,
    "runtime": get_runtime,
    "store": lambda: get_runtime().store,
    "writer": get_stream_writer,
}


def as_async_node(function: Callable[..., Any]) -> Callable[[Mapping[str, Any]], Awaitable[Any]]:
    """Wrap a user's function as an async function of the state alone. A sync one runs in a thread.

    Reading the signature is slow, so keep the result if it will be called often.
    """
    wanted, is_coroutine = injected_parameters(function), is_async(function)

    async def call(state: Mapping[str, Any]) -> Any:
        extras = {name: _INJECTED_ARGUMENTS[name]() for name in wanted}
        if is_coroutine:
            return await function(state, **extras)
        result = await in_thread(function, state, **extras)
        return await result if inspect.isawaitable(result) else result

    return call


async def choose_any(route: Route, state: Mapping[str, Any]) -> list[str]:
    """Call a router, and return the nodes that it picks: one, several or none."""
    picked = await as_async_node(route.router)(state)
    if _is_key(route, picked):
        return [route.choices[picked]]
    several = isinstance(picked, Iterable) and not isinstance(picked, str | Mapping)
    keys = picked if several else [picked]
    return [] if picked is None else list(dict.fromkeys(_target(route, key) for key in keys))


async def choose_one(route: Route, state: Mapping[str, Any]) -> str:
    """Call a router that must pick exactly one node, and return that node."""
    targets = await choose_any(route, state)
    if len(targets) != 1:
        raise WiringError(
            f"the router after {quote_node(route.source)} chose {len(targets)} targets, not one",
            code="INVALID_ROUTE",
            hint='to pick several or none, make its targets meet at a node with node_kind="merge"',
            at=route.at,
        )
    return targets[0]


def _is_key(route: Route, key: object) -> bool:
    try:
        return key in route.choices
    except TypeError:  # The key is unhashable, such as a list of keys.
        return False


def _target(route: Route, key: Any) -> str:
    if _is_key(route, key):
        return route.choices[key]
    known = [str(each) for each in route.choices]
    hint = did_you_mean(str(key), known) or f"return one of {', '.join(known)}"
    if isinstance(key, Send):
        hint = "return node names; to run a node once for each item, use fan_out"
    raise WiringError(
        f"the router after {quote_node(route.source)} returned {key!r}, not one of its targets",
        code="UNKNOWN_NODE",
        hint=hint,
        at=route.at,
    )
