"""What `flow new` and `flow update` ask of git."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from fanflow.errors import FlowError
from fanflow.project import RECORD

TIMEOUT = 60
MAX_FILES_NAMED = 5


def start_repository(root: Path) -> None:
    """Unless one has it already. One that ignores it, as fanflow's own does `my-flow`, has not."""
    is_in_one = _git(root, "check-ignore", "--quiet", ".").returncode == 1
    if not is_in_one and (started := _git(root, "init", "--quiet")).returncode:
        raise FlowError(f"git could not be run: {_reason(started)}", code="NO_GIT")


def require_committed(root: Path) -> None:
    """Only then can the user see what an update did, and undo it."""
    status = _git(root, "-c", "core.quotePath=false", "status", "--short", "-unormal", ".")
    if status.returncode:
        raise FlowError(
            f"the project is not in git, so an update could not be undone (git: {_reason(status)})",
            code="NOT_COMMITTED",
            hint="run `git init` and commit it, or add --force",
        )
    paths = [line[3:] for line in status.stdout.decode(errors="replace").splitlines()]
    if not paths and _git(root, "ls-files", "--error-unmatch", RECORD).returncode:
        paths = [RECORD]  # Git ignores it, and perhaps the whole project.
    if paths:
        named = ", ".join(paths[:MAX_FILES_NAMED]) + (", …" if paths[MAX_FILES_NAMED:] else "")
        raise FlowError(
            f"there are uncommitted changes, which an update would get mixed up with: {named}",
            code="NOT_COMMITTED",
            hint="commit them, or add --force",
        )


def tracked_env_files(root: Path) -> list[str]:
    """The files such as `.env.local` that were committed before .gitignore named them."""
    options = ("--cached", "--ignored", "--exclude-standard", "-z")
    listed = _git(root, "ls-files", *options, ":(glob)**/.env*", ":(glob)**/*.env")
    return listed.stdout.decode(errors="replace").split("\0")[:-1]


def merge(
    path: str, *, yours: bytes, base: bytes, theirs: bytes, keep_both: bool = False
) -> tuple[bytes, bool]:
    """The three-way merge of one file, and whether it has conflicts."""
    options = ["--stdout", "--union"] if keep_both else ["--stdout"]
    versions = {"yours": yours, "old template": base, "new template": theirs}
    with TemporaryDirectory() as folder:
        for name, content in versions.items():
            Path(folder, name).write_bytes(content)
        merged = _git(Path(folder), "merge-file", *options, *versions)
    if not 0 <= merged.returncode < 128:  # Below that, it is the number of conflicts.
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
            ["git", *args], cwd=folder, capture_output=True, timeout=TIMEOUT, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise FlowError(
            f"git could not be run: {error}", code="NO_GIT", hint="install git, and put it on PATH"
        ) from error


def _reason(result: subprocess.CompletedProcess[bytes]) -> str:
    return result.stderr.decode(errors="replace").partition("\n")[0].partition(": ")[2]
