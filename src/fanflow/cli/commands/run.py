"""`flow run`."""

import logging
import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from fanflow.cli.console import warn
from fanflow.errors import UsageError
from fanflow.log import log
from fanflow.project import enter_project, project_value


def run(
    question: Annotated[
        str, typer.Argument(metavar="QUESTION", help="What to ask. `-` reads standard input.")
    ],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the whole output as JSON.")
    ] = False,
    thread: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Continue this conversation, or answer its question."),
    ] = None,
) -> None:
    """Run the flow once, and print its answer."""
    settings = enter_project()
    text = _text_of(question)

    import asyncio

    from fanflow.cli.conversation import converse, show_ending

    log.addHandler(_Warnings(logging.WARNING))
    # What a node prints is not the result. That is shown before the loop closes, which waits for
    # the agents that lost a race to be told.
    result = sys.stdout
    with redirect_stdout(sys.stderr), asyncio.Runner() as loop:
        build_graph = project_value("app.graph", "build_graph")
        ended = loop.run(converse(build_graph, settings, text, thread))
        with redirect_stdout(result):
            show_ending(ended, settings, as_json=as_json)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(self.format(record))


def _text_of(question: str) -> str:
    try:
        given = sys.stdin.buffer.read() if question == "-" else question.encode()
        text = given.decode("utf-8-sig").replace("\r\n", "\n").rstrip("\n")
    except UnicodeError:
        raise UsageError("the question is not UTF-8 text", hint="save it as UTF-8") from None
    if not text.strip():
        raise UsageError("the question is empty", hint='ask something, as in `flow run "hello"`')
    return text
