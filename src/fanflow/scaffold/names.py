"""From names as people type them to names that code and packaging accept."""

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
# Its other files, and what it may come to install that this copy of fanflow need not have.
_IN_A_PROJECT = {"main", "tests", "vendor", "dist", "fanflow", "pytest", "mypy", "mcp", *PROVIDERS}


def branch_name(typed: str, *, branches: Collection[str] = (), nodes: Collection[str] = ()) -> str:
    """`Agent-A` as `agent_a`, unless that cannot stand beside these branches and other nodes."""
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
    """It always ends in `flow`: a project named as one of its dependencies cannot be installed."""
    words = re.findall(r"[a-z0-9]+", _unaccented(folder).lower()) or ["my"]
    return "-".join(words if words[-1] == "flow" else [*words, "flow"])


def package_name(typed: str) -> str:
    """`My-Flow` as `my_flow`, unless that would hide a module that the project imports."""
    name = _identifier(typed)
    if not re.fullmatch(rf"[a-z][a-z0-9_]{{0,{MAX_PACKAGE_NAME_LENGTH - 1}}}", name):
        raise UsageError(
            f'"{typed[:50]}" cannot name a package',
            hint=f"start with a letter, and use up to {MAX_PACKAGE_NAME_LENGTH} of a-z, 0-9 and _",
        )
    if keyword.iskeyword(name) or name in _IN_A_PROJECT or _is_installed(name):
        problem = f'Python or the project already has a meaning for "{name}"'
        raise UsageError(problem, hint=f"try --package {name}_flow")
    return name


def _is_installed(module: str) -> bool:
    found = PathFinder.find_spec(module, [sysconfig.get_path("purelib")])
    return module in sys.stdlib_module_names or found is not None


def _identifier(typed: str) -> str:
    return re.sub(r"[\s._-]+", "_", _unaccented(typed).lower()).strip("_")


def _unaccented(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text)
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def decode_argument(argument: str) -> str:
    """An argument may hold bytes that are not text, which no file could be written with."""
    return argument.encode(errors="surrogateescape").decode(errors="replace")
