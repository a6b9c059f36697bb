"""Noticing edits to the files that make up a flow.

The files that make up a flow.
"""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

from watchfiles import awatch

from fanflow.project import DEFAULT_PACKAGE, package_of

CODE = {".py", ".yaml", ".yml"}
TEXT = {".json", ".toml", ".md", ".txt", ".jinja", ".j2"}  # Such as prompts, in the package only.
AT_THE_ROOT = {".env", "pyproject.toml"}
NOT_THE_FLOW = {"tests", "node_modules", "site-packages", "__pycache__"}
_ENDINGS = (*CODE, *TEXT, *AT_THE_ROOT)  # A quick first test, for folders full of other files.


def is_left_out(name: str) -> bool:
    return name.startswith(".") or name in NOT_THE_FLOW


def is_part_of_flow(path: Path, package: str = DEFAULT_PACKAGE) -> bool:
    """`path` is from the project's root."""
    if str(path) in AT_THE_ROOT:
        return True
    if any(map(is_left_out, path.parts)):
        return False
    return path.suffix in CODE or (path.suffix in TEXT and path.parts[0] == package)


def flow_files(root: Path) -> Iterator[Path]:
    """Each from `root`."""
    package, visited = package_of(root), set[str]()
    for folder, inner, names in os.walk(root, followlinks=True):
        is_new = (real := os.path.realpath(folder)) not in visited  # Links may go in a circle.
        visited.add(real)
        inner[:] = sorted(name for name in inner if is_new and not is_left_out(name))
        here = Path(folder).relative_to(root)
        paths = (here / name for name in names if name.endswith(_ENDINGS))
        yield from (path for path in paths if is_part_of_flow(path, package))


class Snapshot:
    """The flow's files as they were last seen. File events only say when to look again."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._stamps = self._look()

    def update(self) -> set[Path]:
        """Those that have changed, come or gone."""
        before, self._stamps = self._stamps, self._look()
        changed = {path for path, _ in before.items() ^ self._stamps.items()}
        for path in changed:
            _forget_bytecode(self._root / path)
        return changed

    def _look(self) -> dict[Path, tuple[int, ...]]:
        stamps: dict[Path, tuple[int, ...]] = {}
        for path in flow_files(self._root):
            with suppress(OSError):
                status = (self._root / path).stat()
                stamps[path] = (status.st_mtime_ns, status.st_size, status.st_ino)
        return stamps


def file_events(root: Path) -> AsyncIterator[object]:
    """One after each batch of file events that may be an edit."""
    package = package_of(root)

    def may_matter(_: object, name: str) -> bool:
        path = Path(name).relative_to(root)
        may_be_folder = not (any(map(is_left_out, path.parts)) or Path(name).is_file())
        return may_be_folder or is_part_of_flow(path, package)  # A folder moves in one event.

    return awatch(root, watch_filter=may_matter, debounce=400, ignore_permission_denied=True)


def _forget_bytecode(path: Path) -> None:
    """Python would miss an edit that keeps the file's size, within a second of the last one."""
    if path.suffix == ".py":
        Path(cache_from_source(str(path))).unlink(missing_ok=True)
