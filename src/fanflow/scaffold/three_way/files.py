"""Merging whole files, each in the way that suits its kind."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from fanflow.scaffold import pyproject
from fanflow.scaffold.changes import CannotEdit, Change, encode_like
from fanflow.scaffold.three_way.lines import merge_lines, take_both, take_yours, with_markers
from fanflow.scaffold.three_way.python import Module, PythonMerge
from fanflow.scaffold.three_way.sides import Findings, Place, Rules, Sides

Contents = Mapping[str, bytes]

NEW_SUFFIX = ".new"  # For the template's version of a file that cannot hold conflict markers.


@dataclass
class Merged(Findings):
    """The changes that a merge would make to `yours`."""

    changes: list[Change] = field(default_factory=list)

    @property
    def code_conflicts(self) -> list[Place]:
        """The conflicts in files that the flow runs on, as opposed to those that people read."""
        return [each for each in self.conflicts if each.path.endswith((".py", ".toml", ".yaml"))]


def merge_files(
    read: Callable[[str], bytes | None], base: Contents, theirs: Contents, rules: Rules
) -> Merged:
    """Plan the changes that bring what differs from `base` to `theirs` into the files of `read`."""
    merged, paths = Merged(), sorted({*base, *theirs})
    own_modules = {PurePosixPath(each).parts[0].removesuffix(".py") for each in paths}
    for path in (each for each in paths if base.get(each) != theirs.get(each)):
        yours = read(path)
        after = _FileMerge(path, rules, merged, own_modules).merge(
            Sides(yours, base.get(path), theirs.get(path))
        )
        if after != yours:
            merged.changes.append(Change(path, yours, after))
        elif rules.marks_conflicts and Place(path) in merged.conflicts:
            beside = path + NEW_SUFFIX
            merged.changes.append(Change(beside, read(beside), theirs[path]))
    return merged


@dataclass(frozen=True)
class _FileMerge:
    path: str
    rules: Rules
    findings: Findings
    own_modules: Collection[str]

    def merge(self, contents: Sides[bytes | None]) -> bytes | None:
        """Return the merged content. None stands for a version that has no such file."""
        is_binary = any(b"\0" in each for each in contents if each)
        texts = contents.map(lambda each: None if each is None else _text(each))
        if not (contents if is_binary else texts).differ:
            if texts.merged == texts.yours and not is_binary:
                return contents.yours
            is_as_given = is_binary or contents.yours is None
            return contents.merged if is_as_given else encode_like(contents.yours, texts.merged)
        if texts.yours is None:
            return None  # What the owner deleted stays deleted.
        if texts.theirs is None or is_binary or self.path.endswith(".csv"):  # Data is not mixed.
            places = self.findings.kept if texts.theirs is None else self.findings.conflicts
            places.append(Place(self.path))
            return contents.yours
        text = self._merge_text(Sides(texts.yours, texts.base or "", texts.theirs))
        return contents.yours if text == texts.yours else encode_like(contents.yours, text)

    def _merge_text(self, texts: Sides[str]) -> str:
        if self.path.endswith(".py") and texts.base and (modules := _modules(texts)):
            return PythonMerge(self.path, self.rules, self.findings, self.own_modules).merge(
                modules
            )
        if self.path.endswith((".gitignore", ".dockerignore")):
            return merge_lines(texts, take_both)[0]
        resolve = with_markers if self.rules.marks_conflicts else take_yours
        text, conflicts = merge_lines(texts, resolve)
        if self.path == pyproject.PYPROJECT:
            with suppress(CannotEdit):
                return _merge_toml(texts, None if conflicts else text)
        self.findings.conflicts += (Place(self.path, line) for line in conflicts)
        return text


def _text(content: bytes) -> str:
    """Decode a file for merging. Bytes that are not UTF-8 survive `encode_like`."""
    return content.decode("utf-8-sig", errors="surrogateescape").replace("\r\n", "\n")


def _modules(texts: Sides[str]) -> Sides[Module] | None:
    with suppress(SyntaxError, ValueError, RecursionError):
        return texts.map(Module)
    return None


def _merge_toml(texts: Sides[str], by_lines: str | None) -> str:
    """Merge TOML by its data. `by_lines` is kept if it has that data, as it has the comments too.

    Raises CannotEdit if both sides changed one value.
    """
    yours, base, theirs = texts.map(lambda each: each.encode(errors="surrogateescape"))
    old, new = pyproject.parse(base), pyproject.parse(theirs)
    by_data = pyproject.edited(yours, lambda data: _apply_changes(data, old, new))
    with suppress(CannotEdit):
        if by_lines and pyproject.parse(by_lines.encode()) == pyproject.parse(by_data):
            return by_lines
    return by_data.decode()


def _apply_changes(data: Any, base: Mapping[str, Any], theirs: Mapping[str, Any]) -> None:
    for key in {**base, **theirs}:
        sides = Sides(data.get(key), base.get(key), theirs.get(key))
        yours, old, new = sides
        if old == new or (yours is None and old is not None):
            continue
        if isinstance(yours, dict) and isinstance(new or {}, dict) and isinstance(old or {}, dict):
            _apply_changes(data[key], old or {}, new or {})
            if new is None and not data[key]:
                del data[key]
        elif isinstance(yours, list) and isinstance(new, list) and isinstance(old or [], list):
            _apply_to_list(data[key], old or [], new)
        elif sides.differ:
            raise CannotEdit(f"both changed `{key}`", at=pyproject.PYPROJECT)
        elif new is None:
            data.pop(key, None)
        else:
            data[key] = new


def _apply_to_list(items: list[Any], base: list[Any], theirs: list[Any]) -> None:
    removed = [each for each in base if each not in theirs]
    added = [each for each in theirs if each not in base and each not in items]
    if added and any(each not in items for each in removed):  # It may be one item, changed by both.
        raise CannotEdit("both changed one item", at=pyproject.PYPROJECT)
    for each in (each for each in removed if each in items):
        items.remove(each)
    for each in added:
        earlier = (items.index(e) + 1 for e in theirs[: theirs.index(each)] if e in items)
        items.insert(max(earlier, default=0), each)
