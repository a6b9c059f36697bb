"""Importing what new code needs, and dropping what removed code leaves unused."""

import ast
import re
from itertools import takewhile

import libcst as cst

import fanflow
from fanflow.scaffold.branch import splices
from fanflow.scaffold.branch.draft import Draft, Unsure
from fanflow.scaffold.branch.source import Source, assigned_in, read_source

_NEXT_LINE_IMPORTS = re.compile(r".*\n(from|import) ")
_LANGGRAPHS = re.compile(r"langgraph\..*\.(START|END)")  # The same values as ours.


def needs_of(lines: str) -> dict[str, str | None]:
    """The names that new code takes from its module, and where each is imported from."""
    names = {node.id for node in ast.walk(ast.parse(lines)) if isinstance(node, ast.Name)}
    homes = {"config": "app", **dict.fromkeys(fanflow.__all__, "fanflow")}
    return {name: homes.get(name) for name in sorted(names - assigned_in(ast.parse(lines)))}


def add_import(draft: Draft, path: str, module: str, name: str) -> None:
    source = read_source(draft, path)
    origin = source.imports[name].origin if name in source.imports else ""
    is_ours = origin == f"{module}.{name}" or _LANGGRAPHS.fullmatch(origin)
    if is_ours and name not in source.definitions:
        return
    if name in source.bound:
        raise Unsure(f"`{name}` is not plainly imported from {module} here", at=path)
    for each in source.imports.values():
        if isinstance(each.statement, cst.ImportFrom) and each.origin.rpartition(".")[0] == module:
            index = sum(_rank(alias.evaluated_name) < _rank(name) for alias in each.aliases)
            spans = [source.span(alias) for alias in each.aliases]
            draft[path] = splices.add_item(source.text, spans, index, name)
            return
    line = f"from {module} import {name}\n"
    if heading := _heading(source):
        draft[path] = splices.add_lines(source.text, source.span(heading[-1]).end, f"\n{line}")
    else:
        draft[path] = splices.splice(source.text, 0, 0, f"{line}\n")


def drop_unused_imports(draft: Draft, earlier: Source) -> None:
    """Those from fanflow and app/ that only code removed since `earlier` used."""
    path = earlier.path
    for name in sorted(_used(earlier) - _used(read_source(draft, path))):
        source = read_source(draft, path)
        found = source.imports.get(name)
        if not (found and found.origin.startswith(("fanflow.", "app."))):
            continue
        if len(found.aliases) > 1:
            spans = [source.span(alias) for alias in found.aliases]
            draft[path] = splices.drop_item(source.text, spans, found.position)
        elif len(found.line.body) == 1:
            draft[path] = _without_line(source.text, source.span(found.line))


def _without_line(text: str, span: splices.Span) -> str:
    rest = splices.drop_lines(
        text, span, blanks=0 if _NEXT_LINE_IMPORTS.match(text, span.end) else 1
    )
    return re.sub(r"\A\r?\n", "", rest) if span.start == 0 else rest


def _rank(name: str) -> tuple[bool, str]:
    """Constants, then classes, then functions, as ruff sorts them."""
    return not name.isupper(), name


def _heading(source: Source) -> list[cst.BaseStatement]:
    """The docstring, and the imports that come before those from app/."""
    own = {each.line for each in source.imports.values() if each.origin.startswith("app.")}

    def belongs(statement: cst.BaseStatement) -> bool:
        match statement:
            case cst.SimpleStatementLine(
                body=[cst.Import() | cst.ImportFrom() | cst.Expr(value=cst.BaseString()), *_]
            ):
                return statement not in own
        return False

    return list(takewhile(belongs, source.tree.body))


def _used(source: Source) -> set[str]:
    """Strings count, for `__all__` and annotations in quotes."""
    nodes = list(ast.walk(source.syntax))
    strings = {n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)}
    return strings | {node.id for node in nodes if isinstance(node, ast.Name)}
