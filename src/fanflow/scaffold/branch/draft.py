"""A project's files in memory, to be edited without touching the disk."""

import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

from fanflow.project import DEFAULT_PACKAGE
from fanflow.scaffold.changes import CannotEdit, Change, Snapshot
from fanflow.scaffold.pyproject import PYPROJECT

ENV_EXAMPLE = ".env.example"
_YAML = (".yaml", ".yml")


class Draft:
    """A project's editable files, as text by path.

    Reading a file that is missing, or cannot be edited safely, raises CannotEdit.
    """

    def __init__(self, originals: Mapping[str, bytes], package: str = DEFAULT_PACKAGE) -> None:
        self.package = package
        self.graph, self.nodes, self.config = (
            f"{package}/{module}.py" for module in ("graph", "nodes", "config")
        )
        self._originals = originals
        self._contents = dict(originals)
        self.notes: list[str] = []
        """Messages for the user about the edits."""

    @classmethod
    def load(cls, files: Snapshot, package: str) -> Self:
        """Read the project's code, graph files, pyproject.toml and .env.example."""
        known = [*(_files_in(files.root) if files.root else ()), *files.planned_paths]
        is_code = re.compile(rf".*\.py|{package}/.*\.ya?ml").fullmatch
        paths = (PYPROJECT, ENV_EXAMPLE, *filter(is_code, known))
        return cls({p: content for p in paths if (content := files.read(p)) is not None}, package)

    def __contains__(self, path: str) -> bool:
        return path in self._contents

    def __getitem__(self, path: str) -> str:
        if path not in self:
            raise CannotEdit("there is no such file", at=path)
        try:
            text = self._contents[path].decode("utf-8-sig")
        except UnicodeDecodeError:
            raise CannotEdit("the file is not UTF-8", at=path, hint="save it as UTF-8") from None
        if re.search(r"\r(?!\n)", text):
            hint = "save it with LF or CRLF"
            raise CannotEdit("the file has a line that ends in CR alone", at=path, hint=hint)
        return text

    def __setitem__(self, path: str, text: str) -> None:
        has_bom = self._originals.get(path, b"").startswith(BOM_UTF8)
        self._contents[path] = text.encode("utf-8-sig" if has_bom else "utf-8")

    def __delitem__(self, path: str) -> None:
        del self._contents[path]

    def unedited(self) -> Self:
        """Return a new draft of the same files, without this one's edits."""
        return type(self)(self._originals, self.package)

    def searchable_text(self, path: str) -> str:
        """Return a file's text for searching only. A missing or undecodable file does not raise."""
        return self._contents.get(path, b"").decode("utf-8-sig", errors="replace")

    def mentions(self, pattern: str) -> dict[str, str]:
        """Return each line of Python or YAML that matches, by its `file:line`, except comments."""
        wanted = re.compile(pattern)
        return {
            f"{path}:{number}": line.strip()
            for path in self._contents
            if path.endswith((".py", *_YAML))
            for number, line in enumerate(self.searchable_text(path).split("\n"), 1)
            if wanted.search(line) and not line.lstrip().startswith("#")
        }

    def note_mentions(self, name: str) -> None:
        """Add a note for each string that still holds a removed name.

        The first argument of `tagged` or of `parametrize` does not count.
        """
        for at in self.mentions(rf"""(?<!tagged\()(?<!parametrize\()["']{re.escape(name)}["']"""):
            self.notes.append(f'{at} still names "{name}"')

    def changes(self) -> list[Change]:
        """Return a change for each file that was edited, added or removed."""
        paths = sorted({*self._originals, *self._contents})
        changes = (Change(p, self._originals.get(p), self._contents.get(p)) for p in paths)
        return [each for each in changes if each.after != each.before]


def _files_in(root: Path) -> Iterator[str]:
    for folder, inner, names in os.walk(root):
        inner[:] = sorted(name for name in inner if _may_hold_user_code(Path(folder, name)))
        yield from (Path(folder, name).relative_to(root).as_posix() for name in sorted(names))


def _may_hold_user_code(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.name in ("node_modules", "site-packages"):
        return False
    return not os.path.exists(folder / "pyvenv.cfg")  # noqa: PTH110  Path.exists may raise.
