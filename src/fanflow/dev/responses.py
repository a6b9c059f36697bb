"""The JSON with which the page is answered.

A problem as the page shows it: with the code around its place.

What a child process tells the supervisor once it has loaded, or failed to.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from starlette.responses import Response

from fanflow.dev.watch import CODE
from fanflow.errors import Problem


class Json(Response):
    """In ASCII, as an agent's text may hold half a surrogate pair, which UTF-8 cannot."""

    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return json.dumps(content).encode()


def error_reply(status: int, message: str) -> Response:
    return Json({"error": {"code": status, "message": message}}, status)


LINES_AROUND = 2


def describe_problem(problem: Problem) -> dict[str, Any]:
    return {**vars(problem), "excerpt": _excerpt(problem.at or "")}


def _excerpt(at: str) -> list[tuple[int, str]]:
    """Only code is shown, and so never the keys in `.env`."""
    name, _, line = at.rpartition(":")
    path = Path(name)
    if not (line.isdecimal() and path.suffix in CODE and path.is_file()):
        return []
    lines = path.read_text(encoding="utf-8-sig", errors="replace").removesuffix("\n").split("\n")
    return [each for each in enumerate(lines, 1) if abs(each[0] - int(line)) <= LINES_AROUND]


@dataclass(frozen=True)
class LoadOutcome:
    """A child that could load listens on `port`, and any other exits."""

    problems: Sequence[Problem] = ()
    port: int | None = None
    description: Mapping[str, object] = field(default_factory=dict)
    storage: bytes | None = None
    """How to open the flow's runs. Pickled, as the supervisor does without the runtime."""
