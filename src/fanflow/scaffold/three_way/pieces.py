"""Splitting Python code into the pieces that are merged one by one.

A module's pieces are its statements. A call's are its arguments, a dict's are its entries, and
those of `build_graph` are the calls in its chain. Each piece keeps its comments.
"""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

from fanflow.scaffold import code
from fanflow.scaffold.three_way.lines import split_lines

DOCSTRING = '"""'  # The key of a module's docstring.

_GAP = re.compile(r"[ \t,]*(?P<after>#.*)?(?P<above>(?:[\s,]|#.*)*+)")
_INDENTED_COMMENTS = re.compile(r".*(\s*\n[ \t]+#.*)*")


class Text:
    """A parsed module. Raises SyntaxError or ValueError if the text is not Python."""

    def __init__(self, text: str) -> None:
        with warnings.catch_warnings(action="ignore"):
            self.text, self.tree = text, ast.parse(text)
        self._lines = split_lines(text)
        self._starts = [0, *accumulate(map(len, self._lines))]

    def start(self, node: ast.AST) -> int:
        if decorators := getattr(node, "decorator_list", None):
            return self._offset(decorators[0].lineno, 0)
        return self._offset(vars(node)["lineno"], vars(node)["col_offset"])

    def end(self, node: ast.AST) -> int:
        return self._offset(vars(node)["end_lineno"], vars(node)["end_col_offset"])

    def _offset(self, line: int, column: int) -> int:
        return self._starts[line - 1] + len(self._lines[line - 1].encode()[:column].decode())


@dataclass(frozen=True)
class Piece:
    """A statement, an argument, a dict's entry or a call in a chain, known by its `key`."""

    key: str
    source: Text
    node: ast.AST
    start: int
    end: int
    above: str = ""
    """The comments above it. For a statement, that is whole lines, blank ones too."""
    after: str = ""

    @property
    def code(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    def is_like(self, other: "Piece") -> bool:
        """Return whether the two differ at most in their layout and quotes."""
        return _dump(self) == _dump(other) and _comments(self.code) == _comments(other.code)


@dataclass(frozen=True)
class Container:
    """A piece that is made of smaller ones, with the text before and after those."""

    opening: str
    items: dict[str, Piece]
    closing: str
    callee: str = ""
    is_chain: bool = False
    has_item_lines: bool = False
    """Whether the items begin on the line after the opening bracket."""


def statements(source: Text) -> tuple[str, dict[str, Piece], str]:
    """Return a module's opening comments, its statements, and the text after the last.

    Raises ValueError if two statements share a line.
    """
    text, body = source.text, source.tree.body
    pieces, head = [], text[: source.start(body[0])] if body else text
    position = len(head)
    for node in body:
        if (start := source.start(node)) < position:
            raise ValueError("two statements share a line")
        end = next(_INDENTED_COMMENTS.finditer(text, source.end(node))).end()
        pieces.append(Piece(_key_of(node), source, node, start, end, text[position:start]))
        position = end + 1
    return head, _by_key(pieces), text[position:]


def container_of(piece: Piece) -> Container | None:
    """Return a piece's parts, or None if it has none, or a layout that could not be kept."""
    node, source = piece.node, piece.source
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return _chain_in(piece) if node.name == "build_graph" else None
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.keyword) and node.value:
        node = node.value
    match node:
        case ast.Call(func, args, keywords) if all(each.arg for each in keywords):
            keyed = [*((str(i), e) for i, e in enumerate(args)), *((e.arg, e) for e in keywords)]
            items = [Piece(str(k), source, e, source.start(e), source.end(e)) for k, e in keyed]
            inside = source.text.index("(", source.end(func)) + 1
            callee = func.attr if isinstance(func, ast.Attribute) else ast.unparse(func)
        case ast.Dict(keys, values) if all(keys):
            entries = zip(filter(None, keys), values, strict=True)
            items = [
                Piece(ast.unparse(k), source, v, source.start(k), source.end(v)) for k, v in entries
            ]
            inside, callee = source.start(node) + 1, "{}"
        case _:
            return None
    text, bracket = source.text, source.end(node) - 1
    if (commented := _with_comments(items, text, inside, bracket)) is None:
        return None
    has_item_lines = bool(items) and "\n" in text[inside : items[0].start]
    opening, closing = text[piece.start : inside], text[bracket : piece.end]
    return Container(opening, commented, closing, callee, has_item_lines=has_item_lines)


def laid_out(container: Container, items: list[tuple[str, str, str]], margin: str) -> str:
    """Join a container's items, each given as its comments above, its code and its comment after.

    They go on one line if ruff would leave them there. `margin` is the container's indentation.
    """
    opening, closing = container.opening, container.closing
    line = f"{opening}{', '.join(text for _, text, _ in items)}{closing}"
    has_comments = any(above or after for above, _, after in items)
    needs_lines = container.is_chain or has_comments or (container.has_item_lines and items)
    if not needs_lines and code.fits(margin + line + "," * bool(margin)):
        return line
    lines = []
    for above, text, after in items:
        lines += [*above.splitlines(), f"{text}{',' * (not container.is_chain)}{after}"]
    inner = item_margin(container, margin)
    body = f"\n{inner}".join(lines)
    if container.is_chain:
        return opening + body + closing
    return f"{opening}\n{inner}{body}\n{margin}{closing}"


def item_margin(container: Container, margin: str) -> str:
    """Return the indentation of a container's items, where each has its own line."""
    return container.opening.rpartition("\n")[2] if container.is_chain else f"{margin}    "


def names_bound(node: ast.AST) -> set[str]:
    """Return the names that a statement defines or imports."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return {node.id}
    if isinstance(node, ast.alias):
        return {node.asname or node.name.partition(".")[0]}
    if isinstance(node, ast.comprehension):
        return set()
    return {name for each in ast.iter_child_nodes(node) for name in names_bound(each)}


def names_used(statement: ast.AST) -> set[str]:
    """Return the names that a statement reads, and that are not its own variables."""
    used: set[str] = set()
    local: set[str] = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.Name):
            (used if isinstance(node.ctx, ast.Load) else local).add(node.id)
        elif name := vars(node).get("arg" if isinstance(node, ast.arg) else "name"):
            local.add(name)  # A parameter, or a name that `def`, `except` or `case` binds.
    return used - local


def _chain_in(function: Piece) -> Container | None:
    source = function.source
    chains = (list(_links(each))[::-1] for each in ast.walk(function.node))
    if len(chain := max(chains, key=len)) < 3:
        return None
    items = [Piece("GraphBuilder", source, chain[0], source.start(chain[0]), source.end(chain[0]))]
    for before, call in pairwise(chain):
        assert isinstance(call.func, ast.Attribute)
        names = map(ast.unparse, call.args[: 1 if call.func.attr == "node" else None])
        start = next(_GAP.finditer(source.text, source.end(before))).end()
        key = f".{call.func.attr}({', '.join(names)})"
        items.append(Piece(key, source, call, start, source.end(call)))
    first, last = items[0].start, items[-1].end
    opening, closing = source.text[function.start : first], source.text[last : function.end]
    commented = _with_comments(items, source.text, first, last)
    if commented is None or not opening.rpartition("\n")[2].isspace():
        return None
    return Container(opening, commented, closing, is_chain=True)


def _links(node: ast.AST) -> Iterator[ast.Call]:
    while isinstance(node, ast.Call):
        yield node
        node = node.func.value if isinstance(node.func, ast.Attribute) else node.func


def _with_comments(items: list[Piece], text: str, start: int, end: int) -> dict[str, Piece] | None:
    """Give each item its comments. Return None if anything else is between the items."""
    bounds = [start, *(edge for item in items for edge in (item.start, item.end)), end]
    found = [_GAP.fullmatch(text, a, b) for a, b in zip(bounds[::2], bounds[1::2], strict=True)]
    gaps = [each for each in found if each]
    if len(gaps) < len(found) or gaps[0]["after"] or "#" in gaps[-1]["above"]:
        return None
    return _by_key(
        replace(
            item,
            above="\n".join(_comments(before["above"])),
            after=f"  {after['after']}" if after["after"] else "",
        )
        for item, (before, after) in zip(items, pairwise(gaps), strict=True)
    )


def _by_key(pieces: Iterable[Piece]) -> dict[str, Piece]:
    """Index pieces by key. One that repeats an earlier key has its count added."""
    seen: Counter[str] = Counter()
    indexed = {}
    for piece in pieces:
        seen[piece.key] += 1
        indexed[piece.key + f"#{seen[piece.key]}" * (seen[piece.key] > 1)] = piece
    return indexed


def _key_of(statement: ast.stmt) -> str:
    match statement:
        case ast.Expr(ast.Constant(str())):
            return DOCSTRING
        case ast.Assign() | ast.AnnAssign() | ast.FunctionDef() | ast.AsyncFunctionDef():
            return ", ".join(sorted(names_bound(statement))) or ast.unparse(statement)
    return ast.unparse(statement).partition("\n")[0].partition("(")[0]


def _dump(piece: Piece) -> str:
    if isinstance(piece.node, ast.Call) and piece.code.startswith("."):  # A call in a chain.
        return "".join(map(ast.dump, [*piece.node.args, *piece.node.keywords]))
    return ast.dump(piece.node)


def _comments(text: str) -> list[str]:
    return re.findall(r"#.*", text)
