"""What an evaluation found: as data, as JSON, and as table rows for the terminal and the report."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from fanflow.errors import Problem
from fanflow.evals.recommendation import Option, join_names, percent
from fanflow.usage import Usage, as_fields, dollars

COLUMNS = ("Score", "95% range", "Worth", "Agrees", "Failed", "Calls", "Cost", "p50", "p95")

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
    p50_seconds: float | None = None
    p95_seconds: float | None = None
    worth: float | None = None
    """The flow's score less its score without this branch."""
    agreement: float | None = None
    """How often a branch agrees with another, on average. For the flow, how often all agree."""
    fields: dict[str, float] | None = None
    """How often each field is right, if objects are expected."""


@dataclass(frozen=True)
class Advice:
    """The recommended option, the reason for it, and the steps that apply it."""

    option: Option
    why: str
    steps: Sequence[str]

    @property
    def headline(self) -> str:
        """The sentence that names the option and its score."""
        arrangement, names = self.option.arrangement, join_names(self.option.arrangement.branches)
        described = {
            "single": f"{names} alone",
            "vote": f"a vote of {names}",
            "cascade": f"a cascade of {names}, then {arrangement.arbiter}",
        }[arrangement.kind]
        now = ", as the flow is now" * self.option.is_current
        return f"Recommended: {described}{now}, for {percent(self.option.score)}."


@dataclass(frozen=True)
class Findings:
    """Everything that `flow eval` reports."""

    cases: int
    flow: BranchStats
    branches: dict[str, BranchStats]
    options: dict[Option, Interval] = field(default_factory=dict)
    advice: Advice | None = None
    is_priced: bool = True
    """Whether every branch has a price. If not, options are compared by their number of calls."""
    warnings: Sequence[Problem] = ()
    notes: Sequence[str] = ()
    """Sentences that say what could not be measured, and why."""

    def as_json(self) -> dict[str, Any]:
        """Return the findings as `--json` prints them."""
        advice, flow = self.advice, _stats_fields(self.flow)
        del flow["worth"]
        return {
            "cases": self.cases,
            "flow": flow,
            "branches": {name: _stats_fields(each) for name, each in self.branches.items()},
            "options": [self._option_fields(each) for each in self.options],
            "recommended": advice
            and {**self._option_fields(advice.option), "why": advice.why, "apply": advice.steps},
            "warnings": [{"code": each.code, "message": each.message} for each in self.warnings],
            "notes": self.notes,
        }

    def _option_fields(self, option: Option) -> dict[str, Any]:
        return {
            "kind": option.arrangement.kind,
            "branches": option.arrangement.branches,
            "arbiter": option.arrangement.arbiter,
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
    chosen = findings.advice.option.arrangement.members if findings.advice else ()
    return [_row(name, each, chosen == (name,)) for name, each in findings.branches.items()]


def flow_row(findings: Findings) -> TableRow:
    """Return the row for the flow as it is built."""
    return _row(
        "the flow", findings.flow, bool(findings.advice and findings.advice.option.is_current)
    )


def option_rows(findings: Findings) -> list[TableRow]:
    """Return a row for each vote and cascade. Single branches and the flow have their own."""
    chosen = findings.advice and findings.advice.option
    return [
        TableRow(_name_of(o), _cells(o.usage, o.score, span), o.usage, o.score, span, o is chosen)
        for o, span in findings.options.items()
        if o.size > 1 and not o.is_current
    ]


def columns_of(rows: list[TableRow]) -> list[str]:
    """Return the columns in which any of the rows has a value."""
    return [column for column in COLUMNS if any(column in row.cells for row in rows)]


def summary_of(findings: Findings) -> str:
    """Return the line that counts the right, wrong and failed cases."""
    flow, cases = findings.flow, f"{findings.cases:,} case{'s' * (findings.cases != 1)}"
    if flow.wrong is None:
        return f"{cases}: {findings.cases - flow.failed:,} answered, {flow.failed:,} failed."
    right = findings.cases - flow.wrong - flow.failed
    return f"{cases}: {right:,} right, {flow.wrong:,} wrong, {flow.failed:,} failed."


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


def _name_of(option: Option) -> str:
    arrangement = option.arrangement
    arbiter = f" > {arrangement.arbiter}" if arrangement.arbiter else ""
    return f"{arrangement.kind}: {' + '.join(arrangement.branches)}{arbiter}"
