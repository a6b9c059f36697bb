"""What a child serves: the flow's A2A routes, and beside them the page's routes for runs."""

import asyncio
import pickle
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from a2a.types import AgentCard
from starlette.applications import Starlette
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fanflow.dev.description import describe_card, describe_graph
from fanflow.dev.responses import LoadOutcome
from fanflow.dev.routes import RunRoutes
from fanflow.engine.builder import GraphBuilder
from fanflow.engine.flow_graph import FlowGraph, graph_model_of
from fanflow.errors import StorageError
from fanflow.graph.model import END, START
from fanflow.graphfile.file_graph import checked_file_of
from fanflow.runs.identity import Identity
from fanflow.runs.invoke import BuildGraph
from fanflow.runs.service import Service, open_service
from fanflow.server.app import FlowApp
from fanflow.server.card import Card
from fanflow.server.routes import routes_of
from fanflow.settings import Settings


@asynccontextmanager
async def flow_app(
    build_graph: BuildGraph, card: Card, settings: Settings
) -> AsyncIterator[tuple[ASGIApp, LoadOutcome]]:
    app = DevApp(build_graph, card, settings)
    await app.flow_app.started()
    yield app, app.outcome


@asynccontextmanager
async def stored_runs_app(
    flow: Identity, settings: Settings
) -> AsyncIterator[tuple[ASGIApp, LoadOutcome]]:
    """Runs can be read and cancelled through it. It carries out none, so any graph will do."""
    graph = GraphBuilder().node("idle", lambda state: {}).edge(START, "idle").edge("idle", END)
    async with open_service(graph.build(), flow, settings) as service:
        service.dispatcher.draining = True  # So it takes up none, but still ends abandoned ones.
        routes = [*RunRoutes(service).routes, *routes_of(service, AgentCard(), local=True)]
        async with service.serving():
            yield Starlette(routes=routes), LoadOutcome()


class DevApp:
    """It has its `outcome` once it has started."""

    def __init__(self, build_graph: BuildGraph, card: Card, settings: Settings) -> None:
        # Ctrl-C waits for no run, and the card leads here and not to a deployment.
        settings = settings.model_copy(update={"drain_seconds": 0, "public_url": None})
        self.flow_app = FlowApp(build_graph, card, settings, local_routes=self._routes)
        self._card = card

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            receive = partial(self._after_runs, receive)
        await self.flow_app(scope, receive, send)

    def _routes(self, graph: FlowGraph, flow: Identity, service: Service) -> list[BaseRoute]:
        self._service, reading = service, checked_file_of(graph)
        self.outcome = LoadOutcome(
            reading.warnings if reading else [],
            description={
                "card": describe_card(self._card, service.settings),
                "graph": describe_graph(graph_model_of(graph)),
                "maxBodyBytes": service.settings.max_body_bytes,
            },
            storage=pickle.dumps((flow, service.settings)),
        )
        return RunRoutes(service).routes

    async def _after_runs(self, receive: Receive) -> Message:
        """At a reload, the runs under way finish here, on the code that they began with."""
        if (message := await receive())["type"] == "lifespan.shutdown":
            with suppress(StorageError):
                while await self._service.dispatcher.has_runs():  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
        return message
