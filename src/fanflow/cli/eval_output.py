"""One `flow eval`: its checks, its progress bar, and how it ended.

The result of `flow eval` on a terminal, cut down to fit one screen.
"""

import asyncio
import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from textwrap import shorten

from rich.cells import cell_len, set_cell_size
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from fanflow.calls.models.agent import Agent
from fanflow.calls.sanitize import strip_control_characters
from fanflow.calls.send import intercept
from fanflow.cli.console import err, out, show_json, show_problem, warn
from fanflow.doctor.inventory import agents_in_use, mcp_servers_in_use
from fanflow.engine.flow_graph import FlowGraph, graph_model_of
from fanflow.errors import FlowError, Problem
from fanflow.evals.analysis import Analysis
from fanflow.evals.cases import Case
from fanflow.evals.costs import Budget
from fanflow.evals.findings import (
    BranchStats,
    Findings,
    Row,
    branch_rows,
    columns_of,
    flow_row,
    option_rows,
    summary_of,
)
from fanflow.evals.flow_under_test import FlowUnderTest
from fanflow.evals.options import join_names, percent
from fanflow.evals.replies import finish_fresh_run, open_replies
from fanflow.evals.report import page_of
from fanflow.evals.runner import CaseResult, CaseRunner
from fanflow.evals.scoring import Scorer
from fanflow.evals.tools import ToolLog, graph_file_tools, mcp_name, names_of
from fanflow.project import project_value
from fanflow.runs.invoke import load_flow
from fanflow.settings import Settings
from fanflow.usage import as_fields, dollars

MAX_OPTIONS, MIN_BRANCHES = 3, 6
OTHER_LINES = 18  # About what all but the branches take.
MAX_REASON_LENGTH = 200
LEAST_NEEDED = ("p95", "Agrees", "p50")  # These columns go first, where there is no room.


def show_findings(found: Findings) -> None:
    branches = branch_rows(found)
    room = max(out.height - OTHER_LINES, MIN_BRANCHES) if out.is_terminal else len(branches)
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


def reason_of(standing: BranchStats) -> str:
    """Its commonest error, on one line."""
    return shorten(
        strip_control_characters(standing.commonest_error or ""),
        MAX_REASON_LENGTH,
        placeholder=" ...",
    )


def _few(options: list[Row]) -> list[Row]:
    """The recommended one and its neighbours in cost, or else those that score best."""
    at = next((i for i, row in enumerate(options) if row.is_recommended), len(options))
    start = max(min(at - 1, len(options) - MAX_OPTIONS), 0)
    return options[start : start + MAX_OPTIONS]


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


GOES_ON = "the replies so far are kept, and the same command goes on from them"
ASSUMED = (
    "{:,} of the replies are from fanflow 0.1, which did not record all of their options. "
    "They are taken to match the present ones: if you have changed any, run it with --fresh"
)


def _announce(tools: list[str]) -> None:
    err.print(
        f"Tools that will really run if called: {strip_control_characters(join_names(tools))}.",
        style="yellow",
    )


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    cases: Sequence[Case]
    scorer: Scorer
    purse: Budget
    concurrency: int
    offline: bool
    fresh: bool
    tolerance: float
    tools: ToolLog = field(default_factory=lambda: ToolLog(_announce))

    def measure(self, settings: Settings) -> tuple[Findings, list[CaseResult]]:
        # What a node prints is not the result.
        with redirect_stdout(sys.stderr), asyncio.Runner() as loop:
            graph = loop.run(load_flow(project_value("graph", "build_graph"), settings))
            self.tools.expected += [*graph_file_tools(graph), *_declared_tools()]
            try:
                measured = loop.run(self._run(graph))
            except KeyboardInterrupt:
                err.print(f"Stopped: {GOES_ON}.")
                raise
        if not measured:
            raise self.stopped(0)
        missed = sum(each.missed for each in measured)
        found = Analysis(
            FlowUnderTest(graph_model_of(graph)), measured, self.scorer, self.tolerance
        ).findings()
        return replace(found, warnings=[*_unrecorded(missed, found), *found.warnings]), measured

    async def _run(self, graph: FlowGraph) -> list[CaseResult]:
        columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
        spent = TextColumn("{task.description}", markup=False)
        bar = Progress(*columns, spent, console=err, transient=True, disable=not err.is_terminal)
        task, has_warned = bar.add_task("", total=len(self.cases)), False

        def on_case(measured: CaseResult) -> None:
            nonlocal has_warned
            used = self.purse.spent
            bar.update(task, advance=1, description=str(used) if used.calls else "")
            is_unpriced = used.unpriced_calls or (used.calls and used.cost is None)
            if self.purse.most_dollars is not None and is_unpriced and not has_warned:
                has_warned = True
                warn("--max-cost cannot count the calls whose price is unknown")

        def on_stop(calls: int) -> None:
            err.print(f"Waiting for the calls under way ({calls}). Ctrl-C again drops them.")

        recording = open_replies(fresh=self.fresh, offline=self.offline)
        with recording, bar, intercept(self.tools):
            runner = CaseRunner(
                recording, self.purse, offline=self.offline, on_case=on_case, on_stop=on_stop
            )
            measured = await runner.run(graph, self.cases, self.scorer, self.concurrency)
            has_answers = any(each.flow.error is None for each in measured)
            if not self.offline and len(measured) == len(self.cases) and has_answers:
                finish_fresh_run(recording)
        if recording.assumed:
            warn(ASSUMED.format(recording.assumed))
        return measured

    def show(self, found: Findings, measured: Sequence[CaseResult], *, as_json: bool) -> None:
        if as_json:
            show_json({**found.as_json(), "spent": as_fields(self.purse.spent)})
        else:
            show_findings(found)
        show_remarks(found)
        if replayed := sorted({name for each in measured for name in each.replayed_tools}):
            note = f"Replayed, not run: {join_names(replayed)}. After changing a tool, use --fresh."
            err.print(note, style="dim")
        err.print(self._what_was_used(), style="dim")

    def _what_was_used(self) -> str:
        spent, runs = self.purse.spent, self.tools.runs
        lines = [f"Measuring used: {spent}"] if spent.calls else []
        if runs:
            counts = [f"{name} {n:,} time{'s' * (n != 1)}" for name, n in runs.items()]
            lines.append(f"Tools that were called: {strip_control_characters(join_names(counts))}.")
        nothing = "No call was paid for." if self.tools.requests else "No call was made."
        return "\n".join(lines) or nothing

    def check(self, found: Findings, min_score: float | None) -> None:
        if found.cases < len(self.cases):
            raise self.stopped(found.cases)
        if found.flow.failed == found.cases:
            message = f"every case failed, mostly with: {reason_of(found.flow)}"
            hint = "run it without --offline" if self.offline else "try one case with `flow run`"
            raise FlowError(message, code="ALL_CASES_FAILED", hint=hint)
        if min_score is not None and (score := found.flow.score or 0) < min_score - 1e-9:
            message = f"the flow scored {percent(score)}, and --min-score is {percent(min_score)}"
            raise FlowError(message, code="SCORE_TOO_LOW", hint="see its cases with --report")

    def stopped(self, done: int) -> FlowError:
        spent = dollars(self.purse.spent.cost or 0)
        message = f"stopped by --max-cost at {spent}, after {done:,} of {len(self.cases):,} cases"
        return FlowError(message, code="MAX_COST", hint=GOES_ON)


def _declared_tools() -> Iterator[str]:
    """The tools of the project's Agent and Mcp constants."""
    with suppress(FlowError):  # A module that the graph does not import may be broken.
        for _, agent in agents_in_use():
            yield from names_of(agent.tools if isinstance(agent, Agent) else ())
        for _, server, called in mcp_servers_in_use():
            yield from (mcp_name(server, tool) for tool in called)


def _unrecorded(missed: int, found: Findings) -> list[Problem]:
    message = f"no reply is recorded for {missed:,} of the requests"
    hint = "run it without --offline first"
    if missed and not any(each.usage.calls for each in (found.flow, *found.branches.values())):
        raise FlowError(message, code="NOT_RECORDED", hint=hint)
    warning = Problem("NOT_RECORDED", f"{message}, which count as failed", hint, severity="warning")
    return [warning] if missed else []


def write_report(path: Path, found: Findings, measured: Sequence[CaseResult], title: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page_of(found, measured, title), encoding="utf-8", errors="replace")
    except OSError as error:
        message = f"cannot write {path}: {error.strerror}"
        raise FlowError(message, code="WRITE_FAILED", hint="give another --report") from None
    err.print(f"Report: {path}")
