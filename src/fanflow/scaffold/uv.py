"""Working with uv: finding a project's workspace, renewing its lock, and building a wheel."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from fanflow.errors import FlowError
from fanflow.scaffold.changes import CannotEdit, read
from fanflow.scaffold.pyproject import PYPROJECT, parse, source_in, value_at
from fanflow.scaffold.wheel import Wheel

TIMEOUT_SECONDS = 300
_RELOCK = ("lock", "--upgrade-package", "fanflow")
RELOCK_HINT = f"run `uv {' '.join(_RELOCK)}`"


def workspace_of(project: Path) -> Path:
    """Return the root of the workspace that the project is a member of, or else its own folder."""
    project = Path(os.path.realpath(project))
    for folder in project.parents:
        if (table := _workspace_table(folder)) is not None:
            path = project.relative_to(folder).as_posix()
            is_in = _matches(path, table.get("members")) and not _matches(
                path, table.get("exclude")
            )
            return folder if is_in else project
    return project


def member_path_of(project: Path) -> str | None:
    """Return the project's path from the root of its workspace, or None if it is in none."""
    path = Path(os.path.realpath(project)).relative_to(workspace_of(project))
    return path.as_posix() if path.parts else None


def member_warnings(project: Path, package: str, runtime_path: str | None) -> Iterator[str]:
    """Yield a warning for each way in which a project clashes with the rest of its workspace.

    `runtime_path` is where the project gets fanflow, if that is a relative path.
    """
    project, root = Path(os.path.realpath(project)), workspace_of(project)
    if root == project:
        return
    if (project / ".git").exists():
        yield (
            "this repository lacks the workspace's lock and vendor/, which a clone needs: "
            f"remove its .git, and commit the workspace, {root}, as one"
        )
    for other in _other_members(project):
        if (other / package / "__init__.py").is_file():
            yield f"{other} has a package `{package}` too, and one hides the other: see --package"
    for other, path in fanflow_paths_of_others(project).items():
        if runtime_path and path != (project / runtime_path).resolve():
            yield f"{other} has another fanflow, and uv takes only one: run `flow update` there too"


def fanflow_paths_of_others(project: Path) -> dict[Path, Path]:
    """Map each other project of the workspace that gets fanflow from a path to that path."""
    return {
        other: (other / path).resolve()
        for other in _other_members(Path(os.path.realpath(project)))
        if (path := source_in(read(other, PYPROJECT) or b""))
    }


def has_lock(project: Path) -> bool:
    """Whether the project, or its workspace, has a uv.lock."""
    return (workspace_of(project) / "uv.lock").is_file()


def relock(project: Path) -> None:
    """Lock fanflow again. The lock holds the old wheel's hash, so uv would refuse a new wheel."""
    _uv(project, *_RELOCK, hint=RELOCK_HINT)


def build_wheel(source: Path) -> Wheel:
    """Build a wheel from a source folder or archive."""
    with TemporaryDirectory() as folder:
        build = ("build", "--wheel", "--out-dir", folder, str(source))
        _uv(Path(folder), *build, hint="build fanflow's wheel, and give its path")
        [wheel] = Path(folder).glob("*.whl")
        return Wheel(wheel.name, wheel.read_bytes())


def _other_members(project: Path) -> list[Path]:
    root = workspace_of(project)
    patterns = _patterns((_workspace_table(root) or {}).get("members"))
    listed = (each for p in patterns if p.parts for each in root.glob(str(p)) if each.is_dir())
    return sorted({root, *(each for each in listed if workspace_of(each) == root)} - {project})


def _workspace_table(folder: Path) -> dict[str, object] | None:
    with suppress(OSError, CannotEdit):
        table = value_at(parse((folder / PYPROJECT).read_bytes()), "tool", "uv", "workspace")
        return table if isinstance(table, dict) else None
    return None


def _patterns(globs: object) -> list[PurePosixPath]:
    paths = [PurePosixPath(str(each)) for each in globs] if isinstance(globs, list) else []
    return [each for each in paths if not each.is_absolute()]


def _matches(path: str, globs: object) -> bool:
    depth = len(PurePosixPath(path).parts)  # In fnmatch, * also matches a slash.
    return any(
        fnmatch(path, str(p)) and (len(p.parts) == depth or "**" in p.parts)
        for p in _patterns(globs)
    )


def _uv(folder: Path, *args: str, hint: str) -> None:
    program = os.environ.get("UV") or "uv"  # uv sets UV for the programs that it runs.
    try:
        done = subprocess.run(
            [program, *args], cwd=folder, capture_output=True, timeout=TIMEOUT_SECONDS, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise FlowError(f"uv could not be run: {error}", code="NO_UV", hint=hint) from None
    if done.returncode:
        stderr = done.stderr.decode(errors="replace").strip()
        raise FlowError(f"`uv {args[0]}` failed:\n{stderr}", code="NO_UV", hint=hint)
