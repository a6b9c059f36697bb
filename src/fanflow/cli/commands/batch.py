"""The `flow batch` command."""

import math
import os
from pathlib import Path
from typing import Annotated, Literal

import typer

from fanflow.cli.console import show_logged_warnings, writable
from fanflow.errors import UsageError
from fanflow.project import enter_project
from fanflow.row_writer import ROW_SUFFIXES


def batch(
    file: Annotated[
        Path, typer.Argument(metavar="INPUTS", help="A .csv or .jsonl file with one input a row.")
    ],
    out: Annotated[
        Path, typer.Option(metavar="RESULTS", help="The .csv or .jsonl file for the results.")
    ],
    input_column: Annotated[
        str, typer.Option(metavar="NAME", help="The column of the questions.")
    ] = "input",
    data_column: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A column to send in the request's data. Repeatable."),
    ] = None,
    concurrency: Annotated[int, typer.Option(min=1, metavar="N", help="Run N rows at once.")] = 8,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Use only the first N rows.")
    ] = None,
    max_cost: Annotated[
        float | None, typer.Option(min=0, metavar="USD", help="Stop once this much is spent.")
    ] = None,
    if_changed: Annotated[
        Literal["redo", "keep"] | None,
        typer.Option(help="What to do with the finished rows if the flow has changed."),
    ] = None,
) -> None:
    """Run the flow for each row of a file. The same command goes on from where it stopped."""
    if math.isnan(max_cost or 0):
        raise UsageError("--max-cost cannot be nan", hint="give a number, such as 0.5")
    # Paths are made absolute before the project's root becomes the current folder.
    inputs = file.absolute()
    results = _results_path(out, inputs)
    settings = enter_project()

    # These take seconds to import, which --help must not wait for.
    from fanflow.batch.inputs import BatchFile
    from fanflow.cli.batch_output import Batch

    show_logged_warnings()
    Batch(
        source=BatchFile(inputs, str(file), input_column, data_column or (), limit),
        out=results,
        out_name=str(out),
        concurrency=concurrency,
        max_cost=max_cost,
        if_changed=if_changed,
    ).run(settings)


def _results_path(out: Path, inputs: Path) -> Path:
    """Check the path of `--out`, and return it with any links followed."""
    path = Path(os.path.realpath(out))
    if path == Path(os.path.realpath(inputs)):
        raise UsageError("--out cannot be the input file", hint="name a new file")
    if path.suffix.lower() not in ROW_SUFFIXES or os.path.isdir(path):  # noqa: PTH112
        raise UsageError(f"--out cannot be {out}", hint="name a .csv or .jsonl file")
    return writable(path.parent, "--out") / path.name
