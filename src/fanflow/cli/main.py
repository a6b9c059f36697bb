"""The `flow` command: choose a subcommand, and turn its errors into an exit status."""

import atexit
import gc
import io
import sys
from difflib import get_close_matches
from importlib import import_module
from typing import Annotated

import typer

from fanflow.cli.console import out, show_problem
from fanflow.errors import FlowError, UsageError

# Each command is a function or a Typer group, in `commands/NAME.py` or `commands/servers.py`.
COMMANDS = (
    "new",
    "templates",
    "run",
    "eval",
    "batch",
    "serve",
    "mcp",
    "dev",
    "worker",
    "branch",
    "merge",
    "graph",
    "doctor",
    "update",
)
SERVERS = ("serve", "mcp", "dev", "worker")
MISTAKEN_FOR = {
    "help": "--help",
    "version": "--version",
    "init": "new",
    "create": "new",
    "evaluate": "eval",
    **{word: f"branch {word}" for word in ("add", "remove")},
    **{word: f"graph {word}" for word in ("validate", "show", "compile")},
}
CREATION_FLAGS = {"--template", "-t", "--runtime-source", "--branch", "--description"}


def main() -> None:
    """Run the command in `sys.argv`. Wrong usage exits with 2, and any other error with 1."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        args = _with_command(sys.argv[1:])
        if args[0] not in SERVERS:
            _defer_garbage_collection()
        _app(args[0])(args, prog_name="flow")
    except FlowError as error:
        for problem in error.problems:
            show_problem(problem)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)


def _defer_garbage_collection() -> None:
    """Collect garbage rarely, and not at exit: it takes a quarter of a short command's time."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def _with_command(args: list[str]) -> list[str]:
    """Expand `flow NAME` to `flow new NAME`, unless NAME looks like a mistyped command."""
    if not args:
        return ["new"]
    first = args[0]
    if first in (*COMMANDS, "--help", "-h", "--version"):
        return args
    creating = any(arg.partition("=")[0] in CREATION_FLAGS for arg in args)
    if not creating and (command := _near_command(first)):
        raise UsageError(
            f'there is no command "{first}"',
            hint=f"did you mean `flow {command}`? To create a project, run `flow new {first}`",
        )
    return ["new", *args]


def _near_command(word: str) -> str | None:
    word = word.lower()
    near = [
        *get_close_matches(word, COMMANDS, n=1, cutoff=0.75),
        *(command for command in COMMANDS if sorted(command) == sorted(word)),
    ]
    return MISTAKEN_FOR.get(word) or next(iter(near), None)


def _app(wanted: str) -> typer.Typer:
    """Build the app. If `wanted` is a command, only its module is imported, to start quickly."""
    app = typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    app.callback()(_flow)
    for name in [wanted] if wanted in COMMANDS else COMMANDS:
        module = "servers" if name in SERVERS else name
        command = getattr(import_module(f"fanflow.cli.commands.{module}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def _show_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        out.print(f"fanflow {version('fanflow')}")
        raise typer.Exit


def _flow(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Create, grow and run flows in which several agents answer one request at once.

    `flow` alone starts the wizard, and `flow NAME` is short for `flow new NAME`.
    """
