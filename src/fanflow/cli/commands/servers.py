"""`flow serve`.

`flow mcp`.

`flow dev`.

`flow worker`.
"""

import os
import signal
from typing import Annotated

import typer

from fanflow.cli.console import show_problem
from fanflow.errors import FlowError, UsageError
from fanflow.extras import requiring_mcp
from fanflow.log import show_logs
from fanflow.project import enter_project, find_project, flow_name_and_id, project_value

Host = Annotated[
    str | None,
    typer.Option(help="The address to listen on.", show_default="FLOW_HOST, or 127.0.0.1"),
]
Port = Annotated[
    int | None,
    typer.Option(min=0, max=65535, help="The port.", show_default="FLOW_PORT, or 8000"),
]


def serve(host: Host = None, port: Port = None) -> None:
    """Serve the flow as an A2A agent."""
    settings = enter_project()

    from fanflow.server.a2a.agent_card import project_card
    from fanflow.server.app import FlowApp
    from fanflow.server.listen import listen

    place = {"host": host or settings.host, "port": settings.port if port is None else port}
    settings = settings.model_copy(update=place)
    build_graph = project_value("graph", "build_graph")
    listen(FlowApp(build_graph, project_card(settings), settings), settings)


def mcp() -> None:
    """Serve the flow as an MCP tool, over standard input and output."""
    settings = enter_project()
    with requiring_mcp("flow mcp"):
        from fanflow.server.mcp.transports import reserve_stdout, serve_stdio

    import asyncio

    from fanflow.server.a2a.agent_card import project_card

    wire = reserve_stdout()  # Before the project is imported, which may print.
    build_graph, card = project_value("graph", "build_graph"), project_card(settings)
    # Handled, it would wait for the thread that reads the input, and so for another line.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    asyncio.run(serve_stdio(build_graph, card, settings, wire))


def worker() -> None:
    """Take runs from Temporal, and carry them out."""
    settings = enter_project()
    if not settings.temporal_address:
        raise FlowError(
            "FLOW_TEMPORAL_ADDRESS is not set, so there is nowhere to take runs from",
            code="BAD_SETTING",
            hint="set it and FLOW_DATABASE_URL as on the servers; "
            "without Temporal, `flow serve` needs no worker",
        )

    import asyncio

    from fanflow.runs.identity import identity_of
    from fanflow.runs.invoke import load_flow
    from fanflow.runs.service import open_service

    async def work() -> None:
        graph = await load_flow(build_graph, settings)
        show_logs()
        flow = identity_of(*flow_name_and_id(), settings)
        async with open_service(graph, flow, settings) as service:
            await service.work()

    build_graph = project_value("graph", "build_graph")
    asyncio.run(work())


LoopbackHost = Annotated[
    str | None,
    typer.Option(help="The loopback address to listen on.", show_default="127.0.0.1"),
]


def dev(host: LoopbackHost = None, port: Port = None) -> None:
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
