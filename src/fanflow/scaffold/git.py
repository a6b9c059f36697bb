"""The git commands that `flow new` and `flow update` run."""

import io
import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from fanflow.errors import FlowError
from fanflow.project import RECORD

TIMEOUT_SECONDS = 60
CLONE_TIMEOUT_SECONDS = 300
MAX_FILES_NAMED = 5
EXECUTABLE, LINK, SUBMODULE = "100755", "120000", "160000"  # The modes of a tree's entries.


class Entry(NamedTuple):
    """A file, a link or a submodule in a commit."""

    path: str
    mode: str
    object_id: str
    size: int


def start_repository(root: Path) -> None:
    """Run `git init`, unless the folder is inside a repository that does not ignore it."""
    is_in_one = _git(root, "check-ignore", "--quiet", ".").returncode == 1
    if not is_in_one and (started := _git(root, "init", "--quiet")).returncode:
        raise FlowError(f"git could not be run: {_reason(started)}", code="NO_GIT")


def require_committed(root: Path) -> None:
    """Refuse a project with uncommitted changes, as its update could not be reviewed or undone."""
    status = _git(root, "-c", "core.quotePath=false", "status", "--short", "-unormal", ".")
    if status.returncode:
        raise FlowError(
            f"the project is not in git, so an update could not be undone (git: {_reason(status)})",
            code="NOT_COMMITTED",
            hint="run `git init` and commit it, or add --force",
        )
    paths = [line[3:] for line in status.stdout.decode(errors="replace").splitlines()]
    if not paths and _git(root, "ls-files", "--error-unmatch", RECORD).returncode:
        paths = [RECORD]  # Git ignores the record, and perhaps the whole project.
    if paths:
        named = ", ".join(paths[:MAX_FILES_NAMED]) + (", …" if paths[MAX_FILES_NAMED:] else "")
        raise FlowError(
            f"there are uncommitted changes, which an update would get mixed up with: {named}",
            code="NOT_COMMITTED",
            hint="commit them, or add --force",
        )


def tracked_env_files(root: Path) -> list[str]:
    """Return the files such as `.env.local` that git tracks although .gitignore names them."""
    options = ("--cached", "--ignored", "--exclude-standard", "-z")
    listed = _git(root, "ls-files", *options, ":(glob)**/.env*", ":(glob)**/*.env")
    return listed.stdout.decode(errors="replace").split("\0")[:-1]


@contextmanager
def cloned(url: str) -> Iterator[Path]:
    """Yield a temporary clone with no working tree, so that no hook or filter of it runs."""
    with TemporaryDirectory() as folder:
        clone = ("clone", "--bare", "--quiet", "--template=", "--", url, ".")
        if (done := _git(Path(folder), *clone, timeout=CLONE_TIMEOUT_SECONDS)).returncode:
            raise FlowError(f"git cannot clone it: {_reason(done)}")
        yield Path(folder)


def commit_at(folder: Path, ref: str | None) -> str | None:
    """Return the id of the commit that a ref names, or None if there is none.

    With no ref it is HEAD, or the only branch, as a bare repository's HEAD may name another.
    """
    found = _git(folder, "rev-parse", "--verify", "--end-of-options", f"{ref or 'HEAD'}^{{commit}}")
    if found.returncode and not ref:
        found = _git(folder, "for-each-ref", "--format=%(objectname)", "refs/heads")
    commits = found.stdout.decode().split()
    return commits[0] if len(commits) == 1 and not found.returncode else None


def entries_at(folder: Path, commit: str) -> list[Entry]:
    """Return the entries of a commit that are under `folder`, by their paths from it."""
    listed = _git(folder, "ls-tree", "-r", "-l", "-z", commit).stdout.split(b"\0")[:-1]
    entries = []
    for fields, _, path in (os.fsdecode(each).partition("\t") for each in listed):
        mode, _, object_id, size = fields.split()
        entries.append(Entry(path, mode, object_id, int(size) if size.isdigit() else 0))
    return entries


def contents_of(folder: Path, entries: Sequence[Entry]) -> dict[str, bytes]:
    """Return the content of each file by its path. That of a link is its target."""
    ids = "".join(f"{each.object_id}\n" for each in entries).encode()
    stream = io.BytesIO(_git(folder, "cat-file", "--batch", given=ids).stdout)
    contents = {}
    for each in entries:
        if not stream.readline().endswith(b" blob %d\n" % each.size):
            raise FlowError(f"git cannot read {each.path}")
        contents[each.path] = stream.read(each.size + 1)[:-1]
    return contents


def _git(
    folder: Path, *args: str, given: bytes = b"", timeout: float = TIMEOUT_SECONDS
) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(
            ["git", *args], cwd=folder, input=given, capture_output=True, timeout=timeout
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise FlowError(
            f"git could not be run: {error}", code="NO_GIT", hint="install git, and put it on PATH"
        ) from error


def _reason(result: subprocess.CompletedProcess[bytes]) -> str:
    return result.stderr.decode(errors="replace").partition("\n")[0].strip().partition(": ")[2]
