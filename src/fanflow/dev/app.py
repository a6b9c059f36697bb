"""The flow's A2A routes with the page beside them, or the page alone while the flow is broken."""

import asyncio
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from starlette.applications import Starlette
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fanflow.dev.description import describe_card, describe_graph, describe_problem
from fanflow.dev.routes import events_route, page_routes, unavailable_route
from fanflow.engine.flow_graph import FlowGraph, model_of
from fanflow.errors import FlowError, Problem, StorageError
from fanflow.graphfile.file_graph import reading_of
from fanflow.log import log
from fanflow.runs.invoke import BuildGraph
from fanflow.runs.service import Service
from fanflow.server.app import FlowApp
from fanflow.server.card import Card
from fanflow.settings import Settings


class DevApp:
    """Call `load` or `break_with` before serving it. `report` is told of each error."""

    def __init__(self, report: Callable[[Problem], None]) -> None:
        self._report = report
        self._app: ASGIApp
        self._service: Service | None = None

    def load(self, build_graph: BuildGraph, card: Card, settings: Settings) -> None:
        # Ctrl-C waits for no run, and the card leads here and not to a deployment.
        settings = settings.model_copy(update={"drain_seconds": 0, "public_url": None})
        self._app = FlowApp(build_graph, card, settings, local_routes=partial(self._routes, card))

    def break_with(self, problems: Sequence[Problem]) -> None:
        for problem in problems:
            self._report(problem)
        routes = [*page_routes(_description(problems)), unavailable_route(problems)]
        self._app = Starlette(routes=routes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._start()
            receive = partial(self._after_runs, receive)
        await self._app(scope, receive, send)

    async def _start(self) -> None:
        if isinstance(self._app, FlowApp):
            try:
                await self._app.started()
                log.info("the flow is ready")
            except FlowError as error:
                self.break_with(error.problems)

    def _routes(self, card: Card, graph: FlowGraph, service: Service) -> list[BaseRoute]:
        self._service = service
        reading = reading_of(graph)
        description = _description(
            reading.warnings if reading else [],
            card=describe_card(card, service.settings),
            graph=describe_graph(model_of(graph)),
        )
        return [*page_routes(description), events_route(service)]

    async def _after_runs(self, receive: Receive) -> Message:
        """At a reload, the runs under way finish here, on the code that they began with."""
        message = await receive()
        with suppress(StorageError):
            while message["type"] == "lifespan.shutdown" and await self._has_runs():  # noqa: ASYNC110
                await asyncio.sleep(0.1)
        return message

    async def _has_runs(self) -> bool:
        return bool(self._service and await self._service.dispatcher.has_runs())


def _description(problems: Sequence[Problem], **flow: object) -> dict[str, Any]:
    """The page knows by `version` that there has been a reload."""
    return {"version": uuid.uuid4().hex, "problems": [*map(describe_problem, problems)], **flow}
