"""What an evaluation found, as data for the terminal, the page and JSON.

The findings as rows of text, which the terminal and the page both show.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from fanflow.errors import Problem
from fanflow.evals.options import Option, join_names, percent
from fanflow.usage import Usage, as_fields, dollars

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
    """The cases that it answered, and did not score 1 on."""
    p50_seconds: float | None = None
    p95_seconds: float | None = None
    worth: float | None = None
    agreement: float | None = None
    """Of the flow, how often all branches agree. Of a branch, its mean with each of the others."""


@dataclass(frozen=True)
class Advice:
    option: Option
    why: str
    steps: Sequence[str]

    @property
    def verdict(self) -> str:
        way, now = self.option.arrangement, ", as the flow is now" * self.option.is_built
        described = {
            "single": f"{way.branches[0]} alone",
            "vote": f"a vote of {join_names(way.branches)}",
            "cascade": f"a cascade of {join_names(way.branches)}, then {way.arbiter}",
        }
        return f"Recommended: {described[way.kind]}{now}, for {percent(self.option.score)}."


@dataclass(frozen=True)
class Findings:
    cases: int
    flow: BranchStats
    branches: dict[str, BranchStats]
    options: dict[Option, Interval] = field(default_factory=dict)
    advice: Advice | None = None
    is_priced: bool = True
    """If not, calls stand for cost."""
    warnings: Sequence[Problem] = ()
    notes: Sequence[str] = ()
    """What was left out, and why."""

    def as_json(self) -> dict[str, Any]:
        advice, flow = self.advice, _standing_fields(self.flow)
        del flow["worth"]
        return {
            "cases": self.cases,
            "flow": flow,
            "branches": {name: _standing_fields(each) for name, each in self.branches.items()},
            "options": [self._option_fields(each) for each in self.options],
            "recommended": advice
            and {**self._option_fields(advice.option), "why": advice.why, "apply": advice.steps},
            "warnings": [{"code": each.code, "message": each.message} for each in self.warnings],
            "notes": self.notes,
        }

    def _option_fields(self, option: Option) -> dict[str, Any]:
        way = option.arrangement
        who = {"kind": way.kind, "branches": way.branches, "arbiter": way.arbiter}
        score = {"score": option.score, "interval": self.options[option]}
        return who | score | as_fields(option.usage)


def _standing_fields(standing: BranchStats) -> dict[str, Any]:
    fields = {name: each for name, each in vars(standing).items() if name != "usage"}
    return {"score": standing.score, **as_fields(standing.usage), **fields}


COLUMNS = ("Score", "95% range", "Worth", "Agrees", "Failed", "Calls", "Cost", "p50", "p95")


@dataclass(frozen=True)
class Row:
    """`cells` are by column. The rest is for a plot."""

    name: str
    cells: dict[str, str]
    usage: Usage
    score: float | None
    interval: Interval | None
    is_recommended: bool = False


def branch_rows(found: Findings) -> list[Row]:
    chosen = found.advice.option.arrangement.members if found.advice else ()
    return [_row(name, each, chosen == (name,)) for name, each in found.branches.items()]


def flow_row(found: Findings) -> Row:
    return _row("the flow", found.flow, bool(found.advice and found.advice.option.is_built))


def option_rows(found: Findings) -> list[Row]:
    """The votes and cascades. Each branch alone has its row already, and so does the flow."""
    chosen = found.advice and found.advice.option
    return [
        Row(_name_of(o), _cells(o.usage, o.score, span), o.usage, o.score, span, o is chosen)
        for o, span in found.options.items()
        if o.size > 1 and not o.is_built
    ]


def columns_of(rows: list[Row]) -> list[str]:
    return [column for column in COLUMNS if any(column in row.cells for row in rows)]


def summary_of(found: Findings) -> str:
    flow, cases = found.flow, f"{found.cases:,} case{'s' * (found.cases != 1)}"
    if flow.wrong is None:
        return f"{cases}: {found.cases - flow.failed:,} answered, {flow.failed:,} failed."
    right = found.cases - flow.wrong - flow.failed
    return f"{cases}: {right:,} right, {flow.wrong:,} wrong, {flow.failed:,} failed."


def _row(name: str, standing: BranchStats, is_recommended: bool) -> Row:
    cells = _cells(standing.usage, standing.score, standing.interval)
    cells["Failed"] = f"{standing.failed:,}"
    if standing.worth is not None:
        cells["Worth"] = f"{standing.worth * 100:+z.1f}"
    if standing.agreement is not None:
        cells["Agrees"] = f"{standing.agreement:.0%}"
    for column, seconds in (("p50", standing.p50_seconds), ("p95", standing.p95_seconds)):
        if seconds is not None:
            cells[column] = f"{seconds:.{2 if seconds < 10 else 0}f}s"
    return Row(name, cells, standing.usage, standing.score, standing.interval, is_recommended)


def _cells(usage: Usage, score: float | None, interval: Interval | None) -> dict[str, str]:
    cells = {"Calls": f"{usage.calls:,}"}
    if usage.cost is not None:
        cells["Cost"] = dollars(usage.cost) + "+" * bool(usage.unpriced_calls)
    if score is not None and interval:
        cells |= {"Score": percent(score), "95% range": "{:.0%}-{:.0%}".format(*interval)}
    return cells


def _name_of(option: Option) -> str:
    way = option.arrangement
    return f"{way.kind}: {' + '.join(way.branches)}{f' > {way.arbiter}' if way.arbiter else ''}"
