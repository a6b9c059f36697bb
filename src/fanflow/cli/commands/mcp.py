"""`flow mcp`."""

import signal

from fanflow.extras import needing_mcp
from fanflow.project import enter_project, project_value


def mcp() -> None:
    """Serve the flow as an MCP tool, over standard input and output."""
    settings = enter_project()
    with needing_mcp("flow mcp"):
        from fanflow.server.mcp.stdio import serve_stdio, taken_stdout

    import asyncio

    from fanflow.server.a2a.agent_card import project_card

    wire = taken_stdout()  # Before the project is imported, which may print.
    build_graph, card = project_value("graph", "build_graph"), project_card(settings)
    # Handled, it would wait for the thread that reads the input, and so for another line.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    asyncio.run(serve_stdio(build_graph, card, settings, wire))
