"""A flow as an ASGI app."""

import asyncio
import gc
import signal
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import cache, partial

from starlette.applications import Starlette
from starlette.routing import BaseRoute
from starlette.types import Receive, Scope, Send

from fanflow.engine.flow_graph import FlowGraph, served_inputs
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

LocalRoutes = Callable[[FlowGraph, Identity, Service], Sequence[BaseRoute]]

# A loop refers to its tasks weakly. One that is collected while it waits is closed with no way to
# await its clean-up, and what that leaves behind can keep `asyncio.run` from returning.
_lifetime_tasks: set[asyncio.Task[None]] = set()


def create_app(build_graph: BuildGraph, card: Card) -> "FlowApp":
    """The ASGI app that serves a flow over A2A. It puts `.env` in force, and reads the settings."""
    settings = None
    with suppress(FlowError):  # Raised again at start-up, where it is shown without a traceback.
        settings = load_settings()
    return FlowApp(build_graph, card, settings)


class FlowApp:
    """Starts with its lifespan, or else with its first request, as when it is mounted in another.

    Without a lifespan, it shuts down when it is dropped or its event loop ends.

    `local_routes` is for `flow dev`. It adds routes, and makes every caller the local user, who
    needs no key and is shown errors in full and every node's events. Runs stay in this process.
    """

    _lifetime: "_Lifetime | None" = None

    def __init__(
        self,
        build_graph: BuildGraph,
        card: Card,
        settings: Settings | None,
        *,
        local_routes: LocalRoutes | None = None,
    ) -> None:
        self._open = partial(_open_app, build_graph, card, settings, local_routes)

    def __del__(self) -> None:
        if self._lifetime:
            self._lifetime.end_soon()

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
        lifetime = self._lifetime
        assert lifetime
        # A server waits for its open requests before it ends the lifespan, and they wait for runs.
        with on_signals(lifetime.draining.set, signal.SIGTERM, signal.SIGINT):
            await send({"type": "lifespan.startup.complete"})
            await receive()
        lifetime.end_soon()
        await lifetime.task
        await send({"type": "lifespan.shutdown.complete"})

    async def started(self) -> Starlette:
        """Start, if that is yet to be done, or raise why it cannot be."""
        if self._lifetime is None or self._lifetime.task.done():
            self._lifetime = _Lifetime(self._open())
        return await asyncio.shield(self._lifetime.ready)


class _Lifetime:
    """The task that keeps an app's service open. A reference to the app would keep both alive."""

    def __init__(self, opened: AbstractAsyncContextManager[tuple[Starlette, Service]]) -> None:
        self.ready: asyncio.Future[Starlette] = asyncio.get_running_loop().create_future()
        self.draining, self._ended = asyncio.Event(), asyncio.Event()
        self.task = asyncio.create_task(self._keep_open(opened))
        _lifetime_tasks.add(self.task)
        self.task.add_done_callback(_lifetime_tasks.discard)

    def end_soon(self) -> None:
        """Drain and close the service. Any thread may call this, as garbage is collected in any."""
        with suppress(RuntimeError):  # The loop has closed.
            for event in (self.draining, self._ended):
                self.task.get_loop().call_soon_threadsafe(event.set)

    async def _keep_open(
        self, opened: AbstractAsyncContextManager[tuple[Starlette, Service]]
    ) -> None:
        try:
            async with opened as (app, service):
                self.ready.set_result(app)
                await self.draining.wait()
                await service.dispatcher.drain()
                await self._ended.wait()
        except Exception as error:
            if self.ready.done():
                raise
            self.ready.set_exception(error)


@asynccontextmanager
async def _open_app(
    build_graph: BuildGraph, card: Card, settings: Settings | None, local_routes: LocalRoutes | None
) -> AsyncIterator[tuple[Starlette, Service]]:
    settings = settings or load_settings()
    if is_local := bool(local_routes):
        local = {"api_keys": (), "allow_anonymous": False, "temporal_address": None}
        settings = settings.model_copy(update=local)
    described = agent_card(card, settings)
    graph = await load_flow(build_graph, settings)
    show_logs()
    for warning in misspelt_settings():
        log.warning("%s", warning)
    flow = identity_of(described.name, card.id, settings)
    opened = open_service(graph, flow, settings, wants_drafts=is_local, inputs=served_inputs(graph))
    async with opened as service, service.serving():
        routes = [
            *(local_routes(graph, flow, service) if local_routes else ()),
            *routes_of(service, described, local=is_local),
        ]
        _spare_the_collector()
        yield Starlette(routes=routes), service


@cache
def _spare_the_collector() -> None:
    """Neither what is loaded by now, nor a run under way, is worth searching again and again."""
    gc.collect()
    gc.freeze()
    if 0 < gc.get_threshold()[0] < OBJECTS_BETWEEN_COLLECTIONS:
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS, 1, 1)  # Or old garbage would pile up.
