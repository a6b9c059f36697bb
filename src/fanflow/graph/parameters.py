"""Inspects a user's function: whether it is async, and which parameters to inject into it."""

import inspect
import re
from collections.abc import Callable
from typing import Any

# Each injectable parameter, with a pattern that matches its annotation as a type or as a string.
INJECTABLE = {
    "config": "RunnableConfig|[dD]ict|Mapping|Any",
    "runtime": "Runtime",
    "store": "BaseStore",
    "writer": r"StreamWriter|Callable\[\[typing.Any\], None",
}


def injected_parameters(function: Callable[..., Any]) -> list[str]:
    """Return the names of the parameters to pass to `function` after the state.

    The names are LangGraph's. A function under a decorator gets only `config`, and only if the
    decorator accepts `**kwargs`, because the decorator may supply the others itself.
    """
    outermost = _params_after_state(function, follow_wrapped=False)
    wrapped = []
    if any(each.kind is each.VAR_KEYWORD for each in outermost):
        wrapped = [each for each in _params_after_state(function) if each.name == "config"]
    named = [each for each in (*outermost, *wrapped) if each.name in INJECTABLE]
    return [each.name for each in named if _wants_injection(each)]


def _params_after_state(function: Callable[..., Any], **options: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function, **options).parameters.values())[1:]
    except ValueError:  # Some built-in functions have no signature.
        return []


def _wants_injection(parameter: inspect.Parameter) -> bool:
    """Return whether to pass a value for this parameter.

    A default that the user set, as in `partial(node, config=mine)`, is not overridden.
    """
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        return False
    if parameter.default is not None:
        return parameter.default is parameter.empty
    if parameter.annotation is parameter.empty:
        return parameter.name != "writer"  # An untyped `writer` is more likely a file writer.
    return bool(re.search(INJECTABLE[parameter.name], str(parameter.annotation)))


def is_async(function: object) -> bool:
    """Return whether `function` is an async function, or an object with an async `__call__`."""
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def is_plain_function(value: object) -> bool:
    """Return whether `value` is callable and not async."""
    return callable(value) and not is_async(value)
