"""Turning names as people type them into names that Python and packaging accept."""

import keyword
import re
import sys
import sysconfig
import unicodedata
from collections.abc import Collection
from importlib.machinery import PathFinder

from fanflow.errors import UsageError
from fanflow.providers import PROVIDERS

MAX_BRANCH_NAME_LENGTH = 64
MAX_PACKAGE_NAME_LENGTH = 40

# The ends of a graph, and the words that Python or YAML would read as values.
_RESERVED = {"start", "end", "finalize", "true", "false", "none", "null"}
# A project's own files and folders, and packages that it may install but fanflow may lack.
_PROJECT_NAMES = {"main", "tests", "vendor", "dist", "fanflow", "pytest", "mypy", "mcp", *PROVIDERS}


def branch_name(typed: str, *, branches: Collection[str] = (), nodes: Collection[str] = ()) -> str:
    """Return a branch's name as an identifier, such as `agent_a` for `Agent-A`.

    Raises UsageError if the name is invalid, reserved, or already among `branches` or `nodes`.
    """
    name = _identifier(typed)
    subject = f'"{typed}"' if typed == name else f'"{typed}", which becomes "{name}",'
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise UsageError(
            f'"{typed}" cannot name a branch, as the name goes into Python identifiers',
            hint="start with a letter, and use only a to z, digits, - and _",
        )
    if len(name) > MAX_BRANCH_NAME_LENGTH:
        raise UsageError(
            f'the branch name "{name[:20]}…" has {len(name)} characters',
            hint=f"use at most {MAX_BRANCH_NAME_LENGTH}",
        )
    if keyword.iskeyword(name) or name in _RESERVED:
        raise UsageError(f"{subject} is a reserved word", hint=f'try "{name}_agent"')
    for kind, taken in (("branch", branches), ("node", nodes)):
        if name in map(_identifier, taken):
            raise UsageError(f"{subject} is already a {kind}'s name", hint="choose another name")
    return name


def distribution_name(folder: str) -> str:
    """Return the project's name for pyproject.toml.

    It always ends in `flow`, because a project that is named like one of its dependencies cannot be
    installed.
    """
    words = re.findall(r"[a-z0-9]+", _unaccented(folder).lower()) or ["my"]
    return "-".join(words if words[-1] == "flow" else [*words, "flow"])


def package_name(typed: str) -> str:
    """Return a package's name as an identifier, such as `my_flow` for `My-Flow`.

    Raises UsageError if the name is invalid, or would hide a module that the project imports.
    """
    name = _identifier(typed)
    if not re.fullmatch(rf"[a-z][a-z0-9_]{{0,{MAX_PACKAGE_NAME_LENGTH - 1}}}", name):
        raise UsageError(
            f'"{typed[:50]}" cannot name a package',
            hint=f"start with a letter, and use up to {MAX_PACKAGE_NAME_LENGTH} of a-z, 0-9 and _",
        )
    if keyword.iskeyword(name) or name in _PROJECT_NAMES or _is_installed(name):
        problem = f'"{name}" is a Python keyword, or the name of a module or folder in use'
        raise UsageError(problem, hint=f"try --package {name}_flow")
    return name


def decode_argument(argument: str) -> str:
    """Replace any bytes of a command-line argument that are not UTF-8, so that it can be saved."""
    return argument.encode(errors="surrogateescape").decode(errors="replace")


def _is_installed(module: str) -> bool:
    found = PathFinder.find_spec(module, [sysconfig.get_path("purelib")])
    return module in sys.stdlib_module_names or found is not None


def _identifier(typed: str) -> str:
    return re.sub(r"[\s._-]+", "_", _unaccented(typed).lower()).strip("_")


def _unaccented(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text)
    return "".join(letter for letter in letters if not unicodedata.combining(letter))
