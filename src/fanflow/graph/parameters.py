"""What a user's function asks for beside the state, by the names that LangGraph uses."""

import inspect
import re
from collections.abc import Callable
from typing import Any

# Each with a pattern for its annotation, which may be a type or the text of one.
EXTRAS = {
    "config": "RunnableConfig|[dD]ict|Mapping|Any",
    "runtime": "Runtime",
    "store": "BaseStore",
    "writer": r"StreamWriter|Callable\[\[typing.Any\], None",
}


def extras_of(function: Callable[..., Any]) -> list[str]:
    """Under a decorator, only `config`, and if it is passed on. It may supply the rest itself."""
    outermost = _after_the_state(function, follow_wrapped=False)
    wrapped = []
    if any(each.kind is each.VAR_KEYWORD for each in outermost):
        wrapped = [each for each in _after_the_state(function) if each.name == "config"]
    named = [each for each in (*outermost, *wrapped) if each.name in EXTRAS]
    return [each.name for each in named if _is_asked_for(each)]


def _after_the_state(function: Callable[..., Any], **options: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function, **options).parameters.values())[1:]
    except ValueError:  # A built-in with no signature to read.
        return []


def _is_asked_for(parameter: inspect.Parameter) -> bool:
    """A default of the user's own, as in `partial(node, config=mine)`, is left in place."""
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        return False
    if parameter.default is not None:
        return parameter.default is parameter.empty
    if parameter.annotation is parameter.empty:
        return parameter.name != "writer"  # More likely a file's.
    return bool(re.search(EXTRAS[parameter.name], str(parameter.annotation)))


def is_async(function: object) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def is_plain_function(given: object) -> bool:
    return callable(given) and not is_async(given)
