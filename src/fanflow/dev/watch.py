"""Detects edits to the files that make up a flow."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

from watchfiles import awatch

from fanflow.project import DEFAULT_PACKAGE, package_of

CODE_SUFFIXES = {".py", ".yaml", ".yml"}
# Text files, such as prompts, cause a reload only if they are inside the project's package.
TEXT_SUFFIXES = {".json", ".toml", ".md", ".txt", ".jinja", ".j2"}
ROOT_FILES = {".env", "pyproject.toml"}
IGNORED_FOLDERS = {"tests", "node_modules", "site-packages", "__pycache__"}
# Names are first tested against these, which is quick in a folder full of other files.
_ENDINGS = (*CODE_SUFFIXES, *TEXT_SUFFIXES, *ROOT_FILES)


def is_part_of_flow(path: Path, package: str = DEFAULT_PACKAGE) -> bool:
    """Return whether a change to `path`, relative to the project's root, reloads the flow."""
    if str(path) in ROOT_FILES:
        return True
    if any(map(_is_ignored, path.parts)):
        return False
    return path.suffix in CODE_SUFFIXES or (
        path.suffix in TEXT_SUFFIXES and path.parts[0] == package
    )


class Snapshot:
    """The flow's files as they were last seen. File events only say when to look again."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._stamps = self._read_stamps()

    def update(self) -> set[Path]:
        """Return the files that were changed, added or removed since the last look."""
        before, self._stamps = self._stamps, self._read_stamps()
        changed = {path for path, _ in before.items() ^ self._stamps.items()}
        for path in changed:
            _forget_bytecode(self._root / path)
        return changed

    def _read_stamps(self) -> dict[Path, tuple[int, ...]]:
        stamps: dict[Path, tuple[int, ...]] = {}
        for path in _flow_files(self._root):
            with suppress(OSError):
                status = (self._root / path).stat()
                stamps[path] = (status.st_mtime_ns, status.st_size, status.st_ino)
        return stamps


def file_events(root: Path) -> AsyncIterator[object]:
    """Return an iterator that yields after each batch of file events that may be an edit."""
    package = package_of(root)

    def may_matter(_: object, name: str) -> bool:
        path = Path(name).relative_to(root)
        may_be_folder = not (any(map(_is_ignored, path.parts)) or Path(name).is_file())
        return may_be_folder or is_part_of_flow(path, package)  # A folder moves in one event.

    return awatch(root, watch_filter=may_matter, debounce=400, ignore_permission_denied=True)


def _flow_files(root: Path) -> Iterator[Path]:
    """Yield the path of each of the flow's files, relative to `root`."""
    package, visited = package_of(root), set[str]()
    for folder, inner, names in os.walk(root, followlinks=True):
        is_new = (real := os.path.realpath(folder)) not in visited  # Symlinks may form a cycle.
        visited.add(real)
        inner[:] = sorted(name for name in inner if is_new and not _is_ignored(name))
        here = Path(folder).relative_to(root)
        paths = (here / name for name in names if name.endswith(_ENDINGS))
        yield from (path for path in paths if is_part_of_flow(path, package))


def _is_ignored(name: str) -> bool:
    return name.startswith(".") or name in IGNORED_FOLDERS


def _forget_bytecode(path: Path) -> None:
    """Delete cached bytecode, as Python misses an edit within a second that keeps the size."""
    if path.suffix == ".py":
        Path(cache_from_source(str(path))).unlink(missing_ok=True)
