"""How a project depends on fanflow: its requirement, the `eval` extra, and the vendored wheel.

fanflow is on no index, so its bare name would install a stranger's package, or nothing. A project
therefore names it by location. A copy on this machine goes into the project as a wheel, so that no
local path is committed.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit
from urllib.request import url2pathname

from fanflow.errors import UsageError
from fanflow.scaffold.changes import Change, read
from fanflow.scaffold.pyproject import Table, edited, list_at, parse, set_default
from fanflow.scaffold.uv import build_wheel, workspace_of
from fanflow.scaffold.wheel import Wheel, have_same_files, this_wheel
from fanflow.urls import holds_secret, without_secrets

VENDOR = "vendor"

_NAME = r"fanflow\s*(?P<extras>\[[\w\s,-]*\])?\s*"
_VERSION = r"(==|>=|<=|~=|!=|<|>)\s*\d[\w.*+!]*"
# Matches a requirement on fanflow that has a URL or a version, and not the bare name.
_LOCATED = re.compile(rf"\s*{_NAME}(?=@|{_VERSION})")
_DEV_GROUP = ("dependency-groups", "dev")
# Hatchling's placeholder for the project's folder. uv rejects it in a dependency group.
_HATCH_ROOT = "{root:uri}/"
# uv's placeholder for that folder, for use in a dependency group, where uv rejects a relative URL
# too. The path in `[tool.uv.sources]` overrides both, which keeps an absolute path out of uv.lock.
_UV_ROOT = "file:///${PROJECT_ROOT}/"
_SPEC_HINT = "give a git URL such as git+https://HOST/PATH@COMMIT, a wheel's URL, or a path"


@dataclass(frozen=True)
class Dependency:
    """A project's requirement on fanflow, with the wheel that it needs in `vendor/`."""

    spec: str
    wheel: Change | None = None
    """The wheel to write. None if none is needed, or the project already has an identical one."""


def plan_dependency(typed: str | None, project: Path) -> Dependency:
    """Plan a project's dependency on `--runtime-spec`, or with None, on the running copy."""
    spec = runtime_spec(typed)
    if relative := relative_path_in(spec):
        return Dependency(_at_relative_path(spec, Path(relative), project))
    if not (source := local_path_in(spec)):
        return Dependency(spec)
    wheel = this_wheel() if typed is None else _wheel_at(source)
    # uv takes one fanflow for a whole workspace, so its members share the wheel.
    folder = workspace_of(project) / VENDOR
    path, before = folder / wheel.name, read(folder, wheel.name)
    is_current = before is not None and have_same_files(before, wheel.content)
    change = None if is_current else Change(_relative(path, project), before, wheel.content)
    return Dependency(_at_relative_path(spec, path, project), change)


def runtime_spec(typed: str | None) -> str:
    """Return the requirement for what the user typed, or with None, for the running copy.

    A relative path is still from the current folder. `plan_dependency` rebases it on the project.
    """
    spec = this_copy() if typed is None else _requirement(typed.strip())
    if spec is None:
        raise UsageError(
            "this copy of fanflow has no record of where it was installed from",
            hint=f"say where with --runtime-spec: {_SPEC_HINT}",
        )
    return spec


def this_copy() -> str | None:
    """Return a requirement for the running fanflow, or None if its origin was not recorded."""
    recorded = distribution("fanflow").read_text("direct_url.json")
    return requirement_for(recorded) if recorded else None


def requirement_for(direct_url_json: str) -> str:
    """Return a requirement for the origin that an installer recorded, without any secret in it."""
    origin = json.loads(direct_url_json)
    url = without_secrets(origin["url"], still_usable=True).replace(" ", "%20")
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if folder := origin.get("subdirectory"):
        url += f"#subdirectory={folder}"
    return f"fanflow @ {url}"


def eval_requirement(spec: str) -> str:
    """Return the dev group's requirement: the `eval` extra, from the same source as `spec`."""
    return _with_extras(spec, "[eval]").replace(_HATCH_ROOT, _UV_ROOT)


def is_local(spec: str) -> bool:
    """Whether a requirement has a `file:` URL, which only this machine can resolve."""
    return bool(re.search(r"@ (\w+\+)?file:", spec))


def local_path_in(spec: str) -> Path | None:
    """Return the folder or file that a requirement's `file:` URL names. A git URL gives None."""
    url = urlsplit(spec.partition(" @ ")[2])
    folder = dict(parse_qsl(url.fragment)).get("subdirectory", "")
    return Path(url2pathname(url.path), folder) if url.scheme == "file" else None


def relative_path_in(spec: str) -> str | None:
    """Return a requirement's path from the project's folder, if it is given as one."""
    _, found, path = spec.partition(f" @ {_HATCH_ROOT}")
    return unquote(path) if found else None


def with_extras_of(old: str, spec: str) -> str:
    """Return `spec` with the extras of `old`, such as `[postgres]`, unless it names its own."""
    return _with_extras(spec, _extras_in(spec) or _extras_in(old))


def requirement_in(pyproject: bytes) -> str | None:
    """Return the project's requirement on fanflow, or None if that is missing or the bare name."""
    listed = map(str, list_at(parse(pyproject), "project", "dependencies"))
    return next(filter(_LOCATED.match, listed), None)


def with_requirement(pyproject: bytes, spec: str) -> bytes:
    """Point every requirement on fanflow at the source of `spec`. A bare name is left alone.

    Each keeps its extras, except that any in `spec` replace those in the project's `dependencies`.
    """

    def move(data: Table) -> None:
        for keys, items in _requirement_lists(data):
            for index, old in enumerate(items):
                if _LOCATED.match(str(old)) and (new := _moved(str(old), spec, keys)) != old:
                    items[index] = new

    return edited(pyproject, move)


def has_eval_extra(pyproject: bytes) -> bool:
    """Whether the dev group requires fanflow with the `eval` extra."""
    listed = map(str, list_at(parse(pyproject), *_DEV_GROUP))
    return any("eval" in re.findall(r"[\w-]+", _extras_in(each)) for each in listed)


def with_eval_extra(pyproject: bytes, spec: str) -> bytes:
    """Add the `eval` extra to the dev group, unless it is there. A missing group is created."""

    def add(data: Table) -> None:
        set_default(data, *_DEV_GROUP, default=[]).append(eval_requirement(spec))

    return pyproject if has_eval_extra(pyproject) else edited(pyproject, add)


def _requirement_lists(
    value: Any, keys: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], list[Any]]]:
    """Yield each array that the build backend or uv may read requirements from, with its keys."""
    if isinstance(value, dict):
        for key in value:
            yield from _requirement_lists(value[key], (*keys, key))
    elif isinstance(value, list) and (
        keys[0] in ("project", "dependency-groups") or keys[:2] == ("tool", "uv")
    ):
        yield keys, value


def _moved(old: str, spec: str, keys: tuple[str, ...]) -> str:
    if keys == ("project", "dependencies"):
        return with_extras_of(old, spec)
    new = _with_extras(spec, _extras_in(old))
    return new if keys[0] == "project" else new.replace(_HATCH_ROOT, _UV_ROOT)


def _extras_in(requirement: str) -> str:
    """Return the extras of a requirement on fanflow, in their brackets, or an empty string."""
    named = re.match(_NAME, requirement.strip())
    return (named and named["extras"]) or ""


def _with_extras(spec: str, extras: str) -> str:
    return re.sub(r"^\s*fanflow(\s*\[.*?\])?", f"fanflow{extras}", spec)


def _requirement(typed: str) -> str:
    if re.fullmatch(rf"{_NAME}{_VERSION}(\s*,\s*{_VERSION})*", typed):
        return typed.replace(" ", "")  # The user has put fanflow on an index of their own.
    named = re.match(rf"{_NAME}@\s*", typed)
    location, extras = (typed[named.end() :], named["extras"] or "") if named else (typed, "")
    return f"fanflow{extras} @ {_url(location)}"


def _url(location: str) -> str:
    if holds_secret(location):
        raise UsageError(
            "--runtime-spec holds a login or a key, which would be committed with the project",
            hint="leave it out, and let git's credential helper or ~/.netrc supply it",
        )
    if re.fullmatch(r"(https?|ssh)://\S+\.git(@\S+)?", location):
        return f"git+{location}"
    if re.fullmatch(r"[a-z+]+://\S+", location):
        return location
    with suppress(OSError, RuntimeError):  # The text is too long for a path, or has a bad ~user.
        path = Path(location).expanduser()
        if location and (path.is_file() or (path / "pyproject.toml").is_file()):
            if path.is_absolute():
                return path.resolve().as_uri()
            return _HATCH_ROOT + quote(path.as_posix())
    raise UsageError("--runtime-spec does not say where to get fanflow", hint=_SPEC_HINT)


def _at_relative_path(spec: str, path: Path, project: Path) -> str:
    return f"fanflow{_extras_in(spec)} @ {_HATCH_ROOT}{quote(_relative(path, project))}"


def _relative(path: Path, project: Path) -> str:
    return Path(os.path.relpath(os.path.realpath(path), os.path.realpath(project))).as_posix()


def _wheel_at(source: Path) -> Wheel:
    if not source.exists():
        raise UsageError(f"there is no {source}", hint="give --runtime-spec a path that exists")
    content = read(source.parent, source.name) if source.suffix == ".whl" else None
    wheel = build_wheel(source) if content is None else Wheel(source.name, content)
    if not wheel.name.startswith("fanflow-"):
        raise UsageError(f"{source} is not fanflow", hint="give fanflow's own folder or wheel")
    return wheel
