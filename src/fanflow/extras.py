"""The packages that only some projects need."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from fanflow.errors import FlowError


@contextmanager
def needing_extra(extra: str, user: str) -> Iterator[None]:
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
def needing_mcp(user: str) -> Iterator[None]:
    """A project may have an older `mcp` for something else, which has the same modules."""
    from importlib.metadata import version

    with needing_extra("mcp", user):
        if not (2, 4) <= tuple(map(int, re.findall(r"\d+", version("mcp"))[:2])) < (3,):
            raise ImportError
        yield
