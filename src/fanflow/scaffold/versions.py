"""Versions of fanflow: the one that is running, and the one that a project depends on."""

import re
import tomllib
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from urllib.parse import unquote

from packaging.version import Version

from fanflow.errors import UsageError
from fanflow.scaffold.dependency import relative_path_in

_PINNED = re.compile(r"^[^@]*==\s*([\w.+!]+)$")
_IN_FILE_NAME = re.compile(r"/fanflow-([\w.+!]+)(?:-[^/]+\.whl|\.tar\.gz)")


@cache
def this_version() -> Version:
    """Return the version of the running fanflow."""
    return Version(version("fanflow"))


def version_of(spec: str, project: Path) -> Version | None:
    """Return the version that a requirement installs, or None for a git URL or a range."""
    with suppress(OSError, ValueError, KeyError):
        if found := _PINNED.match(spec) or _IN_FILE_NAME.search(unquote(spec)):
            return Version(found[1])
        if folder := relative_path_in(spec):
            pyproject = (project / folder).resolve() / "pyproject.toml"
            return Version(tomllib.loads(pyproject.read_text("utf-8"))["project"]["version"])
    return None


def check_supports_templates(spec: str, project: Path) -> None:
    """Refuse a requirement for an older fanflow, which could not run the code that we generate."""
    if (given := version_of(spec, project)) and given < this_version():
        raise UsageError(
            f"the project would get fanflow {given}, which is too old for the code "
            f"that fanflow {this_version()} generates",
            hint=f"give --runtime-spec a fanflow of version {this_version()} or later",
        )


def check_no_downgrade(current: Version | None, planned: Version | None) -> None:
    """Refuse to replace a project's fanflow with an older one, if both versions are known."""
    if current and planned and planned < current:
        raise UsageError(
            f"the project has fanflow {current}, which this would replace with the older {planned}",
            hint="run the newer fanflow's `flow update`. To go back, revert the commit in git",
        )
