"""What a user's function asks for beside the state, by the names that LangGraph uses."""

import inspect
import re
from collections.abc import Callable
from typing import Any

# Each with a pattern for its annotation, which may be a type or the text of one.
EXTRAS = {
    "config": "RunnableConfig",
    "runtime": "Runtime",
    "store": "BaseStore",
    "writer": r"StreamWriter|Callable\[\[typing.Any\], None",
}


def extras_of(function: Callable[..., Any]) -> list[str]:
    try:
        _, *others = inspect.signature(function).parameters.values()
    except ValueError:  # A built-in with no signature to read, or a function with no parameters.
        return []
    return [each.name for each in others if each.name in EXTRAS and _is_asked_for(each)]


def _is_asked_for(parameter: inspect.Parameter) -> bool:
    """A default of the user's own, as in `partial(node, config=mine)`, is left in place."""
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        return False
    if parameter.default is not None:
        return parameter.default is parameter.empty
    if parameter.annotation is parameter.empty:
        return parameter.name != "writer"  # More likely a file's.
    return bool(re.search(EXTRAS[parameter.name], str(parameter.annotation)))
