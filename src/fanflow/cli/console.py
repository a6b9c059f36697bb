"""Output and checks that the commands share.

Results go to standard output. Progress, warnings and errors go to standard error.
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
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def on_terminal() -> bool:
    """Whether the command runs on a terminal, where it can ask questions."""
    return sys.stdin.isatty() and sys.stderr.isatty()


def warn(message: str) -> None:
    """Print a warning to standard error."""
    err.print(Text.assemble(("warning", "bold yellow"), ": ", message))


def show_logged_warnings() -> None:
    """Print fanflow's logged warnings and errors to standard error from here on."""
    log.addHandler(_WarningHandler(logging.WARNING))


def show_json(value: object) -> None:
    """Print a value as JSON, in ASCII if the console cannot show Unicode."""
    text = json.dumps(value, indent=2, ensure_ascii=not out.encoding.startswith("utf"))
    print(text, file=out.file, flush=True)


def show_problem(problem: Problem, console: Console = err) -> None:
    """Print an error or a warning, with its code, place and hint."""
    text = Text(str(problem))
    colour = "red" if problem.severity == "error" else "yellow"
    text.stylize(f"bold {colour}", 0, len(f"{problem.severity} {problem.code}"))
    console.print(text)


def show_diff(changes: Iterable[Change], console: Console = out) -> None:
    """Print changes as a diff, without `.fanflow.json`, which would only repeat the rest."""
    for change in changes:
        if change.path != RECORD:
            for line in diff(change):
                console.print(line, style=_DIFF_STYLES.get(line[0]))


def writable(folder: Path, flag: str) -> Path:
    """Return the folder if it can be written to or created, and else raise UsageError.

    `flag` is the option that gave it. Call this before any work that costs money.
    """
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        problem = f"{nearest} is not a folder that can be written to"
        raise UsageError(problem, hint=f"give another {flag}")
    return folder


class _WarningHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(self.format(record))
