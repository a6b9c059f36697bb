"""`flow dev`."""

import os
from typing import Annotated

import typer

from fanflow.cli.commands.servers import Port
from fanflow.cli.console import show_problem
from fanflow.errors import UsageError
from fanflow.project import find_project

Host = Annotated[
    str | None,
    typer.Option(help="The loopback address to listen on.", show_default="127.0.0.1"),
]


def dev(host: Host = None, port: Port = None) -> None:
    """Serve the flow, reload it on each edit, and show it on a local page."""
    from fanflow.dev.proxy import serve_front
    from fanflow.settings import Settings
    from fanflow.urls import is_loopback

    if host is not None and not is_loopback(host := host.strip("[]")):
        raise UsageError(
            f'flow dev asks callers for no key, so it will not listen on "{host}"',
            hint="give 127.0.0.1, ::1 or localhost; for other machines, use `flow serve`",
        )
    os.chdir(find_project())
    settings = Settings()  # `.env` is not put in force here, or its first values would stick.
    host = host or (settings.host if is_loopback(settings.host) else "127.0.0.1")
    serve_front(host, settings.port if port is None else port, show_problem)
