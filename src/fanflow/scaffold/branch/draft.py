"""A project's files in memory, to be edited without touching the disk."""

import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

from fanflow.errors import FlowError
from fanflow.project import DEFAULT_PACKAGE, package_of
from fanflow.scaffold.changes import Change, read

PYPROJECT, ENV_EXAMPLE = "pyproject.toml", ".env.example"
_YAML = (".yaml", ".yml")
_SEE_INSTEAD = "`flow graph validate` and `flow graph show` run the code, and can tell more"


class Unsure(FlowError):
    """An edit might be wrong, so it is left to the user."""

    code = "CANNOT_EDIT"

    def __init__(self, message: str, *, at: str | None, hint: str = _SEE_INSTEAD) -> None:
        super().__init__(message, at=at, hint=hint)

    def by_hand(self, steps: Mapping[str, str]) -> Self:
        """Add what to do instead: for each instruction, its lines."""
        listed = (f"{step}\n\n{lines.rstrip()}".rstrip() for step, lines in steps.items())
        self.hint = "\n\n".join(["nothing was changed. To do it by hand:", *listed])
        return self


class Draft:
    def __init__(self, originals: Mapping[str, bytes], package: str = DEFAULT_PACKAGE) -> None:
        self.package = package
        self.graph, self.nodes, self.config = (
            f"{package}/{module}.py" for module in ("graph", "nodes", "config")
        )
        self._originals = originals
        self._contents = dict(originals)
        self.notes: list[str] = []
        """What the user should know about the edits."""

    @classmethod
    def of(cls, root: Path) -> Self:
        package = package_of(root)
        paths = (PYPROJECT, ENV_EXAMPLE, *_code_in(root, package))
        return cls({p: content for p in paths if (content := read(root, p)) is not None}, package)

    def __contains__(self, path: str) -> bool:
        return path in self._contents

    def __getitem__(self, path: str) -> str:
        if path not in self:
            raise Unsure("there is no such file", at=path)
        try:
            text = self._contents[path].decode("utf-8-sig")
        except UnicodeDecodeError:
            raise Unsure("the file is not UTF-8", at=path, hint="save it as UTF-8") from None
        if re.search(r"\r(?!\n)", text):
            hint = "save it with LF or CRLF"
            raise Unsure("the file has a line that ends in CR alone", at=path, hint=hint)
        return text

    def __setitem__(self, path: str, text: str) -> None:
        has_bom = self._originals.get(path, b"").startswith(BOM_UTF8)
        self._contents[path] = text.encode("utf-8-sig" if has_bom else "utf-8")

    def __delitem__(self, path: str) -> None:
        del self._contents[path]

    def afresh(self) -> Self:
        """The same files, without the edits."""
        return type(self)(self._originals, self.package)

    def as_text(self, path: str) -> str:
        """For searching a file that may be broken or missing. Not for editing."""
        return self._contents.get(path, b"").decode("utf-8-sig", errors="replace")

    def mentions(self, pattern: str) -> dict[str, str]:
        """Each line of code that matches, by its `file:line`."""
        wanted = re.compile(pattern)
        return {
            f"{path}:{number}": line.strip()
            for path in self._contents
            if path.endswith((".py", *_YAML))
            for number, line in enumerate(self.as_text(path).split("\n"), 1)
            if wanted.search(line) and not line.lstrip().startswith("#")
        }

    def note_mentions(self, name: str) -> None:
        """Where code still has a removed name as a string. A tag or a test's parameter is fine."""
        for at in self.mentions(rf"""(?<!tagged\()(?<!parametrize\()["']{re.escape(name)}["']"""):
            self.notes.append(f'{at} still names "{name}"')

    def changes(self) -> list[Change]:
        paths = sorted({*self._originals, *self._contents})
        changes = (Change(p, self._originals.get(p), self._contents.get(p)) for p in paths)
        return [each for each in changes if each.after != each.before]


def _code_in(root: Path, package: str) -> Iterator[str]:
    for folder, inner, names in os.walk(root):
        inner[:] = sorted(name for name in inner if _is_users(Path(folder, name)))
        for path in (Path(folder, name).relative_to(root) for name in sorted(names)):
            if path.suffix == ".py" or (path.parts[0] == package and path.suffix in _YAML):
                yield path.as_posix()


def _is_users(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.name in ("node_modules", "site-packages"):
        return False
    return not os.path.exists(folder / "pyvenv.cfg")  # noqa: PTH110  It never raises.
