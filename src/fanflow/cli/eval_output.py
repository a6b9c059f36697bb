"""Prints the findings of `flow eval` so that they fit one screen, and writes its files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from textwrap import shorten

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from fanflow.calls.sanitize import strip_control_characters
from fanflow.cli.console import err, out, show_problem
from fanflow.errors import FlowError
from fanflow.evals.answers_file import write_answers
from fanflow.evals.evaluator import CaseResult
from fanflow.evals.findings import (
    BranchStats,
    Findings,
    TableRow,
    branch_rows,
    columns_of,
    flow_row,
    option_rows,
    summary_of,
    weakest_fields,
)
from fanflow.evals.report import render_report

MAX_OPTIONS, MIN_BRANCHES = 3, 6
OTHER_LINES = 18  # About how many lines the output has besides the branches' rows.
MAX_REASON_LENGTH = 200
OPTIONAL_COLUMNS = ("p95", "Agrees", "p50")  # Dropped in this order on a narrow terminal.


def write_files(
    findings: Findings,
    results: Sequence[CaseResult],
    *,
    title: str,
    report: Path | None,
    answers: Path | None,
) -> None:
    """Write the files of `--report` and `--answers`, where they are asked for."""
    if report:
        with _writing(report, "--report"):
            page = render_report(findings, results, title)
            report.write_text(page, encoding="utf-8", errors="replace")
        err.print(f"Report: {report}")
    if answers:
        with _writing(answers, "--answers"):
            write_answers(answers, results, findings.compared)
        err.print(f"Answers: {answers}")


@contextmanager
def _writing(path: Path, flag: str) -> Iterator[None]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        message = f"cannot write {path}: {error.strerror}"
        raise FlowError(message, code="WRITE_FAILED", hint=f"give another {flag}") from None


def show_findings(findings: Findings, apply_command: str | None) -> None:
    """Print the tables and the advice, with the command that applies it if one is given."""
    branches = branch_rows(findings)
    max_rows = max(out.height - OTHER_LINES, MIN_BRANCHES) if out.is_terminal else len(branches)
    best = sorted(branches, key=lambda row: (not row.is_recommended, -(row.score or 0)))[:max_rows]
    out.print(summary_of(findings), style="bold")
    _show_branches([*(row for row in branches if row in best), flow_row(findings)])
    if branches[max_rows:]:
        out.print(f"  and {len(branches) - max_rows} more, in --json and --report", style="dim")
    if fields := weakest_fields(findings):
        out.print(strip_control_characters(fields), soft_wrap=False)
    if options := _options_to_show(option_rows(findings)):
        _show_options(options)
    if advice := findings.advice:
        sentences = Text.assemble("\n", (advice.headline, "bold green"), " ", advice.why)
        out.print(sentences, soft_wrap=False)
        if apply_command and not advice.option.is_current:
            out.print(f"  {apply_command}", style="cyan")
    else:
        out.print(f"\n{findings.no_advice}", soft_wrap=False)


def show_remarks(findings: Findings, *, with_advice: bool) -> None:
    """Print the warnings, the failures and the notes to standard error."""
    for warning in (each for each in findings.warnings if each.severity == "warning"):
        show_problem(warning)
    worst = sorted(findings.branches.items(), key=lambda item: -item[1].failed)[:1]
    for name, each in [("the flow", findings.flow), *worst]:
        if each.failed:
            reason = commonest_error(each)
            err.print(f"Failed: {name} on {each.failed:,}, mostly with: {reason}", style="red")
    for note in (*filter(None, [with_advice and findings.no_advice]), *findings.notes):
        err.print(note, style="dim")


def commonest_error(stats: BranchStats) -> str:
    """Return the commonest error of the flow or a branch, shortened to one line."""
    return shorten(
        strip_control_characters(stats.commonest_error or ""),
        MAX_REASON_LENGTH,
        placeholder=" ...",
    )


def _options_to_show(options: list[TableRow]) -> list[TableRow]:
    """Return the recommended option and its neighbours in cost, or else those that score best."""
    at = next((i for i, row in enumerate(options) if row.is_recommended), len(options))
    start = max(min(at - 1, len(options) - MAX_OPTIONS), 0)
    return options[start : start + MAX_OPTIONS]


def _show_branches(rows: list[TableRow]) -> None:
    widths, longest = _widths(rows), max(cell_len(row.name) for row in rows)
    for column in OPTIONAL_COLUMNS:
        if 2 + longest + sum(widths.values()) > out.width:
            widths.pop(column, None)
    out.print(" " * (2 + longest) + _aligned({each: each for each in widths}, widths), style="dim")
    for row in rows:
        _show_row(row, set_cell_size(row.name, longest) + _aligned(row.cells, widths))


def _show_options(rows: list[TableRow]) -> None:
    """Print the options' table, with the names last because they are long."""
    widths = _widths(rows)
    out.print(f"{_aligned({each: each for each in widths}, widths)}  Option", style="dim")
    for row in rows:
        _show_row(row, f"{_aligned(row.cells, widths)[2:]}  {row.name}")


def _widths(rows: list[TableRow]) -> dict[str, int]:
    columns = columns_of(rows)
    return {c: 2 + max(len(c), *(len(row.cells.get(c, "")) for row in rows)) for c in columns}


def _aligned(cells: dict[str, str], widths: dict[str, int]) -> str:
    return "".join(cells.get(column, "").rjust(width) for column, width in widths.items())


def _show_row(row: TableRow, text: str) -> None:
    mark, style = ("*", "green") if row.is_recommended else (" ", None)
    out.print(f"{mark} {text}".rstrip(), style=style)
