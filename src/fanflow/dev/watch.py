"""Noticing edits to the files that make up a flow."""

from collections.abc import Generator
from importlib.util import cache_from_source
from pathlib import Path

from watchfiles import watch

from fanflow.project import DEFAULT_PACKAGE, package_of

CODE = {".py", ".yaml", ".yml"}
TEXT = {".json", ".toml", ".md", ".txt", ".jinja", ".j2"}  # Such as prompts, in the package only.
AT_THE_ROOT = {".env", "pyproject.toml"}
NOT_THE_FLOW = {"tests", "node_modules", "site-packages"}


def edits_in(root: Path) -> Generator[list[str]]:
    """The paths of each batch of edits. While there are none, an empty list now and then."""
    package = package_of(root)
    batches = watch(
        root,
        watch_filter=lambda _, path: is_part_of_flow(Path(path).relative_to(root), package),
        debounce=400,
        rust_timeout=200,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    for changes in batches:
        paths = {Path(path) for _, path in changes}
        for path in paths:
            _forget_bytecode(path)
        yield sorted(path.relative_to(root).as_posix() for path in paths)


def is_part_of_flow(path: Path, package: str = DEFAULT_PACKAGE) -> bool:
    if str(path) in AT_THE_ROOT:
        return True
    if any(part.startswith(".") or part in NOT_THE_FLOW for part in path.parts):
        return False
    return path.suffix in CODE or (path.suffix in TEXT and path.parts[0] == package)


def _forget_bytecode(path: Path) -> None:
    """Python would miss an edit that keeps the file's size, within a second of the last one."""
    if path.suffix == ".py":
        Path(cache_from_source(str(path))).unlink(missing_ok=True)
