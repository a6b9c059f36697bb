"""The findings as rows of text, which the terminal and the page both show."""

from dataclasses import dataclass

from fanflow.evals.findings import Findings, Interval, Standing, percent
from fanflow.evals.options import Option
from fanflow.usage import Usage, dollars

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


def _row(name: str, standing: Standing, is_recommended: bool) -> Row:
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
