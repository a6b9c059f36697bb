"""The git commands that `flow new` and `flow update` run."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from fanflow.errors import FlowError
from fanflow.project import RECORD

TIMEOUT_SECONDS = 60
MAX_FILES_NAMED = 5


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


def merge(
    path: str, *, yours: bytes, base: bytes, theirs: bytes, keep_both: bool = False
) -> tuple[bytes, bool]:
    """Merge one file three ways. Return the result, and whether it has conflicts."""
    options = ["--stdout", "--union"] if keep_both else ["--stdout"]
    versions = {"yours": yours, "old template": base, "new template": theirs}
    with TemporaryDirectory() as folder:
        for name, content in versions.items():
            Path(folder, name).write_bytes(content)
        merged = _git(Path(folder), "merge-file", *options, *versions)
    if not 0 <= merged.returncode < 128:  # A status below 128 counts the conflicts.
        raise FlowError(
            f"git cannot merge the file ({_reason(merged)})",
            code="FILE_ERROR",
            at=path,
            hint="nothing was changed; save it as UTF-8 text",
        )
    return merged.stdout, merged.returncode > 0


def _git(folder: Path, *args: str) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(
            ["git", *args], cwd=folder, capture_output=True, timeout=TIMEOUT_SECONDS, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise FlowError(
            f"git could not be run: {error}", code="NO_GIT", hint="install git, and put it on PATH"
        ) from error


def _reason(result: subprocess.CompletedProcess[bytes]) -> str:
    return result.stderr.decode(errors="replace").partition("\n")[0].partition(": ")[2]
