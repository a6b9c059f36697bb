"""Results go to standard output; progress, warnings and errors go to standard error."""

import json
import logging
import sys

from rich.console import Console
from rich.text import Text

from fanflow.errors import Problem
from fanflow.log import log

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
