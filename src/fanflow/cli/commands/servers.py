"""The long-running commands: `flow serve`, `flow mcp`, `flow worker` and `flow dev`."""

import os
import signal
from typing import Annotated

import typer

from fanflow.cli.console import show_problem
from fanflow.errors import FlowError, UsageError
from fanflow.extras import requiring_mcp
from fanflow.project import enter_project, find_project, project_value

Host = Annotated[
    str | None,
    typer.Option(help="The address to listen on.", show_default="FLOW_HOST, or 127.0.0.1"),
]
LoopbackHost = Annotated[
    str | None,
    typer.Option(help="The loopback address to listen on.", show_default="127.0.0.1"),
]
Port = Annotated[
    int | None,
    typer.Option(min=0, max=65535, help="The port.", show_default="FLOW_PORT, or 8000"),
]


def serve(host: Host = None, port: Port = None) -> None:
    """Serve the flow as an A2A agent, and as an OpenAI model."""
    settings = enter_project()

    from fanflow.server.a2a.agent_card import project_card
    from fanflow.server.app import FlowApp
    from fanflow.server.listen import listen

    address = {"host": host or settings.host, "port": settings.port if port is None else port}
    settings = settings.model_copy(update=address)
    build_graph = project_value("graph", "build_graph")
    listen(FlowApp(build_graph, project_card(settings), settings), settings)


def mcp() -> None:
    """Serve the flow as an MCP tool, over standard input and output."""
    settings = enter_project()
    with requiring_mcp("flow mcp"):
        from fanflow.server.mcp.transports import reserve_stdout, serve_stdio

    import asyncio

    from fanflow.server.a2a.agent_card import project_card

    stdout = reserve_stdout()  # This comes first, as importing the project may print.
    build_graph, card = project_value("graph", "build_graph"), project_card(settings)
    # With a handler, Ctrl-C would wait for the thread that reads the input to get another line.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    asyncio.run(serve_stdio(build_graph, card, settings, stdout))


def worker() -> None:
    """Take runs from Temporal, and execute them."""
    settings = enter_project()
    if not settings.temporal_address:
        raise FlowError(
            "FLOW_TEMPORAL_ADDRESS is not set, so there is nowhere to take runs from",
            code="BAD_SETTING",
            hint="set it and FLOW_DATABASE_URL as on the servers; "
            "without Temporal, `flow serve` needs no worker",
        )

    import asyncio

    from fanflow.runs.service import open_flow

    async def work() -> None:
        async with open_flow(build_graph, settings) as service:
            await service.run_worker()

    build_graph = project_value("graph", "build_graph")
    asyncio.run(work())


def dev(host: LoopbackHost = None, port: Port = None) -> None:
    """Serve the flow, reload it on each edit, and show it on a local page."""
    from fanflow.dev.proxy import serve_proxy
    from fanflow.settings import Settings
    from fanflow.urls import is_loopback

    if host is not None and not is_loopback(host := host.strip("[]")):
        raise UsageError(
            f'flow dev asks callers for no key, so it will not listen on "{host}"',
            hint="give 127.0.0.1, ::1 or localhost; for other machines, use `flow serve`",
        )
    os.chdir(find_project())
    settings = Settings()  # `.env` is not loaded here, or children would inherit its old values.
    host = host or (settings.host if is_loopback(settings.host) else "127.0.0.1")
    serve_proxy(host, settings.port if port is None else port, show_problem)
