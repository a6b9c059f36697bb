"""Results go to standard output; progress, warnings and errors go to standard error.

Showing changes to files.

Checking where a result will go, before it is paid for.
"""

import json
import logging
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from rich.console import Console
from rich.text import Text

from fanflow.errors import Problem, UsageError
from fanflow.log import log
from fanflow.project import RECORD
from fanflow.scaffold.changes import Change, diff

# Without markup, emoji codes and wrapping, what users and agents wrote is printed as it is.
out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def on_terminal() -> bool:
    """Whether someone is there to answer a question."""
    return sys.stdin.isatty() and sys.stderr.isatty()


def warn(message: str) -> None:
    err.print(Text.assemble(("warning", "bold yellow"), ": ", message))


def show_logged_warnings() -> None:
    log.addHandler(_Warnings(logging.WARNING))


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(self.format(record))


def show_json(value: object) -> None:
    text = json.dumps(value, indent=2, ensure_ascii=not out.encoding.startswith("utf"))
    print(text, file=out.file, flush=True)


def show_problem(problem: Problem, console: Console = err) -> None:
    text = Text(str(problem))
    colour = "red" if problem.severity == "error" else "yellow"
    text.stylize(f"bold {colour}", 0, len(f"{problem.severity} {problem.code}"))
    console.print(text)


def writable(folder: Path, flag: str) -> Path:
    """It need not exist yet."""
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        problem = f"{nearest} is no folder that can be written to"
        raise UsageError(problem, hint=f"give another {flag}")
    return folder


_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def show_diff(changes: Iterable[Change]) -> None:
    """The record is left out, as it would only repeat the rest."""
    for change in changes:
        if change.path != RECORD:
            for line in diff(change):
                out.print(line, style=_STYLES.get(line[0]))
