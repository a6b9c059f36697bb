"""Runs `flow eval` with a progress bar, and prints its findings so that they fit one screen."""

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

from fanflow.budget import Budget
from fanflow.calls.models.agent import Agent
from fanflow.calls.preload import preload_callees
from fanflow.calls.request import Request, Transport
from fanflow.calls.sanitize import strip_control_characters
from fanflow.calls.send import BudgetedTransport, intercept_process
from fanflow.cli.console import err, out, show_json, show_problem, warn
from fanflow.doctor.inventory import agents_in_use, mcp_servers_in_use
from fanflow.engine.flow_graph import FlowGraph, graph_model_of
from fanflow.errors import FlowError, Problem
from fanflow.evals.analysis import Analysis
from fanflow.evals.cases import Case
from fanflow.evals.costs import current_costs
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
from fanflow.evals.recommendation import join_names, percent
from fanflow.evals.replies import finish_fresh_run, open_replies
from fanflow.evals.report import render_report
from fanflow.evals.runner import CaseRunner
from fanflow.evals.scoring import Scorer
from fanflow.evals.tools import ToolLog, graph_file_tools, mcp_tool_name, tool_names
from fanflow.project import project_value
from fanflow.runs.invoke import load_flow
from fanflow.settings import Settings
from fanflow.usage import as_fields, dollars

MAX_OPTIONS, MIN_BRANCHES = 3, 6
OTHER_LINES = 18  # About how many lines the output has besides the branches' rows.
MAX_REASON_LENGTH = 200
OPTIONAL_COLUMNS = ("p95", "Agrees", "p50")  # Dropped in this order on a narrow terminal.

RESUME_HINT = "the replies so far are kept, and the same command goes on from them"
OLD_REPLIES_WARNING = (
    "{:,} of the replies are from fanflow 0.1, which did not record all of their options. "
    "They are taken to match the present ones: if you have changed any, run it with --fresh"
)


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """One `flow eval` command, with its cases and options."""

    cases: Sequence[Case]
    scorer: Scorer
    budget: Budget
    concurrency: int
    offline: bool
    fresh: bool
    tolerance: float
    tools: ToolLog = field(default_factory=lambda: ToolLog(_announce_tools))

    def measure(self, settings: Settings) -> tuple[Findings, list[CaseResult]]:
        """Run the project's flow on the cases, and return the findings and each case's result."""
        # What a node prints must not mix with the result on standard output.
        with redirect_stdout(sys.stderr), asyncio.Runner() as loop:
            graph = loop.run(load_flow(project_value("graph", "build_graph"), settings))
            self.tools.expected += [*graph_file_tools(graph), *_declared_tools()]
            try:
                results = loop.run(self._run(graph))
            except KeyboardInterrupt:
                err.print(f"Stopped: {RESUME_HINT}.")
                raise
        if not results:
            raise self._budget_error(0)
        missed = sum(each.missed for each in results)
        findings = Analysis(graph_model_of(graph), results, self.scorer, self.tolerance).findings()
        return replace(
            findings, warnings=[*_check_recorded(missed, findings), *findings.warnings]
        ), results

    def show(self, findings: Findings, results: Sequence[CaseResult], *, as_json: bool) -> None:
        """Print the findings, and then the warnings, the notes and what the command used."""
        if as_json:
            show_json({**findings.as_json(), "spent": as_fields(self.budget.spent)})
        else:
            _show_findings(findings)
        _show_remarks(findings)
        if replayed := sorted({name for each in results for name in each.replayed_tools}):
            note = f"Replayed, not run: {join_names(replayed)}. After changing a tool, use --fresh."
            err.print(note, style="dim")
        err.print(self._usage_summary(), style="dim")

    def check(self, findings: Findings, min_score: float | None) -> None:
        """Raise a FlowError if the budget ran out, every case failed, or the score is too low."""
        if findings.cases < len(self.cases):
            raise self._budget_error(findings.cases)
        if findings.flow.failed == findings.cases:
            message = f"every case failed, mostly with: {_commonest_error(findings.flow)}"
            hint = "run it without --offline" if self.offline else "try one case with `flow run`"
            raise FlowError(message, code="ALL_CASES_FAILED", hint=hint)
        if min_score is not None and (score := findings.flow.score or 0) < min_score - 1e-9:
            message = f"the flow scored {percent(score)}, and --min-score is {percent(min_score)}"
            raise FlowError(message, code="SCORE_TOO_LOW", hint="see its cases with --report")

    async def _run(self, graph: FlowGraph) -> list[CaseResult]:
        if not self.offline:
            await preload_callees()  # Otherwise an import would be recorded as a call's time.
        columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
        spent = TextColumn("{task.description}", markup=False)
        bar = Progress(*columns, spent, console=err, transient=True, disable=not err.is_terminal)
        task, has_warned = bar.add_task("", total=len(self.cases)), False

        def on_case() -> None:
            nonlocal has_warned
            used = self.budget.spent
            bar.update(task, advance=1, description=str(used) if used.calls else "")
            is_unpriced = used.unpriced_calls or (used.calls and used.cost is None)
            if self.budget.max_cost is not None and is_unpriced and not has_warned:
                has_warned = True
                warn("--max-cost cannot count the calls whose price is unknown")

        def on_stop(calls: int) -> None:
            err.print(f"Waiting for the calls under way ({calls}). Ctrl-C again drops them.")

        recording = open_replies(fresh=self.fresh, offline=self.offline)
        with recording, bar, intercept_process(self._intercept):
            runner = CaseRunner(
                recording, self.budget, offline=self.offline, on_case=on_case, on_stop=on_stop
            )
            results = await runner.run(graph, self.cases, self.scorer, self.concurrency)
            has_answers = any(each.flow.error is None for each in results)
            if not self.offline and len(results) == len(self.cases) and has_answers:
                finish_fresh_run(recording)
        if recording.assumed_matches:
            warn(OLD_REPLIES_WARNING.format(recording.assumed_matches))
        return results

    def _intercept(self, request: Request, transport: Transport) -> Transport:
        """Log a request that is really sent, and apply the budget if no case has done so.

        A thread that a node starts itself has no context, and so none of the case's interceptors.
        """
        logged = self.tools(request, transport)
        return logged if current_costs.get(None) else BudgetedTransport(logged, self.budget)

    def _usage_summary(self) -> str:
        spent, runs = self.budget.spent, self.tools.runs
        lines = [f"Measuring used: {spent}"] if spent.calls else []
        if runs:
            counts = [f"{name} {n:,} time{'s' * (n != 1)}" for name, n in runs.items()]
            lines.append(f"Tools that were called: {strip_control_characters(join_names(counts))}.")
        nothing = "No call was paid for." if self.tools.requests else "No call was made."
        return "\n".join(lines) or nothing

    def _budget_error(self, done: int) -> FlowError:
        spent = dollars(self.budget.spent.cost or 0)
        message = f"stopped by --max-cost at {spent}, after {done:,} of {len(self.cases):,} cases"
        return FlowError(message, code="MAX_COST", hint=RESUME_HINT)


def write_report(path: Path, findings: Findings, results: Sequence[CaseResult], title: str) -> None:
    """Write the page of `--report`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(render_report(findings, results, title), encoding="utf-8", errors="replace")
    except OSError as error:
        message = f"cannot write {path}: {error.strerror}"
        raise FlowError(message, code="WRITE_FAILED", hint="give another --report") from None
    err.print(f"Report: {path}")


def _show_findings(findings: Findings) -> None:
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
        for step in advice.steps:
            out.print(f"  {step}", style="cyan")


def _show_remarks(findings: Findings) -> None:
    for warning in findings.warnings:
        show_problem(warning)
    worst = sorted(findings.branches.items(), key=lambda item: -item[1].failed)[:1]
    for name, each in [("the flow", findings.flow), *worst]:
        if each.failed:
            reason = _commonest_error(each)
            err.print(f"Failed: {name} on {each.failed:,}, mostly with: {reason}", style="red")
    for note in findings.notes:
        err.print(note, style="dim")


def _commonest_error(stats: BranchStats) -> str:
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


def _announce_tools(tools: list[str]) -> None:
    err.print(
        f"Tools that will really run if called: {strip_control_characters(join_names(tools))}.",
        style="yellow",
    )


def _declared_tools() -> Iterator[str]:
    """Yield the names of the tools of the project's Agent and Mcp constants."""
    with suppress(FlowError):  # A module that the graph does not import may be broken.
        for _, agent in agents_in_use():
            yield from tool_names(agent.tools if isinstance(agent, Agent) else ())
        for _, server, called in mcp_servers_in_use():
            yield from (mcp_tool_name(server, tool) for tool in called)


def _check_recorded(missed: int, findings: Findings) -> list[Problem]:
    """Return a warning if some requests had no recorded reply. Raise a FlowError if none had."""
    message = f"no reply is recorded for {missed:,} of the requests"
    hint = "run it without --offline first"
    if missed and not any(
        each.usage.calls for each in (findings.flow, *findings.branches.values())
    ):
        raise FlowError(message, code="NOT_RECORDED", hint=hint)
    warning = Problem("NOT_RECORDED", f"{message}, which count as failed", hint, severity="warning")
    return [warning] if missed else []
