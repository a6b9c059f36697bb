"""The result of `flow eval` on a terminal, cut down to fit one screen."""

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from fanflow.calls.quoting import harmless
from fanflow.cli.console import err, out, show_problem
from fanflow.evals.findings import Findings, described, percent
from fanflow.evals.table import Row, branch_rows, columns_of, flow_row, option_rows, summary_of

MOST_BRANCHES, MOST_OPTIONS, MOST_REASONS = 8, 3, 2
LONGEST_REASON = 200
LEAST_NEEDED = ("p95", "Agrees", "p50")  # These columns go first, where there is no room.


def show_findings(found: Findings) -> None:
    branches, options = branch_rows(found), _few(option_rows(found))
    shown = sorted(branches, key=lambda row: (not row.is_recommended, -(row.score or 0)))
    rows = [row for row in branches if row in shown[:MOST_BRANCHES]]
    more = len(branches) - len(rows)
    out.print(summary_of(found), style="bold")
    _show_table([*rows, flow_row(found)], options)
    if more:
        out.print(f"{more} more branches are in --json and --report.", style="dim")
    if advice := found.advice:
        option, now = advice.option, ", as the flow is now" * advice.option.is_built
        verdict = f"Recommended: {described(option)}{now}, for {percent(option.score)}."
        out.print(Text.assemble("\n", (verdict, "bold green"), " ", advice.why), soft_wrap=False)
        for step in advice.steps:
            out.print(f"  {step}", style="cyan")


def show_remarks(found: Findings) -> None:
    for warning in found.warnings:
        show_problem(warning)
    failing = [(name, each) for name, each in found.branches.items() if each.failed]
    failing.sort(key=lambda item: -item[1].failed)
    for name, each in [("the flow", found.flow), *failing[:MOST_REASONS]]:
        if each.failed:
            reason = " ".join(harmless(each.commonest_error or "").split())[:LONGEST_REASON]
            err.print(f"Failed: {name} on {each.failed:,}, most often as {reason}", style="red")
    for note in found.notes:
        err.print(note, style="dim")


def _few(options: list[Row]) -> list[Row]:
    """The recommended one and its neighbours in cost, or else those that score best."""
    at = next((i for i, row in enumerate(options) if row.is_recommended), len(options))
    start = max(min(at - 1, len(options) - MOST_OPTIONS), 0)
    return options[start : start + MOST_OPTIONS]


def _show_table(rows: list[Row], options: list[Row]) -> None:
    """An option's name is too long for the first column, so it follows its figures."""
    every = rows + options
    widths = {c: max(len(c), *(len(r.cells.get(c, "")) for r in every)) for c in columns_of(every)}
    longest = max(cell_len(row.name) for row in rows)
    for column in LEAST_NEEDED:
        if 2 + longest + sum(width + 2 for width in widths.values()) > out.width:
            widths.pop(column, None)
    name_width = max(longest, len("cascade"))

    def line(mark: str, name: str, cells: dict[str, str]) -> str:
        figures = "".join(f"{cells.get(column, ''):>{w + 2}}" for column, w in widths.items())
        return f"{mark:<2}{set_cell_size(name, name_width)}{figures}".rstrip()

    out.print(line("", "", {column: column for column in widths}), style="dim")
    for row in every:
        kind, _, members = row.name.partition(": ") if row in options else (row.name, "", "")
        text = line("*" * row.is_recommended, kind, row.cells) + f"  {members}" * bool(members)
        out.print(text, style="green" if row.is_recommended else None)
