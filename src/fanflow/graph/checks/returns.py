"""Reading a function's source to see whether it plainly returns an `output` key."""

import ast
import inspect
import linecache
from collections.abc import Iterator
from functools import lru_cache, partial
from types import CodeType

from fanflow.graph.model import Chain
from fanflow.project import place

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def output_return(action: object) -> str | None:
    """The place of such a return. Where the source cannot be read, there is none."""
    if isinstance(action, Chain):
        return next(filter(None, map(output_return, action.steps)), None)
    code = _code_of(action)
    if code is None or not _mentions_output(code):
        return None
    for function in _functions("".join(linecache.getlines(code.co_filename))):
        if _is_source_of(code, function):
            for value in _returned(function):
                if _has_output(value):
                    return place(code.co_filename, value.lineno)
    return None


def _code_of(action: object) -> CodeType | None:
    while isinstance(action, partial):
        action = action.func
    if not callable(action):
        return None
    function = action if inspect.isroutine(action) else type(action).__call__
    return getattr(inspect.unwrap(function), "__code__", None)


def _mentions_output(code: CodeType) -> bool:
    """Most functions do not, which saves parsing their file."""
    return "merge_results" in code.co_names or "'output'" in repr(code.co_consts)


@lru_cache(maxsize=16)
def _functions(source: str) -> list[Function]:
    try:
        return [node for node in ast.walk(ast.parse(source)) if isinstance(node, Function)]
    except SyntaxError:  # The file has been edited since it was imported.
        return []


def _is_source_of(code: CodeType, function: Function) -> bool:
    if isinstance(function, ast.Lambda):  # Several may share a line, so compare columns too.
        body = function.body
        span = (body.lineno, body.end_lineno, body.col_offset, body.end_col_offset)
        return code.co_name == "<lambda>" and span in code.co_positions()
    first_line = min(node.lineno for node in (function, *function.decorator_list))
    return (function.name, first_line) == (code.co_name, code.co_firstlineno)


def _returned(node: ast.AST) -> Iterator[ast.expr]:
    if isinstance(node, ast.Lambda):
        yield node.body
    elif isinstance(node, ast.Return) and node.value:
        yield node.value
    else:
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, Function | ast.ClassDef):
                yield from _returned(child)


def _has_output(value: ast.expr) -> bool:
    match value:
        case ast.Dict(keys=keys):
            return any(isinstance(key, ast.Constant) and key.value == "output" for key in keys)
        case ast.Call(func=ast.Name(id="dict"), keywords=keywords):
            return any(keyword.arg == "output" for keyword in keywords)
        case ast.Call(func=ast.Name(id="merge_results")):
            return True
        case ast.IfExp(body=left, orelse=right) | ast.BinOp(left=left, right=right):
            return _has_output(left) or _has_output(right)
    return False
