"""What a project's place in a uv workspace is, and what is asked of uv itself."""

import os
import subprocess
import tomllib
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from fanflow.errors import FlowError
from fanflow.scaffold.wheel import Wheel

TIMEOUT = 300
RENEW = ("lock", "--upgrade-package", "fanflow")


def workspace_of(project: Path) -> Path:
    """The root of the workspace that has the project as a member, or else its own folder."""
    project = Path(os.path.realpath(project))
    for folder in project.parents:
        with suppress(OSError, ValueError):
            match tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8-sig")):
                case {"tool": {"uv": {"workspace": dict(table)}}}:
                    way = project.relative_to(folder).as_posix()
                    is_in = _among(way, table.get("members")) and not _among(
                        way, table.get("exclude")
                    )
                    return folder if is_in else project
    return project


def member_path_of(project: Path) -> str | None:
    way = Path(os.path.realpath(project)).relative_to(workspace_of(project))
    return way.as_posix() if way.parts else None


def renew_lock(project: Path) -> None:
    """The lock has the hash of the old wheel, and would refuse the new one."""
    if (workspace_of(project) / "uv.lock").is_file():
        _uv(project, *RENEW, hint=f"run `uv {' '.join(RENEW)}`")


def built_wheel(source: Path) -> Wheel:
    with TemporaryDirectory() as folder:
        build = ("build", "--wheel", "--out-dir", folder, str(source))
        _uv(Path(folder), *build, hint="build fanflow's wheel, and give its path")
        [wheel] = Path(folder).glob("*.whl")
        return Wheel(wheel.name, wheel.read_bytes())


def _among(way: str, globs: object) -> bool:
    patterns = [PurePosixPath(str(each)) for each in globs] if isinstance(globs, list) else []
    depth = len(PurePosixPath(way).parts)  # To fnmatch, * matches a slash too.
    return any(
        fnmatch(way, str(p)) and (len(p.parts) == depth or "**" in p.parts) for p in patterns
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
