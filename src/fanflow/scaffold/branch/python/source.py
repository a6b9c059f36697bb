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

from fanflow.scaffold.branch.draft import Draft
from fanflow.scaffold.branch.splices import Span
from fanflow.scaffold.changes import CannotEdit

_CLOSING_COMMENTS = re.compile(r"([ \t]*#[^\r\n]*)?(\s*\n[ \t]+#[^\r\n]*)*")
_MAX_HOPS = 8  # Constants may name each other in a cycle.


class Import(NamedTuple):
    """One name that a top-level import statement binds."""

    origin: str
    """The full dotted name, such as `app.nodes` for `from . import nodes`."""
    line: cst.SimpleStatementLine
    statement: cst.Import | cst.ImportFrom
    aliases: tuple[cst.ImportAlias, ...]
    position: int


class Source:
    """A parsed Python file. Creating one raises CannotEdit if the file cannot be parsed exactly."""

    def __init__(self, path: str, text: str) -> None:
        self.path, self.text = path, text
        self.module = path.removesuffix(".py").replace("/", ".")
        try:
            with warnings.catch_warnings(action="ignore"):
                # Python's parser runs before libcst, as users know its error messages.
                symbols = symtable.symtable(text, path, "exec").get_symbols()
                self.syntax = ast.parse(text)
            self.tree = cst.parse_module(text)
            wrapper = MetadataWrapper(self.tree, unsafe_skip_copy=True)
            self._ranges = wrapper.resolve(PositionProvider)
        except SyntaxError as error:
            at = f"{path}:{error.lineno or 1}"
            raise CannotEdit(f"the file has a syntax error: {error.msg}", at=at) from None
        except (RecursionError, MemoryError):
            raise CannotEdit("the file has a chain of calls too long to read", at=path) from None
        except (cst.ParserSyntaxError, ValueError):
            raise CannotEdit("the file cannot be read as Python", at=path) from None
        if self.tree.code != text:  # libcst counts positions in its own copy of the text.
            raise CannotEdit("the file has spacing that cannot be kept exactly", at=path)
        self.bound = {s.get_name() for s in symbols if s.is_assigned() or s.is_imported()}
        """Every name that the module assigns or imports, even under an `if`."""
        self._lines = [0, *(newline.end() for newline in re.finditer("\n", text))]

    def span(self, node: cst.CSTNode) -> Span:
        """Return a node's offsets. A function or class includes the comments that end its body."""
        first, last = self._ranges[node].start, self._ranges[node].end
        start, end = (self._lines[each.line - 1] + each.column for each in (first, last))
        if isinstance(node, cst.BaseCompoundStatement):
            end = next(_CLOSING_COMMENTS.finditer(self.text, end)).end()
        return Span(start, end)

    def docstring_of(self, statement: cst.CSTNode) -> cst.CSTNode | None:
        """Return the string below a constant that documents it, if there is one."""
        match next((b for a, b in pairwise(self.tree.body) if a is statement), None):
            case cst.SimpleStatementLine(body=[cst.Expr(cst.BaseString())]) as below:
                return below if assignment(statement) else None
        return None

    def at(self, node: cst.CSTNode) -> str:
        """Return a node's place, as `file:line`."""
        return f"{self.path}:{self._ranges[node].start.line}"

    @cached_property
    def definitions(self) -> dict[str, cst.BaseStatement]:
        """The top-level statement that defines each name."""
        return {name: each for each in self.tree.body if (name := _defined_by(each))}

    @cached_property
    def imports(self) -> dict[str, Import]:
        """The top-level imports, by the name that each binds."""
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
        """Return the dotted name that an expression refers to, as in `app.config.ROUTES`.

        An expression that is not a name gives an empty string.
        """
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
    """A syntax node, with the file that it is in."""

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
        """The last part of the dotted name: `START` for `fanflow.START`, or for an alias of it."""
        return self.source.origin(self.node).rpartition(".")[2]

    def part(self, node: cst.CSTNode) -> "Code":
        return Code(self.source, node)


def read_source(draft: Draft, path: str) -> Source:
    """Parse one of the draft's files. The result is cached by its text."""
    return _parsed(path, draft[path])


_parsed = lru_cache(maxsize=256)(Source)


def definition(draft: Draft, code: Code) -> Code | None:
    """Return the statement in the project's package that defines a name, if there is one."""
    module, _, name = code.source.origin(code.node).rpartition(".")
    stem = module.replace(".", "/")
    for path in (f"{stem}/__init__.py", f"{stem}.py"):
        if path.startswith(f"{draft.package}/") and path in draft:
            source = read_source(draft, path)
            return Code(source, source.definitions[name]) if name in source.definitions else None
    return None


def value(draft: Draft, code: Code) -> Code:
    """Follow a constant's name to its value. Any other expression is returned as it is."""
    for _ in range(_MAX_HOPS):
        found = definition(draft, code)
        if not (found and (given := assignment(found.node))):
            break
        code = found.part(given[1])
    return code


def string(code: Code) -> str | None:
    """Return the value of a string literal, or None for any other expression."""
    match code.node:
        case (
            cst.SimpleString(evaluated_value=str(text))
            | cst.ConcatenatedString(evaluated_value=str(text))
        ):
            return text
    return None


def arguments_to(name: str, code: Code, *positional: str) -> dict[str, Code] | None:
    """Return the arguments of a call of `name`, or None if the code is anything else."""
    is_call = isinstance(code.node, cst.Call) and code.part(code.node.func).last_name == name
    return arguments(code, *positional) if is_call else None


def arguments(code: Code, *positional: str) -> dict[str, Code]:
    """Return a call's arguments by name, except any that `*` or `**` hides."""
    found, names = {}, iter(positional)
    for argument in cst.ensure_type(code.node, cst.Call).args:
        if argument.star:
            names = iter(())
        elif name := argument.keyword.value if argument.keyword else next(names, None):
            found[name] = code.part(argument.value)
    return found


@lru_cache(maxsize=256)  # libcst is slow here: it copies a node to list its children.
def walk(node: cst.CSTNode, stop: type = cst.FunctionDef) -> Sequence[cst.CSTNode]:
    """Return a node and its descendants, without entering a `stop` node or an inner function."""
    found, waiting = [], [node]
    while waiting:
        found.append(each := waiting.pop())
        if each is node or not isinstance(each, (cst.FunctionDef, stop)):
            waiting += reversed(each.children)
    return found


def assigned_in(syntax: ast.AST) -> set[str]:
    """Return the names of all variables and parameters, at any depth."""
    nodes = list(ast.walk(syntax))
    variables = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return variables | {node.arg for node in nodes if isinstance(node, ast.arg)}


def assignment(statement: cst.CSTNode) -> tuple[str, cst.BaseExpression] | None:
    """Return the name and the value of a `name = value` statement, or None for any other."""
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
