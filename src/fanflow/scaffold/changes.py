"""Changes to a project's files: reading the files, showing a diff, and writing all or none."""

import difflib
import shutil
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self
from uuid import uuid4

from fanflow.errors import FlowError

_GRAPH_HINT = "`flow graph validate` and `flow graph show` run the code, and can tell more"


class CannotEdit(FlowError):
    """An edit to the user's files might be wrong, so it is left for the user to make."""

    code = "CANNOT_EDIT"

    def __init__(self, message: str, *, at: str | None, hint: str = _GRAPH_HINT) -> None:
        super().__init__(message, at=at, hint=hint)

    def with_manual_steps(self, steps: Mapping[str, str]) -> Self:
        """Replace the hint with steps to take by hand. Each maps an instruction to its code."""
        listed = (f"{step}\n\n{lines.rstrip()}".rstrip() for step, lines in steps.items())
        self.hint = "\n\n".join(["nothing was changed. To do it by hand:", *listed])
        return self


@dataclass(frozen=True)
class Change:
    """A change to one file. `before` is None for a new file, and `after` for a removed one."""

    path: str
    before: bytes | None
    after: bytes | None
    is_executable: bool = False


class Snapshot:
    """The files under `root`, or none, with some planned changes made to them in memory.

    Several plans can thus follow each other, and then be written together or not at all.
    """

    def __init__(self, root: Path | None = None, changes: Iterable[Change] = ()) -> None:
        self.root = root
        self._planned: dict[str, Change] = {}
        for each in changes:
            first = self._planned.get(each.path, each)
            self._planned[each.path] = replace(first, after=each.after)

    @property
    def changes(self) -> list[Change]:
        """The net change to each file."""
        return [each for _, each in sorted(self._planned.items()) if each.after != each.before]

    @property
    def planned_paths(self) -> list[str]:
        return [*self._planned]

    def read(self, path: str) -> bytes | None:
        """Return a file's content, or None if it does not exist."""
        if path in self._planned:
            return self._planned[path].after
        return read(self.root, path) if self.root else None

    def after(self, changes: Iterable[Change]) -> Self:
        return type(self)(self.root, [*self._planned.values(), *changes])


def read(root: Path, path: str) -> bytes | None:
    """Return a file's content, or None if it does not exist."""
    try:
        return (root / path).read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise FlowError(
            f"the file cannot be read: {error.strerror}",
            code="FILE_ERROR",
            at=path,
            hint="make it a file that you can read",
        ) from error


def encode_like(original: bytes | None, text: str | None) -> bytes | None:
    """Encode text with the line endings and BOM of `original`, so that their lines can match."""
    if text is None:
        return None
    original, content = original or b"", text.encode(errors="surrogateescape")
    if 2 * original.count(b"\r\n") > original.count(b"\n"):
        content = content.replace(b"\n", b"\r\n")
    return BOM_UTF8 + content if original.startswith(BOM_UTF8) else content


def diff(change: Change) -> Iterator[str]:
    """Return the lines of a unified diff, without their line endings."""
    if b"\0" in (change.after or change.before or b""):
        return iter([f"Binary file {change.path} {'changes' if change.after else 'is removed'}"])
    before, after = (
        (content or b"").decode("utf-8-sig", errors="replace").splitlines()
        for content in (change.before, change.after)
    )
    return difflib.unified_diff(before, after, f"a/{change.path}", f"b/{change.path}", lineterm="")


def check_unchanged(root: Path, changes: Iterable[Change]) -> None:
    """Refuse changes to a file that was edited after they were planned, as during a prompt."""
    for change in changes:
        if read(root, change.path) != change.before:
            hint = "nothing was changed; run the command again"
            message = "the file changed while this command ran"
            raise FlowError(message, code="FILE_ERROR", hint=hint, at=change.path)


def apply(root: Path, changes: Iterable[Change]) -> None:
    """Write the changes. After an error or Ctrl-C, every file is restored."""
    with ExitStack() as undo:
        for change in changes:
            try:
                path = (root / change.path).resolve()  # Write through a symlink, to keep it.
                _make_folder(path.parent, undo)
                undo.callback(_restore, path, change.before)
                _put(path, change.after)
                if change.is_executable and change.after is not None:
                    mode = path.stat().st_mode
                    path.chmod(mode | (mode & 0o444) >> 2)  # For whoever may read it.
            except OSError as error:
                raise FlowError(
                    f"the file cannot be written: {error.strerror}",
                    code="FILE_ERROR",
                    at=str(root / change.path),
                    hint="nothing was changed; check the path, its permissions and the free space",
                ) from error
        undo.pop_all()


def _make_folder(folder: Path, undo: ExitStack) -> None:
    for each in reversed([each for each in (folder, *folder.parents) if not each.exists()]):
        undo.callback(_remove_if_empty, each)
        each.mkdir()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _restore(path: Path, content: bytes | None) -> None:
    with suppress(OSError):  # The change that failed left its file alone, and may fail again.
        _put(path, content)


def _put(path: Path, content: bytes | None) -> None:
    """Write beside the file and rename, so that a full disk cannot leave half of it."""
    if content is None:
        path.unlink(missing_ok=True)
        return
    temporary = path.with_name(f".{uuid4().hex}.tmp")
    try:
        temporary.write_bytes(content)
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
