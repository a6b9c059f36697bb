"""The routes through which the page reads runs. A2A would round numbers, and leave much out."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from fanflow.dev.files import artifact_reply, file_reply
from fanflow.dev.responses import Json, error_reply
from fanflow.dev.runs import (
    Caveats,
    caveats_of,
    describe_event,
    describe_run,
    describe_usage,
    summarise,
)
from fanflow.errors import StorageError
from fanflow.events import BranchEvent, NodeEvent
from fanflow.runs.run import ACTIVE, LOCAL, Run, Selection
from fanflow.runs.service import NoSuchRun, Service
from fanflow.server.guard import Endpoint

ALL = Selection(LOCAL)
UNFINISHED = Selection(LOCAL, states=(*ACTIVE, "paused"))


class RunRoutes:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._caveats: dict[str, Caveats] = {}  # Those of a run take all its events to find.
        self.routes: list[BaseRoute] = [
            Route("/dev/runs", _explained(self._list)),
            Route("/dev/runs/{id}", _explained(self._news)),
            Route("/dev/runs/{id}/events", _explained(self._events)),
            Route("/dev/runs/{id}/files/{key}/{name:path}", _explained(self._file)),
            Route("/dev/runs/{id}/artifacts/{name:path}", _explained(self._artifact)),
        ]

    async def _list(self, request: Request) -> Response:
        """The latest `count` and all that are unfinished, unless they are as at `stamp`."""
        service, count = self._service, _number(request, "count")
        total = await service.count(ALL)
        stamp = f"{count} {total} {[run.updated for run in await service.list(ALL, 1)]}"
        if stamp == request.query_params.get("stamp"):
            return Json(None)
        listed = [*await service.list(ALL, count), *await service.list(UNFINISHED, total)]
        runs = {run.id: summarise(run, await self._caveats_of(run)) for run in listed}
        return Json({"stamp": stamp, "total": total, "runs": list(runs.values())})

    async def _news(self, request: Request) -> Response:
        """Its events from `after` on, and the run itself unless the page has this `revision`."""
        run = await self._run(request)  # First: by the time it has ended, its events are stored.
        events, after = await self._service.events(run, _number(request, "after"))
        news: dict[str, Any] = {
            "events": [describe_event(each, run) for each in events],
            "after": after,
            "usage": describe_usage(run),
        }
        if str(run.revision) != request.query_params.get("revision"):
            news["run"] = describe_run(run, await self._caveats_of(run))
        return Json(news)

    async def _events(self, request: Request) -> Response:
        """For programs, and not the page: in the shape of the data parts of the run's stream."""
        events, _ = await self._service.events(await self._run(request))
        progress = (each for each in events if isinstance(each.event, NodeEvent | BranchEvent))
        return Json([each.as_progress() for each in progress])

    async def _file(self, request: Request) -> Response:
        run = await self._run(request)
        events, _ = await self._service.events(run)
        return file_reply(run, events, request.path_params["key"])

    async def _artifact(self, request: Request) -> Response:
        return artifact_reply(await self._run(request), request.path_params["name"])

    async def _run(self, request: Request) -> Run:
        return await self._service.get(LOCAL, request.path_params["id"])

    async def _caveats_of(self, run: Run) -> Caveats:
        if run.state == "completed" and run.id not in self._caveats:
            events, _ = await self._service.events(run)
            self._caveats[run.id] = caveats_of(run.output or {}, [each.event for each in events])
        return self._caveats.get(run.id, Caveats())


def _number(request: Request, name: str) -> int:
    given = request.query_params.get(name, "")
    return int(given[:15]) if given.isdecimal() else 0


def _explained(endpoint: Endpoint) -> Endpoint:
    async def answer(request: Request) -> Response:
        try:
            return await endpoint(request)
        except NoSuchRun as error:
            return error_reply(404, str(error))
        except StorageError as error:
            return error_reply(503, str(error))

    return answer
