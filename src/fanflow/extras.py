"""Imports of the optional packages in fanflow's extras, with an error that says what to install."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from fanflow.errors import FlowError
from fanflow.threads import in_thread

# The `eval` extra is only for development, so it is not added to a project's dependencies.
_EVAL_HINT = (
    "run `uv run flow eval …` in the project, whose dev group has NumPy and SciPy; if it lacks "
    "them, run `flow update` first. Without uv, run `pip install numpy scipy`"
)

# Not `sys.modules`, which also has the modules that another thread is still importing.
_imported: set[str] = set()


@contextmanager
def requiring_extra(extra: str, feature: str, hint: str | None = None) -> Iterator[None]:
    """Turn an ImportError in the block into a FlowError that says `feature` needs `extra`."""
    try:
        yield
    except ImportError:
        raise FlowError(
            f"{feature} needs fanflow's `{extra}` extra, which is not installed",
            code="MISSING_EXTRA",
            hint=hint
            or f"in pyproject.toml, change `fanflow` to `fanflow[{extra}]` in the dependencies, "
            "run `uv sync`, and run commands as `uv run flow …`",
        ) from None


def require_eval() -> None:
    """Raise a FlowError unless the packages of the `eval` extra can be imported."""
    with requiring_extra("eval", "flow eval", _EVAL_HINT):
        import_module("numpy")
        import_module("scipy")


@contextmanager
def requiring_mcp(feature: str) -> Iterator[None]:
    """Act as `requiring_extra` for the `mcp` extra, and check the package's version too.

    A project may have an older `mcp` for another purpose, whose modules have the same names.
    """
    from importlib.metadata import version

    with requiring_extra("mcp", feature):
        if not (2, 4) <= tuple(map(int, re.findall(r"\d+", version("mcp"))[:2])) < (3,):
            raise ImportError
        yield


async def import_with_mcp(module: str, feature: str) -> None:
    """Import a module that needs the `mcp` extra.

    The import takes a second, so it runs in a thread, where it does not hold up other runs.
    """

    def load() -> None:
        with requiring_mcp(feature):
            import_module(module)

    if module not in _imported:
        await in_thread(load)
        _imported.add(module)
