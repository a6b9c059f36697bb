"""`flow eval`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from fanflow.cli.console import show_logged_warnings, warn, writable
from fanflow.errors import UsageError
from fanflow.evals.cases import CaseFile
from fanflow.project import enter_project


def eval(
    file: Annotated[
        Path,
        typer.Argument(metavar="CASES", help="A .csv or .jsonl file of `input` and `expected`."),
    ],
    input_column: Annotated[
        str, typer.Option(metavar="NAME", help="The column of the questions.")
    ] = "input",
    expected_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="That of the answers, if not `expected`.")
    ] = None,
    score: Annotated[
        str, typer.Option(metavar="HOW", help="match, exact, contains or MODULE:FUNCTION.")
    ] = "match",
    concurrency: Annotated[int, typer.Option(min=1, metavar="N", help="Cases at once.")] = 8,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Only the first N cases.")
    ] = None,
    max_cost: Annotated[
        float | None, typer.Option(min=0, metavar="USD", help="Stop once this much is spent.")
    ] = None,
    offline: Annotated[
        bool, typer.Option("--offline", help="Make no call and run no tool: only replay.")
    ] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Ignore recorded replies.")] = False,
    min_score: Annotated[
        float | None, typer.Option(min=0, max=1, metavar="X", help="Exit 1 below this score.")
    ] = None,
    tolerance: Annotated[
        float, typer.Option(min=0, max=1, metavar="X", help="The score to give up for less cost.")
    ] = 0.01,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also write it as one page.")
    ] = None,
) -> None:
    """Score the flow and each branch on your cases, and find what to run instead."""
    if offline and fresh:
        raise UsageError("--offline and --fresh leave no replies at all", hint="keep one of them")
    if any(math.isnan(each or 0) for each in (max_cost, min_score, tolerance)):
        raise UsageError("nan is not a number", hint="give one such as 0.5")
    # As they were meant, before the project's root becomes the current folder.
    source = CaseFile(file.absolute(), str(file), input_column, expected_column)
    report = report and _page_path(report.absolute())
    settings = enter_project()
    cases = source.read()[:limit]

    from fanflow.cli.eval_output import Evaluation, write_report
    from fanflow.evals.costs import Budget
    from fanflow.evals.scoring import Scorer

    show_logged_warnings()
    scorer = Scorer.named(score)
    if not scorer.function and (lack := source.check_expected(cases, is_needed=bool(min_score))):
        warn(lack)
    evaluation = Evaluation(
        cases=cases,
        scorer=scorer,
        purse=Budget(max_cost),
        concurrency=concurrency,
        offline=offline,
        fresh=fresh,
        tolerance=tolerance,
    )
    found, measured = evaluation.measure(settings)
    evaluation.show(found, measured, as_json=as_json)
    if report:
        write_report(report, found, measured, f"{Path.cwd().name} on {file.name}")
    evaluation.check(found, min_score)


def _page_path(path: Path) -> Path:
    """The suffix keeps it from replacing the cases, or code."""
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise UsageError(f"--report cannot be {path}", hint="name a file such as report.html")
    return writable(path.parent, "--report") / path.name
