"""Finds the objects that a graph's code refers to, such as its models, without running it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType

from fanflow.graph.model import GraphModel


def referenced_by(model: GraphModel) -> Iterator[object]:
    """Yield each object that a graph's nodes and routers name, or reach through their helpers.

    What they create or look up as they run is not found.
    """
    seen: dict[int, object] = {}  # The values keep the ids from being reused.
    pending: list[object] = [model]
    while pending:
        if id(value := pending.pop()) not in seen:
            seen[id(value)] = value
            yield value
            pending += reversed([*_parts_of(value)])


def _parts_of(value: object) -> Iterable[object]:
    match value:
        case FunctionType():
            return _used_by(value)
        case MethodType():
            return value.__func__, value.__self__
        case partial():
            return value.func, value.args, value.keywords
        case dict():
            return value.values()
        case list() | tuple():
            return value
        case type():
            return ()
    fields = getattr(value, "__dict__", {})
    if isinstance(model := fields.get("_model"), GraphModel):  # A built graph, used as a node.
        return [model]
    return fields.values() if is_dataclass(value) or callable(value) else ()


def _used_by(function: FunctionType) -> Iterator[object]:
    """Yield a function's defaults, its closure, and the globals and modules' values that it names.

    Another package's functions are left out, or this would search every library.
    """
    yield from (function.__defaults__, function.__kwdefaults__)
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            yield cell.cell_contents
    names, package = _names_in(function.__code__), _package_of(function.__module__)
    named = [function.__globals__.get(name) for name in names]
    modules = [each for each in named if isinstance(each, ModuleType)]
    for each in [*named, *(vars(module).get(name) for module in modules for name in names)]:
        if not isinstance(each, FunctionType) or _package_of(each.__module__) == package:
            yield each


def _names_in(code: CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]


def _package_of(module: str | None) -> str:
    return (module or "").partition(".")[0]
