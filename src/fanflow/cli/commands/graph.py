"""`flow graph`: check, draw or compile a graph, without running it."""

from __future__ import annotations

import json
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fanflow.cli.console import out, show_problem
from fanflow.errors import FlowError, Problem, UsageError

if TYPE_CHECKING:
    from fanflow.graph.model import GraphModel
    from fanflow.graphfile.read import CheckedFile

graph = typer.Typer(help="Check, draw or compile a graph.", no_args_is_help=True)

FileOrProject = Annotated[
    Path | None,
    typer.Argument(help="A YAML or compiled graph. Without it, the project's own graph."),
]


class Format(StrEnum):
    text = "text"
    mermaid = "mermaid"


@graph.command()
def validate(
    file: FileOrProject = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the problems as JSON.")] = False,
) -> None:
    """Report all that is wrong with a graph."""
    from fanflow.graphfile.read import checklist

    if as_json:
        return _validate_as_json(file)
    model, reading = _opened(file)
    for warning in _warnings(model, reading):
        show_problem(warning)
    out.print(f"{reading.outline.file.id if reading else 'The graph'} is valid.")
    if lines := checklist(model, reading.outline if reading else None):
        out.print(lines)
    return None


@graph.command()
def show(
    file: FileOrProject = None,
    style: Annotated[Format, typer.Option("--format", help="How to draw it.")] = Format.text,
) -> None:
    """Draw a graph."""
    from fanflow.graph.drawing.mermaid import draw_mermaid
    from fanflow.graph.drawing.text import draw_text

    model, _ = _opened(file)
    out.print(draw_mermaid(model) if style is Format.mermaid else draw_text(model, out.width))


@graph.command("compile")
def compile_file(
    file: Annotated[Path, typer.Argument(help="A YAML graph.")],
    target: Annotated[Path, typer.Option("--out", help="The JSON file to write.")],
) -> None:
    """Write a graph as normalised JSON, which load_graph reads too."""
    from fanflow.graphfile.format.compiled import write_compiled
    from fanflow.graphfile.read import read_file

    reading = read_file(file)
    if target.exists() and target.samefile(file):
        raise UsageError("--out is the file being compiled", hint="give another name")
    for warning in reading.warnings:
        show_problem(warning)
    write_compiled(reading.outline.file, target)
    out.print(f"Wrote {target}.")


def _validate_as_json(file: Path | None) -> None:
    try:
        problems = _warnings(*_opened(file))
    except FlowError as error:
        problems = list(error.problems)
    valid = all(problem.severity == "warning" for problem in problems)
    typer.echo(json.dumps({"valid": valid, "problems": list(map(asdict, problems))}, indent=2))
    raise typer.Exit(0 if valid else 1)


def _warnings(model: GraphModel, reading: CheckedFile | None) -> list[Problem]:
    from fanflow.graph.checks.all import check

    return reading.warnings if reading else check(model)


def _opened(file: Path | None) -> tuple[GraphModel, CheckedFile | None]:
    if file is None:
        return _project_graph()
    if file.suffix == ".py":
        hint = "leave the file out, and the project's own graph is used"
        raise UsageError(f"{file} is Python, not a graph file", hint=hint)
    from fanflow.graphfile.format.loops import with_loop_exits
    from fanflow.graphfile.format.to_graph import to_graph_model
    from fanflow.graphfile.read import read_file

    reading = read_file(file)
    return with_loop_exits(to_graph_model(reading.outline)), reading


def _project_graph() -> tuple[GraphModel, CheckedFile | None]:
    import asyncio
    import logging
    import sys
    from contextlib import redirect_stdout

    from fanflow.log import log
    from fanflow.project import call_build_graph, enter_project, last_line_of, project_value

    try:
        settings = enter_project()
    except FlowError as error:
        if error.code == "NO_PROJECT":
            error.hint = "name a graph file, or change to the project's folder"
        raise
    log.setLevel(logging.ERROR)  # Warnings are this command's to show.
    with redirect_stdout(sys.stderr):  # What the project prints is no part of the result.
        build_graph = project_value("graph", "build_graph")
        flow: object = asyncio.run(call_build_graph(build_graph, settings))

    from fanflow.engine.flow_graph import FlowGraph, graph_model_of
    from fanflow.graphfile.file_graph import checked_file_of

    if not isinstance(flow, FlowGraph):
        message = f"build_graph returned a {type(flow).__name__}, not a fanflow graph"
        hint = "return what GraphBuilder's build() or load_graph() gives"
        raise FlowError(message, code="PROJECT_ERROR", hint=hint, at=last_line_of(build_graph))
    return graph_model_of(flow), checked_file_of(flow)
