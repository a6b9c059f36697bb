"""Reading the user's Python without running it: what is defined and imported, and where."""

import ast
import re
import symtable
import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

import libcst as cst
from libcst.helpers import get_absolute_module_for_import, get_full_name_for_node
from libcst.metadata import MetadataWrapper, PositionProvider

from fanflow.scaffold.branch.draft import Draft, Unsure
from fanflow.scaffold.branch.splices import Span

_CLOSING_COMMENTS = re.compile(r"([ \t]*#[^\r\n]*)?(\s*\n[ \t]+#[^\r\n]*)*")
_MAX_HOPS = 8  # So that `a = b` with `b = a` ends.


class Import(NamedTuple):
    origin: str
    """Such as `app.nodes`, for `from . import nodes`."""
    line: cst.SimpleStatementLine
    statement: cst.Import | cst.ImportFrom
    aliases: tuple[cst.ImportAlias, ...]
    position: int


class Source:
    def __init__(self, path: str, text: str) -> None:
        self.path, self.text = path, text
        self.module = path.removesuffix(".py").replace("/", ".")
        try:
            with warnings.catch_warnings(action="ignore"):
                # Python's own verdict comes first, as its messages are those that users know.
                symbols = symtable.symtable(text, path, "exec").get_symbols()
                self.syntax = ast.parse(text)
            self.tree = cst.parse_module(text)
            wrapper = MetadataWrapper(self.tree, unsafe_skip_copy=True)
            self._ranges = wrapper.resolve(PositionProvider)
        except SyntaxError as error:
            at = f"{path}:{error.lineno or 1}"
            raise Unsure(f"the file has a syntax error: {error.msg}", at=at) from None
        except (RecursionError, MemoryError):
            raise Unsure("the file has a chain of calls too long to read", at=path) from None
        except (cst.ParserSyntaxError, ValueError):
            raise Unsure("the file cannot be read as Python", at=path) from None
        if self.tree.code != text:  # Positions are counted in that copy.
            raise Unsure("the file has spacing that cannot be kept exactly", at=path)
        self.bound = {s.get_name() for s in symbols if s.is_assigned() or s.is_imported()}
        """Every name that the module has, even under an `if`."""
        self._lines = [0, *(newline.end() for newline in re.finditer("\n", text))]

    def span(self, node: cst.CSTNode) -> Span:
        """A function or class ends after the comments that close its body."""
        first, last = self._ranges[node].start, self._ranges[node].end
        start, end = (self._lines[each.line - 1] + each.column for each in (first, last))
        if isinstance(node, cst.BaseCompoundStatement):
            end = next(_CLOSING_COMMENTS.finditer(self.text, end)).end()
        return Span(start, end)

    def docstring_of(self, statement: cst.CSTNode) -> cst.CSTNode | None:
        """The string below a constant, which documents it."""
        match next((b for a, b in pairwise(self.tree.body) if a is statement), None):
            case cst.SimpleStatementLine(body=[cst.Expr(cst.BaseString())]) as below:
                return below if assignment(statement) else None
        return None

    def at(self, node: cst.CSTNode) -> str:
        return f"{self.path}:{self._ranges[node].start.line}"

    @cached_property
    def definitions(self) -> dict[str, cst.BaseStatement]:
        """The statement at the top level that gives each name its value."""
        return {name: each for each in self.tree.body if (name := _defined_by(each))}

    @cached_property
    def imports(self) -> dict[str, Import]:
        """Those at the top level, by the name that each gives."""
        return {
            name: found
            for line in self.tree.body
            if isinstance(line, cst.SimpleStatementLine)
            for name, found in self._imported_by(line)
        }

    def _imported_by(self, line: cst.SimpleStatementLine) -> Iterator[tuple[str, Import]]:
        for statement in line.body:
            match statement:
                case cst.Import(names=[*aliases]):
                    prefix = ""
                case cst.ImportFrom(names=[*aliases]):
                    prefix = f"{get_absolute_module_for_import(self.module, statement)}."
                case _:
                    continue
            for position, alias in enumerate(aliases):
                origin = prefix + alias.evaluated_name
                found = Import(origin, line, statement, tuple(aliases), position)
                yield alias.evaluated_alias or alias.evaluated_name, found

    def origin(self, node: cst.CSTNode) -> str:
        """The full name of what an expression names, such as `app.config.ROUTES`, if any."""
        inner = node
        while isinstance(inner, cst.Attribute):
            inner = inner.value
        if not isinstance(inner, cst.Name):
            return ""
        name = str(get_full_name_for_node(node))
        if inner.value in self.imports:
            return self.imports[inner.value].origin + name.removeprefix(inner.value)
        return name if "." in name else f"{self.module}.{name}"


class Code(NamedTuple):
    """A piece of one file."""

    source: Source
    node: cst.CSTNode

    @property
    def text(self) -> str:
        return self.source.text[slice(*self.source.span(self.node))]

    @property
    def at(self) -> str:
        return self.source.at(self.node)

    @property
    def last_name(self) -> str:
        """`START` for `START`, `fanflow.START`, and the same imported under another name."""
        return self.source.origin(self.node).rpartition(".")[2]

    def part(self, node: cst.CSTNode) -> "Code":
        return Code(self.source, node)


def read_source(draft: Draft, path: str) -> Source:
    return _parsed(path, draft[path])


_parsed = lru_cache(maxsize=256)(Source)


def definition(draft: Draft, code: Code) -> Code | None:
    """The statement in the package that defines a name."""
    module, _, name = code.source.origin(code.node).rpartition(".")
    stem = module.replace(".", "/")
    for path in (f"{stem}/__init__.py", f"{stem}.py"):
        if path.startswith(f"{draft.package}/") and path in draft:
            source = read_source(draft, path)
            return Code(source, source.definitions[name]) if name in source.definitions else None
    return None


def value(draft: Draft, code: Code) -> Code:
    """What a constant stands for. Any other expression stands for itself."""
    for _ in range(_MAX_HOPS):
        found = definition(draft, code)
        if not (found and (given := assignment(found.node))):
            break
        code = found.part(given[1])
    return code


def string(code: Code) -> str | None:
    match code.node:
        case (
            cst.SimpleString(evaluated_value=str(text))
            | cst.ConcatenatedString(evaluated_value=str(text))
        ):
            return text
    return None


def arguments_to(name: str, code: Code, *positional: str) -> dict[str, Code] | None:
    """None unless it is a call to that name."""
    is_call = isinstance(code.node, cst.Call) and code.part(code.node.func).last_name == name
    return arguments(code, *positional) if is_call else None


def arguments(code: Code, *positional: str) -> dict[str, Code]:
    """A call's arguments by name, less any that `*` or `**` hides."""
    found, names = {}, iter(positional)
    for argument in cst.ensure_type(code.node, cst.Call).args:
        if argument.star:
            names = iter(())
        elif name := argument.keyword.value if argument.keyword else next(names, None):
            found[name] = code.part(argument.value)
    return found


@lru_cache(maxsize=256)  # libcst builds a node anew to tell its children.
def walk(node: cst.CSTNode, stop: type = cst.FunctionDef) -> Sequence[cst.CSTNode]:
    """It and all that it holds, less what is inside a `stop` or an inner function."""
    found, waiting = [], [node]
    while waiting:
        found.append(each := waiting.pop())
        if each is node or not isinstance(each, (cst.FunctionDef, stop)):
            waiting += reversed(each.children)
    return found


def assigned_in(syntax: ast.AST) -> set[str]:
    """The variables and parameters, at any depth."""
    nodes = list(ast.walk(syntax))
    variables = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return variables | {node.arg for node in nodes if isinstance(node, ast.arg)}


def assignment(statement: cst.CSTNode) -> tuple[str, cst.BaseExpression] | None:
    """The name and the value in `name = value`."""
    match statement:
        case cst.SimpleStatementLine(body=[only]):
            return assignment(only)
        case cst.Assign([cst.AssignTarget(cst.Name(name))], given):
            return name, given
        case cst.AnnAssign(cst.Name(name), value=cst.BaseExpression() as given):
            return name, given
    return None


def _defined_by(statement: cst.BaseStatement) -> str | None:
    if isinstance(statement, cst.FunctionDef | cst.ClassDef):
        return statement.name.value
    return found[0] if (found := assignment(statement)) else None
