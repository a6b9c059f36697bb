"""Adding the imports that new code needs, and removing those that removed code leaves unused."""

import ast
import builtins
import re
import sys
from enum import IntEnum
from itertools import takewhile
from typing import NamedTuple

import libcst as cst
from libcst.helpers import get_full_name_for_node

import fanflow
from fanflow.scaffold.branch import splices
from fanflow.scaffold.branch.draft import Draft
from fanflow.scaffold.branch.python.source import Source, assigned_in, read_source
from fanflow.scaffold.changes import CannotEdit

_NEXT_LINE_IMPORTS = re.compile(r".*\n(from|import) ")
_OPENING_COMMENTS = re.compile(r"((#.*\n)+\r?\n)*")  # Header comments end with a blank line.
# LangGraph's START and END equal fanflow's, so an import of either will do.
_LANGGRAPH_ENDS = re.compile(r"langgraph\..*\.(START|END)")


class _Section(IntEnum):
    DOCSTRING, STANDARD, INSTALLED, OWN, THE_REST = range(5)


class _Order(NamedTuple):
    section: _Section
    is_from: bool = False
    module: str = ""


def required_names(lines: str, package: str) -> dict[str, str | None]:
    """Map each global name that new code uses to the module to import it from, or to None."""
    names = {node.id for node in ast.walk(ast.parse(lines)) if isinstance(node, ast.Name)}
    own = assigned_in(ast.parse(lines)) | vars(builtins).keys()
    modules = {"config": package, **dict.fromkeys(fanflow.__all__, "fanflow")}
    return {name: modules.get(name) for name in sorted(names - own)}


def add_import(draft: Draft, path: str, module: str, name: str) -> None:
    """Add `from module import name` to a file, unless it has that import."""
    source = read_source(draft, path)
    origin = source.imports[name].origin if name in source.imports else ""
    is_ours = origin == f"{module}.{name}" or _LANGGRAPH_ENDS.fullmatch(origin)
    if is_ours and name not in source.definitions:
        return
    if name in source.bound:
        raise CannotEdit(f"`{name}` is not plainly imported from {module} here", at=path)
    for each in source.imports.values():
        if isinstance(each.statement, cst.ImportFrom) and each.origin.rpartition(".")[0] == module:
            index = sum(_rank(alias.evaluated_name) < _rank(name) for alias in each.aliases)
            spans = [source.span(alias) for alias in each.aliases]
            draft[path] = splices.add_item(source.text, spans, index, name)
            return
    draft[path] = _with_line(source, module, f"from {module} import {name}\n")


def drop_unused_imports(draft: Draft, earlier: Source) -> None:
    """Remove imports from fanflow or the project that were used in `earlier` and no longer are."""
    path = earlier.path
    for name in sorted(_used_names(earlier) - _used_names(read_source(draft, path))):
        source = read_source(draft, path)
        found = source.imports.get(name)
        if not (found and found.origin.startswith(("fanflow.", f"{draft.package}."))):
            continue
        if len(found.aliases) > 1:
            spans = [source.span(alias) for alias in found.aliases]
            draft[path] = splices.drop_item(source.text, spans, found.position)
        elif len(found.line.body) == 1:
            draft[path] = _without_line(source.text, source.span(found.line))


def _with_line(source: Source, module: str, line: str) -> str:
    """Insert an import where ruff would sort it, in a new section if necessary."""
    text, body, order = source.text, source.tree.body, _order(module, source, is_from=True)
    earlier = list(takewhile(lambda each: _order_of(each, source) < order, body))
    later = next(iter(body[len(earlier) :]), None)
    if earlier and _order_of(earlier[-1], source).section == order.section:
        return splices.add_lines(text, source.span(earlier[-1]).end, line)
    if later and _order_of(later, source).section == order.section:
        start = source.span(later).start
        return splices.splice(text, start, start, line)
    if earlier:
        end = source.span(earlier[-1]).end
        gap = "" if _NEXT_LINE_IMPORTS.match(text, end) else "\n"
        return splices.add_lines(text, end, gap + line)
    start = next(_OPENING_COMMENTS.finditer(text)).end()
    return splices.splice(text, start, start, f"{line}\n")


def _without_line(text: str, span: splices.Span) -> str:
    rest = splices.drop_lines(
        text, span, blanks=0 if _NEXT_LINE_IMPORTS.match(text, span.end) else 1
    )
    return re.sub(r"\A\r?\n", "", rest) if span.start == 0 else rest


def _rank(name: str) -> tuple[bool, str]:
    """Return a sort key that orders constants, then classes, then functions, as ruff does."""
    return not name.isupper(), name


def _order_of(statement: cst.BaseStatement, source: Source) -> _Order:
    match statement:
        case cst.SimpleStatementLine(body=[cst.Expr(value=cst.BaseString()), *_]):
            return _Order(_Section.DOCSTRING)
        case cst.SimpleStatementLine(body=[cst.Import(names=[first, *_]), *_]):
            return _order(first.evaluated_name, source, is_from=False)
        case cst.SimpleStatementLine(body=[cst.ImportFrom(module, relative=[]), *_]) if module:
            return _order(str(get_full_name_for_node(module)), source, is_from=True)
    return _Order(_Section.THE_REST)


def _order(module: str, source: Source, *, is_from: bool) -> _Order:
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:
        return _Order(_Section.STANDARD)
    is_own = source.module.startswith(f"{package}.")
    return _Order(_Section.OWN if is_own else _Section.INSTALLED, is_from, module.lower())


def _used_names(source: Source) -> set[str]:
    """Return the names that a file uses. Strings count, for `__all__` and quoted annotations."""
    nodes = list(ast.walk(source.syntax))
    strings = {n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)}
    return strings | {node.id for node in nodes if isinstance(node, ast.Name)}
