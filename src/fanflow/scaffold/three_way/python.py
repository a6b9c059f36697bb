"""A three-way merge of a Python module, by its definitions and their arguments.

A merge of lines would conflict wherever both sides add an import or an argument. It would also
remove a helper or an import that the owner's code has come to use.
"""

import ast
import builtins
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile
from pathlib import PurePosixPath

from fanflow.scaffold.three_way.imports import imports_in, merge_imports
from fanflow.scaffold.three_way.lines import merge_lines, take_yours, with_markers
from fanflow.scaffold.three_way.pieces import (
    DOCSTRING,
    Piece,
    Text,
    container_of,
    item_margin,
    laid_out,
    names_bound,
    names_used,
    statements,
)
from fanflow.scaffold.three_way.sides import Findings, Place, Rules, Sides, merged_order

_IMPORTS = "import"  # The key that stands for all the imports at the top of a module.
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Module:
    """A module, split for merging. Raises SyntaxError or ValueError if it cannot be."""

    def __init__(self, text: str) -> None:
        self.head, pieces, self.tail = statements(Text(text))
        rest = [each for key, each in pieces.items() if key != DOCSTRING]
        self.imports = [*takewhile(lambda e: isinstance(e.node, ast.Import | ast.ImportFrom), rest)]
        self.body = {key: each for key, each in pieces.items() if each not in self.imports}
        keys = [_IMPORTS if each in self.imports else key for key, each in pieces.items()]
        self.blank_lines = {
            pair: _split_above(piece)[0]
            for pair, piece in zip(pairwise(keys), [*pieces.values()][1:], strict=True)
        }
        """The blank lines between each two statements."""
        self.imported = {each.binds for each in imports_in(self.imports)}
        self.used = {name for each in pieces.values() for name in names_used(each.node)}
        self.bound = {name for each in pieces.values() for name in names_bound(each.node)}


@dataclass(frozen=True)
class _Statement:
    text: str
    """Its comments and its code."""
    piece: Piece
    uses: set[str]


@dataclass(frozen=True)
class PythonMerge:
    """The merge of one module. `own_modules` are the project's, whose imports are sorted last."""

    path: str
    rules: Rules
    findings: Findings
    own_modules: Collection[str]

    def merge(self, modules: Sides[Module]) -> str:
        """Return the merged text, and add to the findings."""
        bodies = modules.map(lambda each: each.body)
        order = [*dict.fromkeys([*_preamble(modules), *merged_order(bodies.map(iter))])]
        merged = {key: self._statement(_at(bodies, key)) for key in order}
        moved = self._moved_out(modules)
        body = {key: each for key, each in merged.items() if each and key not in moved}
        stem = PurePosixPath(self.path).stem
        exported = {name for module, name in self.rules.used_elsewhere if module == stem}
        body = _with_needed(body, modules, exported, moved | modules.theirs.imported)
        needed = _undefined(body.values())
        imports = merge_imports(
            modules.map(lambda each: each.imports),
            needed=needed,
            once_used=modules.map(lambda each: each.used),
            own_modules=self.own_modules,
        )
        importable = {name for each in modules for name in each.imported}
        excused = {name for each in modules for name in each.used - each.bound}
        for each in body.values():
            if each.uses & needed - importable - excused - vars(builtins).keys():
                self.findings.conflicts.append(Place(self.path, each.piece.line, each.piece.key))
        texts = {DOCSTRING: "", _IMPORTS: imports.removesuffix("\n")}
        texts |= {k: body[k].text if k in body else _own_comments(_at(bodies, k)) for k in order}
        return _joined({key: text for key, text in texts.items() if text}, body, modules)

    def _moved_out(self, modules: Sides[Module]) -> set[str]:
        """Return the names that `theirs` defines and that the owner imports instead."""
        own = modules.yours.imported - modules.base.imported - modules.yours.body.keys()
        moved = own & modules.theirs.body.keys()
        for name in sorted(moved):
            old = modules.base.body.get(name)
            if not (old and old.is_like(modules.theirs.body[name])):
                self.findings.kept.append(Place(self.path, name=name))
        return moved

    def _statement(self, pieces: Sides[Piece | None]) -> _Statement | None:
        own = replace(self, findings=Findings())
        text = own._piece(pieces, "", may_keep=self.rules.keeps_edited)
        piece = pieces.yours or pieces.theirs
        self.findings.kept += own.findings.kept
        if text is None or piece is None:
            return None
        uses = {name for each in pieces if each for name in names_used(each.node)}
        try:
            uses = {name for each in Text(text).tree.body for name in names_used(each)}
        except SyntaxError:
            text = piece.code
            own.findings.conflicts.append(Place(self.path, piece.line, piece.key))
        if own.findings.conflicts and self.rules.marks_conflicts:
            text = _marked(pieces.map(lambda each: f"{each.code}\n" if each else ""))
            uses |= names_used(pieces.theirs.node) if pieces.theirs else set()
        self.findings.conflicts += own.findings.conflicts
        above = _comments(pieces.map(lambda each: _split_above(each or piece)[1]), pieces)
        return _Statement(above + text, piece, uses)

    def _piece(self, pieces: Sides[Piece | None], margin: str, *, may_keep: bool) -> str | None:
        """Return the merged code of a piece, or None if it is removed."""
        yours, base, theirs = pieces
        codes = pieces.map(lambda each: each.code if each else None)
        if not codes.differ:
            return codes.merged
        if yours and base and yours.is_like(base):
            return codes.theirs
        if theirs and any(each and theirs.is_like(each) for each in (yours, base)):
            return codes.yours
        known = yours or theirs
        assert known
        place = Place(self.path, yours.line if yours else None, known.key)
        if yours and place.is_named(self.rules.theirs_win):
            return codes.theirs
        if not yours:
            # An argument may only have moved, whereas a missing statement or node was deleted.
            self.findings.kept += [place] * bool(margin and not known.code.startswith("."))
            return None
        if not theirs:
            if self.rules.keeps_edited:
                (self.findings.kept if may_keep else self.findings.conflicts).append(place)
            return yours.code if may_keep else None
        return self._changed_by_both(Sides(yours, base or yours, theirs), place, margin, bool(base))

    def _changed_by_both(
        self, pieces: Sides[Piece], place: Place, margin: str, has_base: bool
    ) -> str:
        if (text := self._by_items(pieces, margin, has_base=has_base)) is not None:
            return text
        if place.is_named(self.rules.yours_win):
            self.findings.kept.append(place)
            return pieces.yours.code
        codes = pieces.map(lambda each: f"{each.code}\n")
        text, conflicts = merge_lines(codes if has_base else replace(codes, base=""), take_yours)
        # A reworded comment or docstring is not worth a conflict.
        if not has_base or _behaviour(pieces.base) != _behaviour(pieces.theirs):
            lines = (pieces.yours.line + each - 1 for each in conflicts)
            self.findings.conflicts += (place._replace(line=line) for line in lines)
        return text.removesuffix("\n")

    def _by_items(self, pieces: Sides[Piece], margin: str, *, has_base: bool) -> str | None:
        """Merge a piece item by item, or return None if its versions are not alike enough."""
        yours, base, theirs = pieces.map(container_of)
        if not (yours and base and theirs and yours.callee == base.callee == theirs.callee):
            return None
        sides = Sides(yours, base if has_base else replace(base, items={}), theirs)
        opening, conflicts = merge_lines(sides.map(lambda each: each.opening), take_yours)
        closing, more = merge_lines(sides.map(lambda each: each.closing), take_yours)
        if conflicts or more:
            return None
        items, inner = sides.map(lambda each: each.items), item_margin(yours, margin)
        merged: list[tuple[str, str, str]] = []
        left_over: list[str] = []  # The owner's comments on removed items, which go to the next.
        for key in sorted(merged_order(items.map(iter)), key=lambda key: not key.isdigit()):
            item = _at(items, key)
            if (text := self._piece(item, inner, may_keep=False)) is None:
                left_over += _own_comments(item).splitlines()
                continue
            above = _comments(item.map(lambda each: each.above if each else ""), item)
            after = item.map(lambda each: each.after if each else "").merged
            merged.append(("\n".join([*left_over, above]), text, after))
            left_over = []
        if left_over:  # No item follows them, so they go above the last.
            if not merged:
                return None
            above, text, after = merged.pop()
            merged.append(("\n".join([*left_over, above]), text, after))
        has_item_lines = sides.map(lambda each: each.has_item_lines).merged
        whole = replace(yours, opening=opening, closing=closing, has_item_lines=has_item_lines)
        return laid_out(whole, merged, margin)


def _preamble(modules: Sides[Module]) -> list[str]:
    """Return the keys of code that the owner put above a generated import. It stays first."""
    keys = [*modules.yours.body]
    while keys and not names_bound(modules.yours.body[keys[-1]].node) & modules.base.imported:
        keys.pop()
    return keys


def _with_needed(
    body: dict[str, _Statement], modules: Sides[Module], exported: set[str], imported: set[str]
) -> dict[str, _Statement]:
    """Restore the definitions that are used or exported, and drop new ones that are not."""
    for key in modules.theirs.body.keys() - modules.base.body.keys() - modules.yours.body.keys():
        if names_bound(modules.theirs.body[key].node) & modules.theirs.used:
            body.pop(key, None)  # It is restored below if it is still used.
    spare = {**modules.yours.body, **modules.theirs.body}
    while True:
        missing = (_undefined(body.values()) | exported) - imported
        found = {k: e for k, e in spare.items() if k not in body and names_bound(e.node) & missing}
        if not found:
            return body
        for key, each in found.items():
            body[key] = _Statement(_split_above(each)[1] + each.code, each, names_used(each.node))


def _undefined(body: Iterable[_Statement]) -> set[str]:
    listed = list(body)
    bound = {name for each in listed for name in names_bound(each.piece.node)}
    return {name for each in listed for name in each.uses} - bound


def _joined(
    texts: Mapping[str, str], body: Mapping[str, _Statement], modules: Sides[Module]
) -> str:
    """Join statements with the blank lines that a version has between them, or as ruff would."""
    known = modules.theirs.blank_lines | modules.yours.blank_lines
    parts = [modules.map(lambda each: each.head).merged]
    for before, key in pairwise(["", *texts]):
        nodes = [body[each].piece.node for each in (before, key) if each in body]
        blank_lines = "\n" * (before in (DOCSTRING, _IMPORTS) or texts[key].startswith("#"))
        if any(isinstance(each, _DEFINITIONS) for each in nodes):
            blank_lines = "\n\n"
        elif key in modules.yours.body or key in modules.theirs.body:
            own = modules.yours.body.get(key) or modules.theirs.body[key]
            blank_lines = blank_lines or _split_above(own)[0][:1]
        parts += [known.get((before, key), blank_lines) if before else "", texts[key], "\n"]
    return "".join([*parts, modules.map(lambda each: each.tail).merged])


def _at(pieces: Sides[dict[str, Piece]], key: str) -> Sides[Piece | None]:
    return pieces.map(lambda each: each.get(key))


def _split_above(statement: Piece) -> tuple[str, str]:
    """Return the blank lines above a statement, and its comments."""
    comments = re.sub(r"\A\s*\n", "", statement.above)
    return "\n" * statement.above.removesuffix(comments).count("\n"), comments


def _comments(comments: Sides[str], pieces: Sides[Piece | None]) -> str:
    if not (pieces.yours and pieces.theirs):
        return comments.yours if pieces.yours else comments.theirs
    return merge_lines(comments, take_yours)[0]


def _own_comments(removed: Sides[Piece | None]) -> str:
    """Return the comments that the owner wrote above or after a piece that the merge removes."""
    yours, base, _ = removed.map(
        lambda each: [*_split_above(each)[1].splitlines(), each.after.strip()] if each else []
    )
    return "\n".join(line for line in yours if line.strip() and line not in base)


def _marked(codes: Sides[str]) -> str:
    text, conflicts = merge_lines(codes, with_markers)
    return (text if conflicts else with_markers(codes.yours, codes.theirs)).removesuffix("\n")


def _behaviour(piece: Piece) -> str:
    """Return a dump of a piece's code without its docstrings."""
    nodes = ast.walk(piece.node)
    docstrings = (n for n in nodes if isinstance(n, ast.Expr) and isinstance(n.value, ast.Constant))
    dump = ast.dump(piece.node)
    for each in docstrings:
        dump = dump.replace(ast.dump(each), "")
    return dump
