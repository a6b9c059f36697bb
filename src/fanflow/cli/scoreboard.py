"""The result of `flow eval` on a terminal, cut down to fit one screen."""

from textwrap import shorten

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from fanflow.calls.sanitize import harmless
from fanflow.cli.console import err, out, show_problem
from fanflow.evals.findings import Findings, Standing
from fanflow.evals.table import Row, branch_rows, columns_of, flow_row, option_rows, summary_of

MOST_OPTIONS, FEWEST_BRANCHES = 3, 6
OTHER_LINES = 18  # About what all but the branches take.
LONGEST_REASON = 200
LEAST_NEEDED = ("p95", "Agrees", "p50")  # These columns go first, where there is no room.


def show_findings(found: Findings) -> None:
    branches = branch_rows(found)
    room = max(out.height - OTHER_LINES, FEWEST_BRANCHES) if out.is_terminal else len(branches)
    best = sorted(branches, key=lambda row: (not row.is_recommended, -(row.score or 0)))[:room]
    out.print(summary_of(found), style="bold")
    _show_standings([*(row for row in branches if row in best), flow_row(found)])
    if branches[room:]:
        out.print(f"  and {len(branches) - room} more, in --json and --report", style="dim")
    if options := _few(option_rows(found)):
        _show_options(options)
    if advice := found.advice:
        sentences = Text.assemble("\n", (advice.verdict, "bold green"), " ", advice.why)
        out.print(sentences, soft_wrap=False)
        for step in advice.steps:
            out.print(f"  {step}", style="cyan")


def show_remarks(found: Findings) -> None:
    for warning in found.warnings:
        show_problem(warning)
    worst = sorted(found.branches.items(), key=lambda item: -item[1].failed)[:1]
    for name, each in [("the flow", found.flow), *worst]:
        if each.failed:
            reason = reason_of(each)
            err.print(f"Failed: {name} on {each.failed:,}, mostly with: {reason}", style="red")
    for note in found.notes:
        err.print(note, style="dim")


def reason_of(standing: Standing) -> str:
    """Its commonest error, on one line."""
    return shorten(harmless(standing.commonest_error or ""), LONGEST_REASON, placeholder=" ...")


def _few(options: list[Row]) -> list[Row]:
    """The recommended one and its neighbours in cost, or else those that score best."""
    at = next((i for i, row in enumerate(options) if row.is_recommended), len(options))
    start = max(min(at - 1, len(options) - MOST_OPTIONS), 0)
    return options[start : start + MOST_OPTIONS]


def _show_standings(rows: list[Row]) -> None:
    widths, longest = _widths(rows), max(cell_len(row.name) for row in rows)
    for column in LEAST_NEEDED:
        if 2 + longest + sum(widths.values()) > out.width:
            widths.pop(column, None)
    out.print(" " * (2 + longest) + _figures({each: each for each in widths}, widths), style="dim")
    for row in rows:
        _show_row(row, set_cell_size(row.name, longest) + _figures(row.cells, widths))


def _show_options(rows: list[Row]) -> None:
    """Their names are long, and so come last."""
    widths = _widths(rows)
    out.print(f"{_figures({each: each for each in widths}, widths)}  Option", style="dim")
    for row in rows:
        _show_row(row, f"{_figures(row.cells, widths)[2:]}  {row.name}")


def _widths(rows: list[Row]) -> dict[str, int]:
    columns = columns_of(rows)
    return {c: 2 + max(len(c), *(len(row.cells.get(c, "")) for row in rows)) for c in columns}


def _figures(cells: dict[str, str], widths: dict[str, int]) -> str:
    return "".join(cells.get(column, "").rjust(width) for column, width in widths.items())


def _show_row(row: Row, text: str) -> None:
    mark, style = ("*", "green") if row.is_recommended else (" ", None)
    out.print(f"{mark} {text}".rstrip(), style=style)
