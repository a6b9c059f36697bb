"""Merging the imports at the top of a module, so that they are those that its code needs."""

import ast
import re
import sys
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from fanflow.scaffold import code
from fanflow.scaffold.three_way.pieces import Piece
from fanflow.scaffold.three_way.sides import Sides


class Import(NamedTuple):
    """One imported name. `opening` is the text before it, such as `from app import `."""

    opening: str
    alias: str
    binds: str


def imports_in(statements: Iterable[Piece]) -> set[Import]:
    """Return what some import statements import."""
    found = set()
    for node in (each.node for each in statements):
        assert isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names:
            opening = "import "
            if isinstance(node, ast.ImportFrom):
                opening = f"from {'.' * node.level}{node.module or ''} import "
            binds = alias.asname or alias.name.partition(".")[0]
            found.add(Import(opening, ast.unparse(alias), binds))
    return found


def merge_imports(
    blocks: Sides[Sequence[Piece]],
    *,
    needed: Collection[str],
    once_used: Sides[set[str]],
    own_modules: Collection[str],
) -> str:
    """Return the lines of the merged imports, sorted as ruff would if they have changed.

    `needed` are the names that the merged code uses and does not define, and `once_used` those
    that each version used. An import that its version did not use is there for its own sake.
    """
    sides = blocks.map(imports_in)
    known = sides.yours | sides.theirs
    kept = {each for each in known if Sides(*(each in side for side in sides)).merged}
    used_by = {e: once_used.yours if e in sides.yours else once_used.theirs for e in kept}
    kept = {each for each in kept if each.binds in needed or each.binds not in used_by[each]}
    for side in (sides.theirs, sides.yours):
        missing = {*needed} - {each.binds for each in kept}
        kept |= {each for each in side if each.binds in missing}
    texts = blocks.map(lambda block: "".join(f"{e.above}{e.code}\n" for e in block).lstrip("\n"))
    if kept == sides.theirs and texts.yours == texts.base:
        return texts.theirs
    if kept == sides.yours:
        return texts.yours
    lines = sorted(_statements(kept, blocks.yours), key=lambda each: _order(each[0], own_modules))
    sections = groupby(lines, key=lambda each: _order(each[0], own_modules)[0])
    return "\n".join("".join(f"{text}\n" for _, text in each) for _, each in sections)


def _statements(wanted: set[Import], yours: Sequence[Piece]) -> Iterable[tuple[Import, str]]:
    """Yield the text of each statement, with one of its imports. Unchanged ones keep their text."""
    for piece in yours:
        own = imports_in([piece])
        if group := _group_of(min(own), wanted, own):
            wanted = wanted - group
            text = piece.code
            if group != own:  # It is written anew, so its comments move above it.
                text = "\n".join([*re.findall(r"#.*", text), _statement(group, "(\n" in text)])
            yield min(group), piece.above.lstrip("\n") + text
    while wanted:
        wanted = wanted - (group := _group_of(min(wanted), wanted, {min(wanted)}))
        yield min(group), _statement(group, has_name_lines=False)


def _group_of(first: Import, wanted: set[Import], own: set[Import]) -> set[Import]:
    """Return the imports that share a statement: those of `own`, and plain ones of its module."""
    can_share = first.opening != "import " and first.alias == first.binds != "*"
    shared = {e for e in wanted if can_share and e.opening == first.opening and e.alias == e.binds}
    return (wanted & own) | shared


def _statement(group: set[Import], has_name_lines: bool) -> str:
    # Ruff puts constants first, then classes, then functions.
    names = sorted(
        (each.alias for each in group),
        key=lambda name: (not name.isupper(), not name[0].isupper(), name.lower()),
    )
    line = f"{min(group).opening}{', '.join(names)}"
    if min(group).opening == "import " or (code.fits(line) and not has_name_lines):
        return line
    return "\n".join([f"{min(group).opening}(", *(f"    {name}," for name in names), ")"])


def _order(first: Import, own_modules: Collection[str]) -> tuple[int, bool, str]:
    is_from = first.opening != "import "
    module = first.opening.split()[1] if is_from else first.alias
    top = module.partition(".")[0].partition(" ")[0]
    is_installed = top not in own_modules and top != ""
    sections = [top == "__future__", top in sys.stdlib_module_names, is_installed, top != "", True]
    return sections.index(True), is_from, module.lower()
