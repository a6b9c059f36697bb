"""Showing changes to files."""

from collections.abc import Iterable

from fanflow.cli.console import out
from fanflow.project import RECORD
from fanflow.scaffold.changes import Change, diff

_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def show_diff(changes: Iterable[Change]) -> None:
    """The record is left out, as it would only repeat the rest."""
    for change in changes:
        if change.path != RECORD:
            for line in diff(change):
                out.print(line, style=_STYLES.get(line[0]))
