"""What an evaluation found: as data, as JSON, and as table rows for the terminal and the report."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from fanflow.errors import Problem
from fanflow.evals.options import Option
from fanflow.evals.phrases import percent
from fanflow.evals.recommendation import Advice
from fanflow.evals.score_matrix import Arrangement
from fanflow.usage import Usage, as_fields, dollars

COLUMNS = (
    "Score",
    "95% range",
    "Worth",
    "Agrees",
    "Failed",
    "Arbiter",
    "Calls",
    "Cost",
    "p50",
    "p95",
)

MAX_FIELDS = 5

Interval = tuple[float, float]


@dataclass(frozen=True)
class BranchStats:
    """How the flow, or one branch, did on all the cases."""

    usage: Usage
    failed: int
    commonest_error: str | None
    score: float | None = None
    interval: Interval | None = None
    wrong: int | None = None
    """The number of cases that were answered, but scored less than 1."""
    asked: int = 0
    """The number of cases on which the flow paused for a person. They have no score."""
    p50_seconds: float | None = None
    p95_seconds: float | None = None
    worth: float | None = None
    """The flow's score less its score without this branch."""
    agreement: float | None = None
    """How often a branch agrees with another, on average. For the flow, how often all agree."""
    fields: dict[str, float] | None = None
    """How often each field is right, if objects are expected."""


@dataclass(frozen=True)
class Findings:
    """Everything that `flow eval` reports."""

    cases: int
    flow: BranchStats
    branches: dict[str, BranchStats]
    options: dict[Option, Interval | None] = field(default_factory=dict)
    advice: Advice | None = None
    why_no_advice: str | None = None
    reference: str | None = None
    """The branch with which a score is the agreement, if the cases have no expected answers."""
    unfinished: int = 0
    """The number of cases that were not run, as the budget was spent."""
    is_priced: bool = True
    warnings: Sequence[Problem] = ()
    notes: Sequence[str] = ()
    """Sentences that say what could not be measured, and why."""

    @property
    def compared(self) -> list[str]:
        """The branches that each answered the whole of every case."""
        return [name for name, each in self.branches.items() if each.p50_seconds is not None]

    @property
    def no_advice(self) -> str | None:
        """The sentence that says why nothing is recommended."""
        return self.why_no_advice and f"No recommendation, as {self.why_no_advice}."

    def as_json(self, apply_command: str = "flow eval --apply") -> dict[str, Any]:
        """Return the findings as `--json` prints them."""
        flow = _stats_fields(self.flow)
        del flow["worth"]
        branches = {name: _stats_fields(each) for name, each in self.branches.items()}
        for each in branches.values():
            del each["asked"]
        return {
            "cases": self.cases,
            **({"reference": self.reference} if self.reference else {}),
            "flow": flow,
            "branches": branches,
            "options": [self._option_fields(each) for each in self.options if each.arrangement],
            "recommended": self.advice and self._advice_fields(self.advice, apply_command),
            "warnings": [{"code": each.code, "message": each.message} for each in self.warnings],
            "notes": [*filter(None, [self.no_advice]), *self.notes],
        }

    def _advice_fields(self, advice: Advice, apply_command: str) -> dict[str, Any]:
        return {
            **self._option_fields(advice.option),
            **({"difference_at_most": advice.difference_at_most} if self.reference else {}),
            "why": advice.why,
            "apply": [] if advice.option.is_current else [apply_command],
        }

    def _option_fields(self, option: Option) -> dict[str, Any]:
        arrangement = option.arrangement or Arrangement(tuple(self.compared))
        return {
            "kind": option.kind,
            "branches": arrangement.branches,
            "arbiter": arrangement.arbiter,
            "agree": arrangement.agree,
            "score": option.score,
            "interval": self.options[option],
            **as_fields(option.usage),
        }


@dataclass(frozen=True)
class TableRow:
    """One row of a table. `cells` has its text by column, and the numbers are for the plot."""

    name: str
    cells: dict[str, str]
    usage: Usage
    score: float | None
    interval: Interval | None
    is_recommended: bool = False


def branch_rows(findings: Findings) -> list[TableRow]:
    """Return a row for each branch."""
    chosen = findings.advice and findings.advice.option.arrangement
    return [
        _row(name, each, chosen == Arrangement((name,))) for name, each in findings.branches.items()
    ]


def flow_row(findings: Findings) -> TableRow:
    """Return the row for the flow as it is built."""
    return _row(
        "the flow", findings.flow, bool(findings.advice and findings.advice.option.is_current)
    )


def option_rows(findings: Findings) -> list[TableRow]:
    """Return a row for each vote and cascade. Single branches and the flow have their own."""
    chosen = findings.advice and findings.advice.option
    rows = []
    for option, interval in findings.options.items():
        if option.size > 1 and not option.is_current:
            cells = _cells(option.usage, option.score, interval)
            if option.arbiter_share is not None:
                cells["Arbiter"] = f"{option.arbiter_share:.0%}"
            name = option.description.removeprefix("a ")
            rows.append(
                TableRow(name, cells, option.usage, option.score, interval, option is chosen)
            )
    return rows


def columns_of(rows: list[TableRow]) -> list[str]:
    """Return the columns in which any of the rows has a value."""
    return [column for column in COLUMNS if any(column in row.cells for row in rows)]


def summary_of(findings: Findings) -> str:
    """Return the line that counts the right, wrong, failed and asked cases."""
    flow, reference = findings.flow, findings.reference
    answered = findings.cases - flow.failed - flow.asked
    counts = [f"{answered:,} answered"]
    if flow.wrong is not None:
        right, wrong = (f"as {reference}", "otherwise") if reference else ("right", "wrong")
        verb = " answered" if reference else ""
        counts = [f"{answered - flow.wrong:,}{verb} {right}", f"{flow.wrong:,} {wrong}"]
    counts.append(f"{flow.failed:,} failed")
    if flow.asked:
        counts.append(f"{flow.asked:,} put to a person and left out of its score")
    cases = f"{findings.cases:,} {'input' if reference else 'case'}{'s' * (findings.cases != 1)}"
    if findings.unfinished:
        cases = f"Stopped early, with {findings.unfinished:,} still to run. {cases}"
    return f"{cases}: {', '.join(counts)}."


def weakest_fields(findings: Findings) -> str | None:
    """Return the line that names the fields that the flow gets wrong most often, if any."""
    scores = findings.flow.fields or {}
    weak = sorted((name for name in scores if scores[name] < 1), key=scores.__getitem__)
    listed = ", ".join(f"{name} {percent(scores[name])}" for name in weak[:MAX_FIELDS])
    return f"Weakest fields: {listed}." if weak else None


def _stats_fields(stats: BranchStats) -> dict[str, Any]:
    fields = {name: each for name, each in vars(stats).items() if name != "usage"}
    return {"score": stats.score, **as_fields(stats.usage), **fields}


def _row(name: str, stats: BranchStats, is_recommended: bool) -> TableRow:
    cells = _cells(stats.usage, stats.score, stats.interval)
    cells["Failed"] = f"{stats.failed:,}"
    if stats.worth is not None:
        cells["Worth"] = f"{stats.worth * 100:+z.1f}"
    if stats.agreement is not None:
        cells["Agrees"] = f"{stats.agreement:.0%}"
    for column, seconds in (("p50", stats.p50_seconds), ("p95", stats.p95_seconds)):
        if seconds is not None:
            cells[column] = f"{seconds:.{2 if seconds < 10 else 0}f}s"
    return TableRow(name, cells, stats.usage, stats.score, stats.interval, is_recommended)


def _cells(usage: Usage, score: float | None, interval: Interval | None) -> dict[str, str]:
    cells = {"Calls": f"{usage.calls:,}"}
    if usage.cost is not None:
        cells["Cost"] = dollars(usage.cost) + "+" * bool(usage.unpriced_calls)
    if score is not None and interval:
        cells |= {"Score": percent(score), "95% range": "{:.0%}-{:.0%}".format(*interval)}
    return cells
