"""What a project's place in a uv workspace is, and what is asked of uv itself."""

import os
import subprocess
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from fanflow.errors import FlowError
from fanflow.scaffold.answers import Answers
from fanflow.scaffold.changes import read
from fanflow.scaffold.dependency import relative_path_in, source_in
from fanflow.scaffold.wheel import Wheel

TIMEOUT = 300
RENEW = ("lock", "--upgrade-package", "fanflow")
RENEW_HINT = f"run `uv {' '.join(RENEW)}`"


def workspace_of(project: Path) -> Path:
    """The root of the workspace that has the project as a member, or else its own folder."""
    project = Path(os.path.realpath(project))
    for folder in project.parents:
        if (table := _workspace_table(folder)) is not None:
            way = project.relative_to(folder).as_posix()
            is_in = _among(way, table.get("members")) and not _among(way, table.get("exclude"))
            return folder if is_in else project
    return project


def member_path_of(project: Path) -> str | None:
    way = Path(os.path.realpath(project)).relative_to(workspace_of(project))
    return way.as_posix() if way.parts else None


def member_warnings(project: Path, answers: Answers) -> Iterator[str]:
    package, runtime_path = answers.package, relative_path_in(answers.runtime_spec)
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
    """For each other project of the workspace that gets fanflow from a path, that path."""
    return {
        other: (other / way).resolve()
        for other in _other_members(Path(os.path.realpath(project)))
        if (way := source_in(read(other, "pyproject.toml") or b""))
    }


def _other_members(project: Path) -> list[Path]:
    root = workspace_of(project)
    patterns = _patterns((_workspace_table(root) or {}).get("members"))
    listed = (each for p in patterns if p.parts for each in root.glob(str(p)) if each.is_dir())
    return sorted({root, *(each for each in listed if workspace_of(each) == root)} - {project})


def has_lock(project: Path) -> bool:
    return (workspace_of(project) / "uv.lock").is_file()


def renew_lock(project: Path) -> None:
    """The lock has the hash of the old wheel, and would refuse the new one."""
    _uv(project, *RENEW, hint=RENEW_HINT)


def built_wheel(source: Path) -> Wheel:
    with TemporaryDirectory() as folder:
        build = ("build", "--wheel", "--out-dir", folder, str(source))
        _uv(Path(folder), *build, hint="build fanflow's wheel, and give its path")
        [wheel] = Path(folder).glob("*.whl")
        return Wheel(wheel.name, wheel.read_bytes())


def _workspace_table(folder: Path) -> dict[str, object] | None:
    with suppress(OSError, ValueError):
        match tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8-sig")):
            case {"tool": {"uv": {"workspace": dict(table)}}}:
                return table
    return None


def _patterns(globs: object) -> list[PurePosixPath]:
    paths = [PurePosixPath(str(each)) for each in globs] if isinstance(globs, list) else []
    return [each for each in paths if not each.is_absolute()]


def _among(way: str, globs: object) -> bool:
    depth = len(PurePosixPath(way).parts)  # To fnmatch, * matches a slash too.
    return any(
        fnmatch(way, str(p)) and (len(p.parts) == depth or "**" in p.parts)
        for p in _patterns(globs)
    )


def _uv(folder: Path, *args: str, hint: str) -> None:
    program = os.environ.get("UV") or "uv"  # uv sets that for whatever it runs.
    try:
        done = subprocess.run(
            [program, *args], cwd=folder, capture_output=True, timeout=TIMEOUT, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise FlowError(f"uv could not be run: {error}", code="NO_UV", hint=hint) from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()
        raise FlowError(f"`uv {args[0]}` failed:\n{said}", code="NO_UV", hint=hint)
