"""Calling the user's functions, sync or async."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from typing import Any

from langgraph.types import Send

from fanflow.errors import WiringError, did_you_mean
from fanflow.graph.model import Route, quoted


async def call(function: Callable[[Any], Any], state: Mapping[str, Any]) -> Any:
    if any(map(inspect.iscoroutinefunction, (function, type(function).__call__))):
        return await function(state)
    result = await _in_thread(function, state)
    return await result if inspect.isawaitable(result) else result


async def _in_thread(function: Callable[[Any], Any], state: Mapping[str, Any]) -> Any:
    """A thread each, not a pool: a pool caps the overlap, and its stuck threads block exit."""
    outcome: Future[Any] = Future()

    def work() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(function(state))
            except StopIteration as error:  # An asyncio future refuses this one, and would hang.
                failure = RuntimeError("the function raised StopIteration")
                failure.__cause__ = error
                outcome.set_exception(failure)
            except BaseException as error:
                outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
    return await asyncio.wrap_future(outcome)


async def choose_any(route: Route, state: Mapping[str, Any]) -> list[str]:
    """The nodes that a router picks: one, several or none."""
    picked = await call(route.router, state)
    if _is_key(route, picked):
        return [route.choices[picked]]
    several = isinstance(picked, Iterable) and not isinstance(picked, str | Mapping)
    keys = picked if several else [picked]
    return [] if picked is None else list(dict.fromkeys(_target(route, key) for key in keys))


async def choose_one(route: Route, state: Mapping[str, Any]) -> str:
    targets = await choose_any(route, state)
    if len(targets) != 1:
        raise WiringError(
            f"the router after {quoted(route.source)} chose {len(targets)} targets, not one",
            code="INVALID_ROUTE",
            hint='to pick several or none, let them meet at a node with node_kind="merge"',
            at=route.at,
        )
    return targets[0]


def _is_key(route: Route, key: object) -> bool:
    try:
        return key in route.choices
    except TypeError:  # It cannot be hashed.
        return False


def _target(route: Route, key: Any) -> str:
    if _is_key(route, key):
        return route.choices[key]
    known = [str(each) for each in route.choices]
    hint = did_you_mean(str(key), known) or f"return one of {', '.join(known)}"
    raise WiringError(
        f"the router after {quoted(route.source)} returned {key!r}, not one of its targets",
        code="UNKNOWN_NODE",
        hint="return names; for one branch an item, use fan_out" if isinstance(key, Send) else hint,
        at=route.at,
    )
