"""Serving the tool over standard input and output, to the program that started this one."""

import os
import sys
from typing import TextIO

import anyio
from mcp.server.stdio import stdio_server

from fanflow.engine.flow_graph import served_inputs
from fanflow.log import show_logs
from fanflow.runs.identity import identity_of
from fanflow.runs.invoke import BuildGraph, load_flow
from fanflow.runs.run import LOCAL
from fanflow.runs.service import open_service
from fanflow.server.a2a.agent_card import agent_card
from fanflow.server.card import Card
from fanflow.server.mcp.tool import server_of
from fanflow.settings import Settings


def reserve_stdout() -> TextIO:
    """For the protocol alone. Whatever is printed from now on goes to standard error."""
    wire = os.fdopen(os.dup(1), "w", encoding="utf-8", newline="\n")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return wire


async def serve_stdio(
    build_graph: BuildGraph, card: Card, settings: Settings, wire: TextIO
) -> None:
    """Until the input ends. As with `flow run`, the runs are the local user's, and stay here."""
    described, graph = agent_card(card, settings), await load_flow(build_graph, settings)
    show_logs()
    here = settings.model_copy(update={"temporal_address": None})
    flow = identity_of(described.name, card.id, settings)
    opened = open_service(graph, flow, here, inputs=served_inputs(graph))
    async with opened as service, service.serving():
        server = server_of(service, described, LOCAL)
        async with stdio_server(stdout=anyio.wrap_file(wire)) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
