"""A problem as the page shows it: with the code around its place."""

from pathlib import Path
from typing import Any

from fanflow.errors import Problem
from fanflow.sources import CODE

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
