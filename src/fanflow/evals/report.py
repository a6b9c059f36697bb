"""The findings as one page, which loads nothing and runs no script."""

from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from fanflow.evals import plot
from fanflow.evals.findings import Findings
from fanflow.evals.outcomes import ABSTAINS, Measured
from fanflow.evals.scoring import as_text
from fanflow.evals.table import branch_rows, columns_of, flow_row, option_rows, summary_of

MOST_CASES_SHOWN = 500


def page_of(found: Findings, measured: Sequence[Measured], title: str) -> str:
    marks = [
        *((row, "branch", row.name) for row in branch_rows(found)),
        (flow_row(found), "flow", "the flow"),
        *((row, "option", str(number)) for number, row in enumerate(option_rows(found), start=1)),
    ]
    compared = [name for name, each in found.branches.items() if each.p50_seconds is not None]
    notable = sorted((each for each in measured if _is_notable(each, compared)), key=_urgency)
    pages = Environment(
        loader=PackageLoader("fanflow.evals", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["as_text"] = as_text
    return pages.get_template("report.html.jinja").render(
        title=title,
        found=found,
        summary=summary_of(found),
        marks=marks,
        columns=columns_of([row for row, *_ in marks]),
        frame=plot,
        plot=plot.plot_of(marks, is_priced=found.is_priced and found.flow.usage.cost is not None),
        compared=compared,
        cases=notable[:MOST_CASES_SHOWN],
        notable=len(notable),
    )


def _is_notable(measured: Measured, compared: Sequence[str]) -> bool:
    """Something failed, the flow is wrong, or the branches differ."""
    ballots = {measured.branches[name].ballot for name in compared if name in measured.branches}
    return not all(_urgency(measured)) or len(ballots) > 1 or ABSTAINS in ballots


def _urgency(measured: Measured) -> tuple[bool, ...]:
    """Sorted by this, failures come first, and then wrong answers."""
    all_answered = all(each.error is None for each in measured.branches.values())
    return measured.flow.error is None, all_answered, measured.flow.score in (None, 1)
