"""Noticing edits to the files that make up a flow."""

from collections.abc import AsyncIterator
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

from watchfiles import awatch

from fanflow.project import package_of
from fanflow.sources import flow_files, is_left_out, is_part_of_flow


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


def stirrings_in(root: Path) -> AsyncIterator[object]:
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
