"""`flow run`, and the reading of its question and data."""

import json
import math
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from fanflow.cli.console import out, show_logged_warnings, writable
from fanflow.errors import UsageError
from fanflow.project import enter_project, project_value

MAX_DATA_DEPTH = 240  # Python 3.14 reads JSON of any depth, and a checkpoint holds 255 levels.


def run(
    question: Annotated[
        str | None,
        typer.Argument(metavar="QUESTION", help="What to ask. `-` reads standard input."),
    ] = None,
    file: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="A file to send with it. Repeat for more."),
    ] = None,
    data: Annotated[str | None, typer.Option(metavar="JSON", help="Data to send with it.")] = None,
    folder: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="Save the answer's files here.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the whole output as JSON.")
    ] = False,
    thread: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Continue this conversation, or answer its question."),
    ] = None,
    max_cost: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="USD",
            help="Start no call once this much is spent.",
            show_default="FLOW_MAX_COST",
        ),
    ] = None,
) -> None:
    """Run the flow once, and print its answer."""
    if not math.isfinite(max_cost or 0):
        raise UsageError(f"--max-cost cannot be {max_cost}", hint="give a number, such as 0.05")
    # Paths are made absolute before the project's root becomes the current folder.
    paths = [each.absolute() for each in file or ()]
    folder = folder and writable(folder.absolute(), "--out")
    settings = enter_project()
    text = _read_question(
        question or "", settings.max_body_bytes, is_needed=not paths and data is None
    )
    value = None if data is None else _parse_data(data)

    import asyncio

    from fanflow.cli.conversation import run_conversation, show_result
    from fanflow.cli.run_output import AnswerText
    from fanflow.runs.run import Message
    from fanflow.state.attachments import read_file

    message = Message(text, value, [read_file(path) for path in paths])
    answer = AnswerText(out)
    streams = answer.is_on_terminal and not as_json
    show_logged_warnings()
    # What a node prints goes to standard error. The result is shown before the loop closes, as
    # closing waits until the agents that lost a race have been told to cancel.
    stdout = sys.stdout
    with redirect_stdout(sys.stderr), asyncio.Runner() as loop:
        build_graph = project_value("graph", "build_graph")
        ended, decisions = loop.run(
            run_conversation(
                build_graph, settings, message, thread, answer, streams=streams, max_cost=max_cost
            )
        )
        with redirect_stdout(stdout):
            show_result(ended, decisions, settings, answer, as_json=as_json, folder=folder)


def _parse_data(data: str) -> Any:
    from fanflow.state.json_values import is_within_depth

    try:
        value = json.loads(data.removeprefix("\ufeff"), parse_constant=str)
        if not is_within_depth(value, MAX_DATA_DEPTH):
            raise RecursionError
        return value
    except json.JSONDecodeError as error:
        problem = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
    except (RecursionError, ValueError):
        problem = "it is nested too deeply, or has too long a number"
    hint = """write it as in --data '{"city": "Oslo"}'; for a file, use --file"""
    raise UsageError(f"--data is not JSON: {problem}", hint=hint)


def _standard_input(max_bytes: int) -> bytes:
    if len(given := sys.stdin.buffer.read(max_bytes + 1)) > max_bytes:
        problem = f"standard input has more than {max_bytes:,} bytes"
        raise UsageError(problem, hint="send less, or raise FLOW_MAX_BODY_BYTES")
    return given


def _read_question(question: str, max_bytes: int, *, is_needed: bool) -> str:
    try:
        given = _standard_input(max_bytes) if question == "-" else question.encode()
        text = given.decode("utf-8-sig").replace("\r\n", "\n").rstrip("\n")
    except UnicodeError:
        raise UsageError("the question is not UTF-8 text", hint="save it as UTF-8") from None
    if is_needed and not text.strip():
        raise UsageError("the question is empty", hint='ask something, as in `flow run "hello"`')
    return text
