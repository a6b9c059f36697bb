"""`flow graph`: check, draw or compile a graph, without running it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fanflow.cli.console import out, show_problem
from fanflow.errors import FlowError, Problem, UsageError

if TYPE_CHECKING:
    from fanflow.graph.model import GraphModel
    from fanflow.graphfile.format.outline import Outline
    from fanflow.graphfile.read import CheckedFile

graph = typer.Typer(help="Check, draw or compile a graph.", no_args_is_help=True)

FileOrProject = Annotated[
    Path | None,
    typer.Argument(help="A YAML or compiled graph file. Defaults to the project's graph."),
]


class Format(StrEnum):
    """The formats in which `flow graph show` can draw a graph."""

    text = "text"
    mermaid = "mermaid"


@graph.command()
def validate(
    file: FileOrProject = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the problems as JSON.")] = False,
) -> None:
    """Check a graph, and report all its problems."""
    if as_json:
        return _validate_as_json(file)
    model, checked = _load_model(file)
    for warning in _warnings(model, checked):
        show_problem(warning)
    out.print(f"{checked.outline.file.id if checked else 'The graph'} is valid.")
    if summary := _summary(model, checked.outline if checked else None):
        out.print(summary)
    return None


@graph.command()
def show(
    file: FileOrProject = None,
    style: Annotated[Format, typer.Option("--format", help="The output format.")] = Format.text,
) -> None:
    """Draw a graph."""
    from fanflow.graph.drawing.mermaid import draw_mermaid
    from fanflow.graph.drawing.text import draw_text

    model, _ = _load_model(file)
    out.print(draw_mermaid(model) if style is Format.mermaid else draw_text(model, out.width))


@graph.command("compile")
def compile_file(
    file: Annotated[Path, typer.Argument(help="A YAML graph file.")],
    target: Annotated[Path, typer.Option("--out", help="The JSON file to write.")],
) -> None:
    """Write a graph file as normalised JSON, which load_graph can also read."""
    from fanflow.graphfile.format.compiled import write_compiled
    from fanflow.graphfile.read import read_file

    checked = read_file(file)
    if target.exists() and target.samefile(file):
        raise UsageError("--out is the file being compiled", hint="give another name")
    for warning in checked.warnings:
        show_problem(warning)
    write_compiled(checked.outline.file, target)
    out.print(f"Wrote {target}.")


def _validate_as_json(file: Path | None) -> None:
    try:
        problems = _warnings(*_load_model(file))
    except FlowError as error:
        problems = list(error.problems)
    valid = all(problem.severity == "warning" for problem in problems)
    typer.echo(json.dumps({"valid": valid, "problems": list(map(asdict, problems))}, indent=2))
    raise typer.Exit(0 if valid else 1)


def _summary(model: GraphModel, outline: Outline | None) -> str:
    """List a valid graph's state keys and fan-outs, for its author to compare with their intent.

    `outline` is None for a graph that was built in Python.
    """
    sections = {
        "state": list(_describe_state_keys(outline)) if outline else [],
        "groups" if outline else "fan-outs": list(_describe_fan_outs(model, outline)),
    }
    return "\n".join(
        line
        for heading, rows in sections.items()
        if rows
        for line in (f"{heading}:", *(f"  {row}" for row in rows))
    )


def _describe_state_keys(outline: Outline) -> Iterator[str]:
    writers: dict[str, list[str]] = {name: [] for name in outline.file.state_schema}
    for node in outline.file.nodes:
        for name in node.writes_state:
            writers[name].append(node.id)
    for name, key in outline.file.state_schema.items():
        written = ", ".join(writers[name]) or "no node"
        yield f"{name} ({key.type}, {key.merge}): written by {written}"


def _describe_fan_outs(model: GraphModel, outline: Outline | None) -> Iterator[str]:
    from fanflow.graph.fan_outs import find_fan_outs
    from fanflow.graph.model import label

    groups = outline.file.parallel_groups if outline else []
    ids = {join: group.id for group in groups for join in (group.join, group.vote_node)}
    for fan in find_fan_outs(model):
        name = ids.get(fan.join, f"from {label(fan.fork)}")
        heads = (f"{head} (standby)" if head in fan.standbys else head for head in fan.branches)
        yield f"{name}: {', '.join(heads)} -> {label(fan.join)}"


def _warnings(model: GraphModel, checked: CheckedFile | None) -> list[Problem]:
    from fanflow.graph.checks.all import check

    return checked.warnings if checked else check(model)


def _load_model(file: Path | None) -> tuple[GraphModel, CheckedFile | None]:
    """Load the graph in `file`, or else the project's. Also return its checked file, if any."""
    if file is None:
        return _load_project_model()
    if file.suffix == ".py":
        hint = "leave the file out to use the project's own graph"
        raise UsageError(f"{file} is Python, not a graph file", hint=hint)
    from fanflow.graphfile.format.loops import with_loop_exits
    from fanflow.graphfile.format.to_graph import to_graph_model
    from fanflow.graphfile.read import read_file

    checked = read_file(file)
    return with_loop_exits(to_graph_model(checked.outline)), checked


def _load_project_model() -> tuple[GraphModel, CheckedFile | None]:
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
    log.setLevel(logging.ERROR)  # The command prints the warnings itself, so do not log them too.
    with redirect_stdout(sys.stderr):  # Keep the project's own prints out of the command's output.
        build_graph = project_value("graph", "build_graph")
        flow: object = asyncio.run(call_build_graph(build_graph, settings))

    from fanflow.engine.flow_graph import FlowGraph, graph_model_of
    from fanflow.graphfile.file_graph import checked_file_of

    if not isinstance(flow, FlowGraph):
        message = f"build_graph returned a {type(flow).__name__}, not a fanflow graph"
        hint = "return what GraphBuilder's build() or load_graph() gives"
        raise FlowError(message, code="PROJECT_ERROR", hint=hint, at=last_line_of(build_graph))
    return graph_model_of(flow), checked_file_of(flow)
