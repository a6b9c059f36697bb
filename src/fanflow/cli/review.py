"""Showing planned changes to a project, and writing them once the user has agreed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from fanflow.cli.console import err, on_terminal, out, show_diff
from fanflow.errors import UsageError
from fanflow.scaffold.changes import Change, apply, check_unchanged

DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the changes only.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def check_can_confirm(hint: str = "add --yes, or --dry-run") -> None:
    """Raise UsageError if there is no terminal on which to ask."""
    if not on_terminal():
        raise UsageError("there is no terminal to confirm on", hint=hint)


def review_and_apply(
    root: Path,
    changes: Sequence[Change],
    *,
    question: str | None,
    done: str,
    notes: Sequence[str] = (),
    dry_run: bool = False,
    console: Console = out,
) -> None:
    """Show the diff, ask `question` if there is one, and write all the changes or none."""
    if question and not dry_run:
        check_can_confirm()
    show_diff(changes, console)
    if question and not dry_run:
        from fanflow.cli import prompts  # questionary is slow to import.

        if not prompts.confirm(question):
            err.print("Nothing was changed.")
            raise typer.Exit(1)
    if not dry_run:
        check_unchanged(root, changes)
        apply(root, changes)
    console.print("\nNothing was changed, as this is a dry run." if dry_run else f"\n{done}")
    for note in notes:
        console.print(f"note: {note}")
