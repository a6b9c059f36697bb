"""The files that make up a flow."""

import os
from collections.abc import Iterator
from pathlib import Path

from fanflow.project import DEFAULT_PACKAGE, package_of

CODE = {".py", ".yaml", ".yml"}
TEXT = {".json", ".toml", ".md", ".txt", ".jinja", ".j2"}  # Such as prompts, in the package only.
AT_THE_ROOT = {".env", "pyproject.toml"}
NOT_THE_FLOW = {"tests", "node_modules", "site-packages", "__pycache__"}
_ENDINGS = (*CODE, *TEXT, *AT_THE_ROOT)  # A quick first test, for folders full of other files.


def is_left_out(name: str) -> bool:
    return name.startswith(".") or name in NOT_THE_FLOW


def is_part_of_flow(path: Path, package: str = DEFAULT_PACKAGE) -> bool:
    """`path` is from the project's root."""
    if str(path) in AT_THE_ROOT:
        return True
    if any(map(is_left_out, path.parts)):
        return False
    return path.suffix in CODE or (path.suffix in TEXT and path.parts[0] == package)


def flow_files(root: Path) -> Iterator[Path]:
    """Each from `root`."""
    package, visited = package_of(root), set[str]()
    for folder, inner, names in os.walk(root, followlinks=True):
        is_new = (real := os.path.realpath(folder)) not in visited  # Links may go in a circle.
        visited.add(real)
        inner[:] = sorted(name for name in inner if is_new and not is_left_out(name))
        here = Path(folder).relative_to(root)
        paths = (here / name for name in names if name.endswith(_ENDINGS))
        yield from (path for path in paths if is_part_of_flow(path, package))
