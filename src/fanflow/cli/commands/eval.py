"""The `flow eval` command."""

import math
from pathlib import Path
from typing import Annotated

import typer

from fanflow.cli.console import show_logged_warnings, warn, writable
from fanflow.errors import UsageError
from fanflow.evals.cases import CaseFile
from fanflow.extras import require_eval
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
        str | None,
        typer.Option(metavar="NAME", help="The column of the right answers, if not `expected`."),
    ] = None,
    data_column: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A column to send in the request's data. Repeatable."),
    ] = None,
    score: Annotated[
        str,
        typer.Option(
            metavar="HOW", help="match, exact, contains, judge:PROVIDER:MODEL or MODULE:FUNCTION."
        ),
    ] = "match",
    concurrency: Annotated[int, typer.Option(min=1, metavar="N", help="Run N cases at once.")] = 8,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Use only the first N cases.")
    ] = None,
    max_cost: Annotated[
        float | None, typer.Option(min=0, metavar="USD", help="Stop once this much is spent.")
    ] = None,
    offline: Annotated[
        bool, typer.Option("--offline", help="Make no call and run no tool: only replay.")
    ] = False,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Ignore recorded replies, and ask again.")
    ] = False,
    min_score: Annotated[
        float | None,
        typer.Option(min=0, max=1, metavar="X", help="Exit 1 if the flow scores below X."),
    ] = None,
    tolerance: Annotated[
        float,
        typer.Option(
            min=0, max=1, metavar="X", help="How much score a cheaper option may lose, from 0 to 1."
        ),
    ] = 0.01,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="Also write the result as an HTML page."),
    ] = None,
) -> None:
    """Score the flow and each branch on your cases, and recommend which branches to keep."""
    if offline and fresh:
        raise UsageError("--offline and --fresh cannot be used together", hint="keep one of them")
    if any(math.isnan(each or 0) for each in (max_cost, min_score, tolerance)):
        message = "--max-cost, --min-score and --tolerance cannot be nan"
        raise UsageError(message, hint="give a number, such as 0.5")
    require_eval()
    # Paths are made absolute before the project's root becomes the current folder.
    source = CaseFile(file.absolute(), str(file), input_column, data_column or (), expected_column)
    report = report and _report_path(report.absolute())
    settings = enter_project()
    cases = source.read()[:limit]

    # These take seconds to import, which --help and a bad file of cases must not wait for.
    from fanflow.budget import Budget
    from fanflow.cli.eval_output import Evaluation, write_report
    from fanflow.evals.scoring import Scorer

    show_logged_warnings()
    scorer = Scorer.named(score)
    if not scorer.function:
        source.check_expected(cases, is_needed=bool(min_score or scorer.judge))
    if scorer.judge and not offline:
        scorer.judge.check_ready()
    for remark in source.remarks(cases):
        warn(remark)
    evaluation = Evaluation(
        cases=cases,
        scorer=scorer,
        budget=Budget(max_cost),
        concurrency=concurrency,
        offline=offline,
        fresh=fresh,
        tolerance=tolerance,
    )
    findings, results = evaluation.measure(settings)
    evaluation.show(findings, results, as_json=as_json)
    if report:
        write_report(report, findings, results, f"{Path.cwd().name} on {file.name}")
    evaluation.check(findings, min_score)


def _report_path(path: Path) -> Path:
    """Check the path of `--report`. It must end in .html, so that it replaces no cases or code."""
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise UsageError(f"--report cannot be {path}", hint="name a file such as report.html")
    return writable(path.parent, "--report") / path.name
