"""Runs the cases of `flow eval` with a progress bar, and says what that will use and has used."""

import asyncio
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, field, replace

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from fanflow.budget import Budget
from fanflow.calls.models.agent import Agent
from fanflow.calls.preload import preload_callees
from fanflow.calls.request import Request, Transport
from fanflow.calls.sanitize import strip_control_characters
from fanflow.calls.send import BudgetedTransport, intercept_process
from fanflow.cli.console import err, show_json, warn
from fanflow.cli.eval_output import commonest_error, show_findings, show_remarks
from fanflow.doctor.inventory import agents_in_use, mcp_servers_in_use
from fanflow.engine.flow_graph import FlowGraph, graph_model_of
from fanflow.errors import FlowError, Problem, UsageError, did_you_mean
from fanflow.evals.advice import Goal
from fanflow.evals.analysis import Analysis
from fanflow.evals.cases import Case, distinct
from fanflow.evals.costs import current_costs
from fanflow.evals.evaluator import CaseResult
from fanflow.evals.findings import Findings
from fanflow.evals.flow_under_test import FlowUnderTest
from fanflow.evals.phrases import join_names, percent
from fanflow.evals.replies import finish_fresh_run, open_replies
from fanflow.evals.runner import CaseRunner
from fanflow.evals.scoring import Scorer
from fanflow.evals.tools import ToolLog, graph_file_tools, mcp_tool_name, tool_names
from fanflow.graph.model import arbiter_of
from fanflow.project import project_value
from fanflow.row_inputs import RowInput
from fanflow.runs.history import first_requests
from fanflow.runs.invoke import load_flow
from fanflow.settings import Settings
from fanflow.usage import as_fields, dollars

RESUME_HINT = "the replies so far are kept, and the same command goes on from them"
OLD_REPLIES_WARNING = (
    "{:,} of the replies are from fanflow 0.1, which did not record all of their options. "
    "They are taken to match the present ones: if you have changed any, run it with --fresh"
)


def stored_cases(settings: Settings, limit: int) -> list[Case]:
    """Return the first turns of the flow's latest stored runs, as cases."""
    requests = asyncio.run(first_requests(settings, limit))
    if not requests:
        hint = "serve it first, or set FLOW_DATABASE_URL to the database of its server"
        raise FlowError("the flow has no stored runs", code="BAD_CASES", hint=hint)
    return [
        Case(run_id, RowInput(each.text, each.data, tuple(each.files), each.chat), None, 0, {})
        for run_id, each in requests.items()
    ]


@dataclass(frozen=True)
class Measured:
    """What an evaluation found, with the flow and each case's result."""

    findings: Findings
    results: Sequence[CaseResult]
    flow: FlowUnderTest


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """One `flow eval` command, with its cases and options."""

    cases: Sequence[Case]
    scorer: Scorer
    goal: Goal
    budget: Budget
    prices: Mapping[str, float]
    concurrency: int
    offline: bool
    fresh: bool
    needs_scores: bool
    """Whether the command is pointless unless the answers can be scored."""
    tools: ToolLog = field(default_factory=lambda: ToolLog(_announce_tools))

    def measure(self, settings: Settings) -> Measured:
        """Run the project's flow on the cases."""
        # What a node prints must not mix with the result on standard output.
        with redirect_stdout(sys.stderr), asyncio.Runner() as loop:
            graph = loop.run(load_flow(project_value("graph", "build_graph"), settings))
            model = graph_model_of(graph)
            plan = self._checked_against(FlowUnderTest(model))
            self.tools.expected += [*graph_file_tools(graph), *_declared_tools()]
            try:
                results = loop.run(plan._run(graph))
            except KeyboardInterrupt:
                err.print(f"Stopped: {RESUME_HINT}.")
                raise
        unfinished = len(plan.cases) - len(results)
        stopped = self._budget_problem(len(results), len(plan.cases))
        if not results:
            raise FlowError(stopped.message, code=stopped.code, hint=stopped.hint)
        findings = Analysis(
            model, results, plan.scorer, plan.goal, unfinished=unfinished
        ).findings()
        missed = sum(each.missed for each in results)
        warnings = [*[stopped] * bool(unfinished), *_check_recorded(missed, findings)]
        notes = [f"Repeated inputs count once: {len(self.cases) - len(plan.cases):,} left out."]
        findings = replace(
            findings,
            warnings=[*warnings, *findings.warnings],
            notes=[*(notes if len(plan.cases) < len(self.cases) else ()), *findings.notes],
        )
        vote = next((each.vote for each in results if each.vote), None)
        return Measured(findings, results, FlowUnderTest(model, vote))

    def show(self, measured: Measured, apply_command: str | None, *, as_json: bool) -> None:
        """Print the findings, and then the warnings, the notes and what the command used."""
        findings = measured.findings
        if as_json:
            found = findings.as_json(apply_command) if apply_command else findings.as_json()
            show_json({**found, "spent": as_fields(self.budget.spent)})
        else:
            show_findings(findings, apply_command)
        show_remarks(findings, with_advice=as_json)
        if replayed := sorted({name for each in measured.results for name in each.replayed_tools}):
            note = f"Replayed, not run: {join_names(replayed)}. After changing a tool, use --fresh."
            err.print(note, style="dim")
        err.print(self._usage_summary(), style="dim")

    def _checked_against(self, flow: FlowUnderTest) -> "Evaluation":
        """Check the options against the flow, and return the evaluation with its reference."""
        branches = [*flow.fan.branches] if flow.fan else []
        priced = (name for name in self.prices if not (flow.fan and name == flow.fan.join))
        for flag, name in (("--reference", self.goal.reference), *(("--price", n) for n in priced)):
            if name is not None and name not in branches:
                hint = did_you_mean(name, branches) or f"choose from {', '.join(branches)}"
                hint = hint if branches else f"drop it, as {flow.why_not_comparable}"
                raise UsageError(f'there is no branch "{name}" for {flag}', hint=hint)
        reference, has_expected = self.goal.reference, self.cases[0].expected is not None
        if flow.fan and self.scorer.needs_expected and not has_expected:
            reference = reference or arbiter_of(flow.fan.policy)
        if not reference:
            if self.needs_scores and not (has_expected or self.scorer.function):
                hint = "give them an `expected`, or name a branch that you trust with --reference"
                raise UsageError("the cases have nothing to be scored against", hint=hint)
            return self
        if has_expected:
            warn("the cases' expected answers are not used: drop --reference to score by them")
        scorer = replace(self.scorer, reference=reference)
        goal = replace(self.goal, reference=reference)
        return replace(self, cases=distinct(self.cases), scorer=scorer, goal=goal)

    def _announce_calls(self, flow: FlowUnderTest, cases: int) -> None:
        each = max(flow.calls_per_case, 1)
        plan = f"Making up to {each * cases:,} calls: {each} for each of {cases:,} cases"
        if self.scorer.judge:
            answers = len(flow.fan.branches) if flow.fan else 0
            plan += f", and up to {(answers + 1) * cases:,} more to the judge"
        caveat = "A recorded reply needs no call. Tools, loops and retries add some."
        err.print(f"{plan}. {caveat}", style="dim")

    async def _run(self, graph: FlowGraph) -> list[CaseResult]:
        if not self.offline:
            await preload_callees()  # Otherwise an import would be recorded as a call's time.
        columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
        spent = TextColumn("{task.description}", markup=False)
        bar = Progress(*columns, spent, console=err, transient=True, disable=not err.is_terminal)
        task, has_warned = bar.add_task("", total=len(self.cases)), False
        flow = FlowUnderTest(graph_model_of(graph))
        self.tools.on_first_request = lambda: self._announce_calls(
            flow, int(bar.tasks[0].remaining or 1)
        )

        def on_case() -> None:
            nonlocal has_warned
            used = self.budget.spent
            bar.update(task, advance=1, description=str(used) if used.calls else "")
            if self.budget.max_cost is not None and used.has_unknown_cost and not has_warned:
                has_warned = True
                warn("--max-cost cannot count the calls whose price is unknown")

        def on_stop(calls: int) -> None:
            err.print(f"Waiting for the calls under way ({calls}). Ctrl-C again drops them.")

        recording = open_replies(fresh=self.fresh, offline=self.offline)
        with recording, bar, intercept_process(self._intercept):
            runner = CaseRunner(
                recording,
                self.budget,
                offline=self.offline,
                prices=self.prices,
                on_case=on_case,
                on_stop=on_stop,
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

    def _budget_problem(self, done: int, cases: int) -> Problem:
        spent = dollars(self.budget.spent.cost or 0)
        message = f"stopped by --max-cost at {spent}, after {done:,} of {cases:,} cases"
        return Problem("MAX_COST", message, RESUME_HINT)


def check_findings(findings: Findings, min_score: float | None, *, offline: bool) -> None:
    """Raise a FlowError if the budget ran out, every case failed, or the score is too low."""
    for each in (each for each in findings.warnings if each.severity == "error"):
        raise FlowError(each.message, code=each.code, hint=each.hint)
    if findings.flow.failed == findings.cases:
        message = f"every case failed, mostly with: {commonest_error(findings.flow)}"
        hint = "run it without --offline" if offline else "try one case with `flow run`"
        raise FlowError(message, code="ALL_CASES_FAILED", hint=hint)
    if min_score is not None and (score := findings.flow.score or 0) < min_score - 1e-9:
        message = f"the flow scored {percent(score)}, and --min-score is {percent(min_score)}"
        raise FlowError(message, code="SCORE_TOO_LOW", hint="see its cases with --report")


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
