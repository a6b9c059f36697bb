"""Renders the findings as one HTML page, which loads nothing and runs no script."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from fanflow.evals.comparisons import as_text
from fanflow.evals.evaluator import ABSTAINS, CaseResult, Outcome
from fanflow.evals.findings import (
    Findings,
    branch_rows,
    columns_of,
    flow_row,
    option_rows,
    summary_of,
)
from fanflow.evals.phrases import percent
from fanflow.evals.plot import Mark, plot_of

MAX_CASES_SHOWN = 500


@dataclass(frozen=True)
class CaseList:
    """The first cases of some kind, with the branches to show for each, and their whole number."""

    results: Sequence[CaseResult]
    branches: Sequence[str]
    total: int

    @classmethod
    def of(cls, results: Sequence[CaseResult], branches: Sequence[str]) -> "CaseList":
        return cls(results[:MAX_CASES_SHOWN], branches, len(results))


def render_report(findings: Findings, results: Sequence[CaseResult], title: str) -> str:
    """Return the HTML of the report."""
    marks = [
        *(Mark(row, "branch", row.name) for row in branch_rows(findings)),
        Mark(flow_row(findings), "flow", "the flow"),
        *(Mark(row, "option", str(number)) for number, row in enumerate(option_rows(findings), 1)),
    ]
    notable = sorted((e for e in results if _is_notable(e, findings.compared)), key=_sort_key)
    templates = Environment(
        loader=PackageLoader("fanflow.evals", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(as_text=as_text, percent=percent, grouped=_grouped)
    return templates.get_template("report.html.jinja").render(
        title=title,
        findings=findings,
        summary=summary_of(findings),
        marks=marks,
        columns=columns_of([mark.row for mark in marks]),
        plot=plot_of(marks, is_priced=findings.is_priced and findings.flow.usage.cost is not None),
        differing=_differing(findings, results),
        notable=CaseList.of(notable, findings.compared),
        all_cases=len(results),
    )


def _differing(findings: Findings, results: Sequence[CaseResult]) -> CaseList | None:
    """Return the inputs on which the recommended option answers otherwise than the reference."""
    if not (findings.reference and findings.advice):
        return None
    option = findings.advice.option
    scored = (each for each in results if each.flow.score is not None)
    differing = [each for each, score in zip(scored, option.scores, strict=True) if score < 1]
    members = option.arrangement.members if option.arrangement else findings.compared
    return CaseList.of(differing, [name for name in members if name != findings.reference])


def _grouped(outcomes: Mapping[str, Outcome], names: Sequence[str]) -> list[dict[str, Outcome]]:
    """Group the named branches by their answer, so that any number of them fit in one cell."""
    groups: dict[object, dict[str, Outcome]] = {}
    for name in (name for name in names if name in outcomes):
        each = outcomes[name]
        groups.setdefault((each.answer, each.score, each.error), {})[name] = each
    return list(groups.values())


def _is_notable(result: CaseResult, compared: Sequence[str]) -> bool:
    """Return whether something failed or was wrong, or the branches differ."""
    outcomes = [result.branches[name] for name in compared if name in result.branches]
    ballots, is_any_wrong = (
        {e.ballot for e in outcomes},
        any(e.score not in (None, 1) for e in outcomes),
    )
    return not all(_sort_key(result)) or is_any_wrong or len(ballots) > 1 or ABSTAINS in ballots


def _sort_key(result: CaseResult) -> tuple[bool, ...]:
    """Return a sort key that puts failures first, and then wrong answers."""
    all_answered = all(each.error is None for each in result.branches.values())
    return result.flow.error is None, all_answered, result.flow.score in (None, 1)
