"""Keeping this machine's paths out of a project: a local fanflow goes with it, as a wheel."""

import os
from dataclasses import dataclass
from pathlib import Path

from fanflow.errors import UsageError
from fanflow.scaffold.changes import Change, read
from fanflow.scaffold.dependency import (
    at_relative_path,
    local_path_in,
    relative_path_in,
    runtime_spec,
)
from fanflow.scaffold.uv import built_wheel, workspace_of
from fanflow.scaffold.wheel import Wheel, hold_the_same, this_wheel

VENDOR = "vendor"


@dataclass(frozen=True)
class Dependency:
    spec: str
    wheel: Change | None = None
    """Unless none is needed, or the project has this very one."""


def plan_dependency(typed: str | None, project: Path) -> Dependency:
    """For `--runtime-spec` as it was typed, or else for the copy that is running."""
    spec = runtime_spec(typed)
    if relative := relative_path_in(spec):
        return Dependency(at_relative_path(spec, _way_to(Path(relative), project)))
    if not (source := local_path_in(spec)):
        return Dependency(spec)
    wheel = this_wheel() if typed is None else _wheel_at(source)
    # uv takes one fanflow for a whole workspace, so its members share the wheel.
    folder = workspace_of(project) / VENDOR
    path, before = _way_to(folder / wheel.name, project), read(folder, wheel.name)
    is_current = before is not None and hold_the_same(before, wheel.content)
    change = None if is_current else Change(path, before, wheel.content)
    return Dependency(at_relative_path(spec, path), change)


def _way_to(path: Path, project: Path) -> str:
    return Path(os.path.relpath(os.path.realpath(path), os.path.realpath(project))).as_posix()


def _wheel_at(source: Path) -> Wheel:
    if not source.exists():
        raise UsageError(f"there is no {source}", hint="give --runtime-spec a path that exists")
    content = read(source.parent, source.name) if source.suffix == ".whl" else None
    wheel = built_wheel(source) if content is None else Wheel(source.name, content)
    if not wheel.name.startswith("fanflow-"):
        raise UsageError(f"{source} is not fanflow", hint="give fanflow's own folder or wheel")
    return wheel
