"""Prompts on the terminal. Enter takes the default, and Ctrl-C or Ctrl-D ends the command."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import questionary
from prompt_toolkit.output import create_output

from fanflow.cli.console import show_problem
from fanflow.errors import FlowError


def text(question: str, default: str, check: Callable[[str], object]) -> str:
    """Ask for a line of text. While `check` raises a FlowError, show it and ask again."""
    while True:
        # The default is shown and not filled in, as whatever is typed would be added to it.
        typed: str = _ask(questionary.text, question, instruction=f"({default})").strip() or default
        try:
            check(typed)
        except FlowError as error:
            # questionary's own one-line error would cut off the hint.
            show_problem(error.problems[0])
        else:
            return typed


def select(question: str, notes: Mapping[str, str | None], default: str) -> str:
    """Ask for one of the keys of `notes`. The highlighted key's note is shown below the list."""
    choices = [questionary.Choice(name, description=note) for name, note in notes.items()]
    return str(_ask(questionary.select, question, choices=choices, default=default))


def confirm(question: str) -> bool:
    """Ask a yes-or-no question. The default is yes."""
    return bool(_ask(questionary.confirm, question, auto_enter=False))


def _ask(kind: Callable[..., questionary.Question], question: str, **options: Any) -> Any:
    try:
        return kind(question, output=create_output(sys.stderr), **options).unsafe_ask()
    except EOFError:
        raise KeyboardInterrupt from None
