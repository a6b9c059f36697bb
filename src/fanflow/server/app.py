"""The ASGI app that serves a flow, and its start-up and shutdown."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial

from starlette.applications import Starlette
from starlette.routing import BaseRoute
from starlette.types import Receive, Scope, Send

from fanflow.errors import FlowError
from fanflow.log import log
from fanflow.runs.background import on_signals
from fanflow.runs.identity import identity_of
from fanflow.runs.invoke import BuildGraph
from fanflow.runs.run import ANYONE, LOCAL
from fanflow.runs.service import Service, open_flow
from fanflow.server.a2a.agent_card import agent_card
from fanflow.server.card import Card
from fanflow.server.routes import create_routes
from fanflow.settings import Settings, load_settings

LocalRoutes = Callable[[Service], Sequence[BaseRoute]]

# Keeps these tasks alive, as an event loop refers to its tasks only weakly. A task that is garbage
# collected while it waits cannot await its clean-up, which can keep `asyncio.run` from returning.
_lifetime_tasks: set[asyncio.Task[None]] = set()


def create_app(build_graph: BuildGraph, card: Card) -> "FlowApp":
    """Return the ASGI app that serves a flow over A2A. This loads `.env` and the settings."""
    settings = None
    with suppress(FlowError):  # Raised again at start-up, where it is shown without a traceback.
        settings = load_settings()
    return FlowApp(build_graph, card, settings)


class FlowApp:
    """An ASGI app that serves one flow.

    It starts with its lifespan, or else with its first request, as when it is mounted in another
    app. Without a lifespan, it shuts down when it is dropped or its event loop ends.

    `local_routes` is for `flow dev`. It adds routes, and makes every caller the local one, who
    needs no key. Runs then stay in this process.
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
        # Draining starts at the signal, as the lifespan ends only after the open requests do.
        with on_signals(lifetime.draining.set, signal.SIGTERM, signal.SIGINT):
            await send({"type": "lifespan.startup.complete"})
            await receive()
        lifetime.end_soon()
        await lifetime.task
        await send({"type": "lifespan.shutdown.complete"})

    async def started(self) -> Starlette:
        """Start the flow if need be, and return its routes as an app. Raise if it cannot start."""
        if self._lifetime is None or self._lifetime.task.done():
            self._lifetime = _Lifetime(self._open())
        return await asyncio.shield(self._lifetime.ready)


class _Lifetime:
    """The task that keeps an app's service open.

    It must not refer to the app, which could then never be garbage collected.
    """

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
    settings, is_local = settings or load_settings(), bool(local_routes)
    if is_local:
        settings = settings.model_copy(update={"api_keys": (), "allow_anonymous": False})
    described = agent_card(card, settings)
    identity = identity_of(described.name, card.id, settings)
    opened = open_flow(
        build_graph,
        settings,
        identity,
        served=True,
        use_temporal=not is_local,
        wants_drafts=is_local,
    )
    async with opened as service, service.serving():
        routes = [
            *(local_routes(service) if local_routes else ()),
            *create_routes(service, described, anonymous=LOCAL if is_local else ANYONE),
        ]
        yield Starlette(routes=routes), service
