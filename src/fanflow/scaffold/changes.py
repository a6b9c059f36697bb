"""Changes to a project's files: show them, or make all of them or none."""

import difflib
import shutil
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from fanflow.errors import FlowError


@dataclass(frozen=True)
class Change:
    """`before` is None for a new file, and `after` for one that is removed."""

    path: str
    before: bytes | None
    after: bytes | None


def read(root: Path, path: str) -> bytes | None:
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


def saved_like(model: bytes | None, text: str | None) -> bytes | None:
    """With the line endings and the BOM of the user's file, or every line would differ."""
    if text is None:
        return None
    model, content = model or b"", text.encode()
    if 2 * model.count(b"\r\n") > model.count(b"\n"):
        content = content.replace(b"\n", b"\r\n")
    return BOM_UTF8 + content if model.startswith(BOM_UTF8) else content


def diff(change: Change) -> Iterator[str]:
    """The lines of a unified diff, without their endings."""
    if b"\0" in (change.after or change.before or b""):
        return iter([f"Binary file {change.path} {'changes' if change.after else 'is removed'}"])
    before, after = (
        (content or b"").decode("utf-8-sig", errors="replace").splitlines()
        for content in (change.before, change.after)
    )
    return difflib.unified_diff(before, after, f"a/{change.path}", f"b/{change.path}", lineterm="")


def apply(root: Path, changes: Iterable[Change]) -> None:
    """After an error or Ctrl-C, all is as it was."""
    with ExitStack() as undo:
        for change in changes:
            try:
                path = (root / change.path).resolve()  # So that a link stays a link.
                _make_folder(path.parent, undo)
                undo.callback(_restore, path, change.before)
                _put(path, change.after)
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
    draft = path.with_name(f".{uuid4().hex}.tmp")
    try:
        draft.write_bytes(content)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
