"""The replies and descriptions that both the proxy and the children of `flow dev` produce.

This imports none of the runtime, which the proxy process does without.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from starlette.responses import Response

from fanflow.dev.watch import CODE_SUFFIXES
from fanflow.errors import Problem

EXCERPT_CONTEXT_LINES = 2


@dataclass(frozen=True)
class LoadOutcome:
    """A child process's report on loading the flow.

    If loading failed, `port` is None and the child exits.
    """

    problems: Sequence[Problem] = ()
    port: int | None = None
    description: Mapping[str, object] = field(default_factory=dict)
    storage: bytes | None = None
    """The flow's identity and settings, pickled so that the supervisor need not import them.

    It is None if runs are kept in memory, where no other process can read them.
    """
    holder: str | None = None
    """The `holder` of the runs that the process executes."""


class Json(Response):
    """A JSON response in ASCII, as an agent's text may hold a lone surrogate, and UTF-8 cannot."""

    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return json.dumps(content).encode()


def error_reply(status: int, message: str) -> Response:
    """Return a JSON error response."""
    return Json({"error": {"code": status, "message": message}}, status)


def describe_problem(problem: Problem, as_of: float = math.inf) -> dict[str, Any]:
    """Return a problem for the page, with the lines of code around its place.

    If the file has changed since the time `as_of`, they may be other lines, and are left out. Only
    code is shown, and so never `.env`.
    """
    name, _, line = (problem.at or "").rpartition(":")
    path = Path(name)
    is_code = line.isdecimal() and path.suffix in CODE_SUFFIXES and path.is_file()
    # A file that is moved into place keeps its `st_mtime`, but not its `st_ctime`.
    is_edited = is_code and max(path.stat().st_mtime, path.stat().st_ctime) > as_of
    excerpt = _excerpt(path, int(line)) if is_code and not is_edited else []
    return {**vars(problem), "excerpt": excerpt, "isEdited": is_edited}


def _excerpt(path: Path, line: int) -> list[tuple[int, str]]:
    lines = path.read_text(encoding="utf-8-sig", errors="replace").removesuffix("\n").split("\n")
    return [each for each in enumerate(lines, 1) if abs(each[0] - line) <= EXCERPT_CONTEXT_LINES]
