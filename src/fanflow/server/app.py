"""A flow as an ASGI app."""

import asyncio
import gc
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache

from starlette.applications import Starlette
from starlette.routing import BaseRoute
from starlette.types import Receive, Scope, Send

from fanflow.engine.flow_graph import FlowGraph
from fanflow.errors import FlowError
from fanflow.log import log, show_logs
from fanflow.runs.background import on_signals
from fanflow.runs.identity import Identity, identity_of
from fanflow.runs.invoke import BuildGraph, load_flow
from fanflow.runs.service import Service, open_service
from fanflow.server.a2a.agent_card import agent_card
from fanflow.server.card import Card
from fanflow.server.routes import routes_of
from fanflow.settings import Settings, load_settings, misspelt_settings

OBJECTS_BETWEEN_COLLECTIONS = 20_000


def create_app(build_graph: BuildGraph, card: Card) -> "FlowApp":
    """The ASGI app that serves a flow over A2A. It puts `.env` in force, and reads the settings."""
    settings = None
    with suppress(FlowError):  # Raised again at start-up, where it is shown without a traceback.
        settings = load_settings()
    return FlowApp(build_graph, card, settings)


class FlowApp:
    """Starts with its lifespan, or else with its first request, as when it is mounted in another.

    `local_routes` is for `flow dev`. It adds routes, and makes every caller the local user, who
    needs no key and is shown errors in full and every node's events. Runs stay in this process.
    """

    def __init__(
        self,
        build_graph: BuildGraph,
        card: Card,
        settings: Settings | None,
        *,
        local_routes: Callable[[FlowGraph, Identity, Service], Sequence[BaseRoute]] | None = None,
    ) -> None:
        self._build_graph = build_graph
        self._card = card
        self._settings = settings
        self._local_routes = local_routes
        self._life: asyncio.Task[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._lifespan(receive, send)
        else:
            await (await self.started())(scope, receive, send)

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        try:
            await self.started()
        except Exception as error:
            if not isinstance(error, FlowError):
                log.exception("could not start")
            problems = error.problems if isinstance(error, FlowError) else ()
            await send(
                {"type": "lifespan.startup.failed", "message": "\n".join(map(str, problems))}
            )
            return
        # A server waits for its open requests before it ends the lifespan, and they wait for runs.
        with on_signals(self._ending.set, signal.SIGTERM, signal.SIGINT):
            await send({"type": "lifespan.startup.complete"})
            await receive()
        assert self._life
        self._ending.set()
        self._ended.set()
        await self._life
        await send({"type": "lifespan.shutdown.complete"})

    async def started(self) -> Starlette:
        """Start, if that is yet to be done, or raise why it cannot be."""
        if self._life is None or self._life.done():
            self._ready: asyncio.Future[Starlette] = asyncio.get_running_loop().create_future()
            self._ending, self._ended = asyncio.Event(), asyncio.Event()
            self._life = asyncio.create_task(self._live())
        return await asyncio.shield(self._ready)

    async def _live(self) -> None:
        try:
            await self._serve()
        except Exception as error:
            if self._ready.done():
                raise
            self._ready.set_exception(error)

    async def _serve(self) -> None:
        settings = self._settings or load_settings()
        if is_local := bool(self._local_routes):
            local = {"api_keys": (), "allow_anonymous": False, "temporal_address": None}
            settings = settings.model_copy(update=local)
        card = agent_card(self._card, settings)
        graph = await load_flow(self._build_graph, settings)
        show_logs()
        for warning in misspelt_settings():
            log.warning("%s", warning)
        flow = identity_of(card.name, self._card.id, settings)
        opened = open_service(graph, flow, settings, wants_drafts=is_local)
        async with opened as service, service.serving():
            routes = [
                *(self._local_routes(graph, flow, service) if self._local_routes else ()),
                *routes_of(service, card, local=is_local),
            ]
            _spare_the_collector()
            self._ready.set_result(Starlette(routes=routes))
            await self._ending.wait()
            await service.dispatcher.drain()
            await self._ended.wait()


@cache
def _spare_the_collector() -> None:
    """Neither what is loaded by now, nor a run under way, is worth searching again and again."""
    gc.collect()
    gc.freeze()
    if 0 < gc.get_threshold()[0] < OBJECTS_BETWEEN_COLLECTIONS:
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS, 1, 1)  # Or old garbage would pile up.
