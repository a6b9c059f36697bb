"""One `flow eval`: its checks, its progress bar, and how it ended."""

import asyncio
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from fanflow.cli.console import err, show_json, warn
from fanflow.cli.scoreboard import show_findings, show_remarks
from fanflow.engine.flow_graph import FlowGraph, model_of
from fanflow.errors import FlowError, Problem
from fanflow.evals.analysis import Analysis
from fanflow.evals.cases import Case
from fanflow.evals.findings import Findings, percent
from fanflow.evals.outcomes import Measured
from fanflow.evals.purse import Purse
from fanflow.evals.report import page_of
from fanflow.evals.runner import CaseRunner, forget_fresh_run, project_recording
from fanflow.evals.scoring import Scorer
from fanflow.evals.subject import Subject
from fanflow.project import project_value
from fanflow.runs.invoke import load_flow
from fanflow.settings import Settings
from fanflow.usage import as_fields, dollars

GOES_ON = "the replies so far are kept, and the same command goes on from them"


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    cases: Sequence[Case]
    scorer: Scorer
    purse: Purse
    concurrency: int
    offline: bool
    fresh: bool
    tolerance: float

    def measure(self, settings: Settings) -> tuple[Findings, list[Measured]]:
        # What a node prints is not the result.
        with redirect_stdout(sys.stderr), asyncio.Runner() as loop:
            graph = loop.run(load_flow(project_value("graph", "build_graph"), settings))
            try:
                measured = loop.run(self._run(graph))
            except KeyboardInterrupt:
                err.print(f"Stopped: {GOES_ON}.")
                raise
        if not measured:
            raise self.stopped(0)
        missed = sum(each.missed for each in measured)
        found = Analysis(Subject(model_of(graph)), measured, self.scorer, self.tolerance).findings()
        return replace(found, warnings=[*_unrecorded(missed, found), *found.warnings]), measured

    async def _run(self, graph: FlowGraph) -> list[Measured]:
        columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
        spent = TextColumn("{task.description}", markup=False)
        bar = Progress(*columns, spent, console=err, transient=True, disable=not err.is_terminal)
        task, has_warned = bar.add_task("", total=len(self.cases)), False

        def on_case(measured: Measured) -> None:
            nonlocal has_warned
            used = self.purse.spent
            bar.update(task, advance=1, description=str(used) if used.calls else "")
            is_unpriced = used.unpriced_calls or (used.calls and used.cost is None)
            if self.purse.most_dollars is not None and is_unpriced and not has_warned:
                has_warned = True
                warn("--max-cost cannot count the calls whose price is unknown")

        def on_stop(calls: int) -> None:
            err.print(f"Waiting for the calls under way ({calls}). Ctrl-C again drops them.")

        with project_recording(fresh=self.fresh) as recording, bar:
            runner = CaseRunner(
                recording, self.purse, offline=self.offline, on_case=on_case, on_stop=on_stop
            )
            measured = await runner.run(graph, self.cases, self.scorer, self.concurrency)
        if self.fresh and len(measured) == len(self.cases):
            forget_fresh_run()
        return measured

    def show(self, found: Findings, *, as_json: bool) -> None:
        spent = self.purse.spent
        if as_json:
            show_json({**found.as_json(), "spent": as_fields(spent)})
        else:
            show_findings(found)
        show_remarks(found)
        err.print(f"Measuring used: {spent}" if spent.calls else "No call was made.", style="dim")

    def check(self, found: Findings, min_score: float | None) -> None:
        if found.cases < len(self.cases):
            raise self.stopped(found.cases)
        if min_score is not None and (score := found.flow.score or 0) < min_score - 1e-9:
            message = f"the flow scored {percent(score)}, and --min-score is {percent(min_score)}"
            raise FlowError(message, code="SCORE_TOO_LOW", hint="see its cases with --report")

    def stopped(self, done: int) -> FlowError:
        spent = dollars(self.purse.spent.cost or 0)
        message = f"stopped by --max-cost at {spent}, after {done:,} of {len(self.cases):,} cases"
        return FlowError(message, code="MAX_COST", hint=GOES_ON)


def _unrecorded(missed: int, found: Findings) -> list[Problem]:
    message = f"no reply is recorded for {missed:,} of the requests"
    if missed and not any(each.usage.calls for each in (found.flow, *found.branches.values())):
        raise FlowError(message, code="NOT_RECORDED", hint="run it without --offline first")
    warning = Problem("NOT_RECORDED", f"{message}, which count as failed", severity="warning")
    return [warning] if missed else []


def write_report(path: Path, found: Findings, measured: Sequence[Measured], title: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page_of(found, measured, title), encoding="utf-8", errors="replace")
    except OSError as error:
        message = f"cannot write {path}: {error.strerror}"
        raise FlowError(message, code="WRITE_FAILED", hint="give another --report") from None
    err.print(f"Report: {path}")
