"""The `flow eval` command."""

import math
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from fanflow.cli.console import err, out, show_logged_warnings, warn, writable
from fanflow.cli.review import Yes, check_can_confirm
from fanflow.errors import UsageError
from fanflow.evals.cases import MAX_CASES, CaseFile
from fanflow.extras import require_eval
from fanflow.project import enter_project
from fanflow.row_writer import ROW_SUFFIXES

DEFAULT_STORED_RUNS = 1000


def eval(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="CASES",
            help="A .csv or .jsonl file with an `input` in each row, and perhaps an `expected`.",
            show_default=False,
        ),
    ] = None,
    from_runs: Annotated[
        bool, typer.Option("--from-runs", help="In place of CASES, use the latest stored runs.")
    ] = False,
    reference: Annotated[
        str | None,
        typer.Option(
            metavar="BRANCH",
            help="With no `expected`, the branch whose answers count as right.",
            show_default="the arbiter",
        ),
    ] = None,
    max_difference: Annotated[
        float,
        typer.Option(
            min=0,
            max=1,
            metavar="X",
            help="The share of inputs that may differ from the reference.",
        ),
    ] = 0.05,
    apply: Annotated[
        bool, typer.Option("--apply", help="Make the recommended change, after showing it.")
    ] = False,
    yes: Yes = False,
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
    price: Annotated[
        list[str] | None,
        typer.Option(
            metavar="BRANCH=USD", help="The cost of a call to an agent that reports none."
        ),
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
    answers: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write every case's answers, as .csv or .jsonl."),
    ] = None,
) -> None:
    """Score the flow and each branch on your cases, and recommend the cheapest way to use them."""
    if offline and fresh:
        raise UsageError("--offline and --fresh cannot be used together", hint="keep one of them")
    if from_runs == (file is not None):
        raise UsageError(
            "give either a file of cases or --from-runs", hint="as in `flow eval cases.csv`"
        )
    if any(math.isnan(each or 0) for each in (max_cost, min_score, tolerance, max_difference)):
        raise UsageError("an option's number cannot be nan", hint="give a number, such as 0.5")
    if apply and not yes:
        check_can_confirm("add --yes to apply the change unasked")
    require_eval()
    prices = dict(map(_price_in, price or ()))
    # Paths are made absolute before the project's root becomes the current folder.
    source = file and CaseFile(
        file.absolute(), str(file), input_column, data_column or (), expected_column
    )
    report = report and _output_path(report, "--report", (".html", ".htm"), file)
    answers = answers and _output_path(answers, "--answers", ROW_SUFFIXES, file)
    settings = enter_project()
    cases = source.read()[:limit] if source else []

    # These take seconds to import, which --help and a bad file of cases must not wait for.
    from fanflow.budget import Budget
    from fanflow.cli.eval_output import write_files
    from fanflow.cli.evaluation import Evaluation, check_findings, stored_cases
    from fanflow.evals.advice import Goal
    from fanflow.evals.scoring import Scorer

    show_logged_warnings()
    scorer = Scorer.named(score)
    if source and not (scorer.function or reference):
        source.check_expected(cases)
    if scorer.judge and not offline:
        scorer.judge.check_ready()
    for remark in source.remarks(cases) if source else ():
        warn(remark)
    evaluation = Evaluation(
        cases=cases or stored_cases(settings, min(limit or DEFAULT_STORED_RUNS, MAX_CASES)),
        scorer=scorer,
        goal=Goal(tolerance=tolerance, reference=reference, max_difference=max_difference),
        budget=Budget(max_cost),
        prices=prices,
        concurrency=concurrency,
        offline=offline,
        fresh=fresh,
        needs_scores=bool(min_score or scorer.judge or apply),
    )
    measured = evaluation.measure(settings)
    evaluation.show(measured, None if apply else _apply_command(), as_json=as_json)
    title = f"{Path.cwd().name} on {file.name if file else 'its stored runs'}"
    write_files(measured.findings, measured.results, title=title, report=report, answers=answers)
    check_findings(measured.findings, min_score, offline=offline)
    if apply:
        from fanflow.cli.eval_apply import apply_advice

        apply_advice(measured.findings, measured.flow, err if as_json else out, asks=not yes)


def _apply_command() -> str:
    """Return this command with `--apply`, and without what would make it pay again."""
    kept = (each for each in sys.argv[1:] if each not in ("--fresh", "--json", "--offline"))
    return shlex.join(["flow", *kept, "--apply"])


def _price_in(typed: str) -> tuple[str, float]:
    name, _, number = typed.partition("=")
    with suppress(ValueError):
        if 0 <= (dollars := float(number.removeprefix("$"))) < math.inf:
            return name, dollars
    raise UsageError(f"--price cannot be {typed}", hint="write it as in --price web=0.002")


def _output_path(path: Path, flag: str, suffixes: Sequence[str], cases: Path | None) -> Path:
    """Check the path of a file to write, so that it replaces no cases or code."""
    is_cases = cases and path.exists() and cases.exists() and path.samefile(cases)
    if path.suffix.lower() not in suffixes or path.is_dir() or is_cases:
        hint = f"name another file, such as {flag.removeprefix('--')}{suffixes[0]}"
        raise UsageError(f"{flag} cannot be {path}", hint=hint)
    return writable(path.absolute().parent, flag) / path.name
