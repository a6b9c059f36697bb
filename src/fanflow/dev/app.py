"""The apps that a child of `flow dev` serves: the flow's routes, and the page's beside them."""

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
from fanflow.engine.flow_graph import graph_model_of
from fanflow.errors import StorageError
from fanflow.graph.model import END, START
from fanflow.graphfile.file_graph import checked_file_of
from fanflow.runs.identity import Identity
from fanflow.runs.invoke import BuildGraph
from fanflow.runs.run import LOCAL
from fanflow.runs.service import Service, open_flow
from fanflow.server.app import FlowApp
from fanflow.server.card import Card
from fanflow.server.routes import create_routes
from fanflow.settings import Settings


@asynccontextmanager
async def flow_app(
    build_graph: BuildGraph, card: Card, settings: Settings
) -> AsyncIterator[tuple[ASGIApp, LoadOutcome]]:
    """Load the flow, and yield its app with the outcome of loading."""
    app = DevApp(build_graph, card, settings)
    await app.flow_app.started()
    yield app, app.outcome


@asynccontextmanager
async def stored_runs_app(
    identity: Identity, settings: Settings
) -> AsyncIterator[tuple[ASGIApp, LoadOutcome]]:
    """Yield an app that can read and cancel runs. It executes none, so it has a dummy graph."""
    graph = GraphBuilder().node("idle", lambda state: {}).edge(START, "idle").edge("idle", END)
    async with open_flow(lambda _: graph.build(), settings, identity) as service:
        service.dispatcher.draining = True  # It then starts no run, but cancels abandoned ones.
        routes = [*RunRoutes(service).routes, *create_routes(service, AgentCard(), anonymous=LOCAL)]
        async with service.serving():
            yield Starlette(routes=routes), LoadOutcome()


class DevApp:
    """The flow's app under `flow dev`. Its `outcome` is set once it has started."""

    def __init__(self, build_graph: BuildGraph, card: Card, settings: Settings) -> None:
        # Ctrl-C must not wait for runs, and the card must name this server and not a deployment.
        settings = settings.model_copy(update={"drain_seconds": 0, "public_url": None})
        self.flow_app = FlowApp(build_graph, card, settings, local_routes=self._routes)
        self._card = card

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            receive = partial(self._receive_after_runs, receive)
        await self.flow_app(scope, receive, send)

    def _routes(self, service: Service) -> list[BaseRoute]:
        self._service, checked_file = service, checked_file_of(service.graph)
        is_stored = service.settings.database_url != "memory"
        self.outcome = LoadOutcome(
            checked_file.warnings if checked_file else [],
            description={
                "card": describe_card(self._card, service.settings),
                "graph": describe_graph(graph_model_of(service.graph)),
                "maxBodyBytes": service.settings.max_body_bytes,
            },
            storage=pickle.dumps((service.identity, service.settings)) if is_stored else None,
            holder=service.holder,
        )
        return RunRoutes(service).routes

    async def _receive_after_runs(self, receive: Receive) -> Message:
        """Hold back the shutdown at a reload, so that runs finish on the code they began with."""
        if (message := await receive())["type"] == "lifespan.shutdown":
            with suppress(StorageError):
                while await self._service.dispatcher.has_runs():  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
        return message
