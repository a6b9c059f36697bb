"""The packages that only some projects need."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from fanflow.errors import FlowError
from fanflow.threads import in_thread

_imported: set[str] = set()  # `sys.modules` also has those that another thread is still importing.


@contextmanager
def requiring_extra(extra: str, user: str) -> Iterator[None]:
    """Around the import of what an extra brings."""
    try:
        yield
    except ImportError:
        raise FlowError(
            f"{user} needs fanflow's `{extra}` extra, which is not installed",
            code="MISSING_EXTRA",
            hint=f"in pyproject.toml, change `fanflow` to `fanflow[{extra}]` in the dependencies, "
            "run `uv sync`, and run commands as `uv run flow …`",
        ) from None


@contextmanager
def requiring_mcp(user: str) -> Iterator[None]:
    """A project may have an older `mcp` for something else, which has the same modules."""
    from importlib.metadata import version

    with requiring_extra("mcp", user):
        if not (2, 4) <= tuple(map(int, re.findall(r"\d+", version("mcp"))[:2])) < (3,):
            raise ImportError
        yield


async def import_with_mcp(module: str, user: str) -> None:
    """In a thread, as the extra takes a second, for which other runs need not wait."""

    def load() -> None:
        with requiring_mcp(user):
            import_module(module)

    if module not in _imported:
        await in_thread(load)
        _imported.add(module)
