"""`flow serve`."""

from typing import Annotated

import typer

from fanflow.project import enter_project, project_value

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
