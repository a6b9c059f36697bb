"""The routes through which the `flow dev` page reads runs.

The page does not read them over A2A, which rounds large numbers and leaves out many details.
"""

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
from fanflow.runs.run import ACTIVE, LOCAL, Run, RunFilter
from fanflow.runs.service import NoSuchRun, Service
from fanflow.server.guard import Endpoint

ALL = RunFilter(LOCAL)
UNFINISHED = RunFilter(LOCAL, states=(*ACTIVE, "paused"))


class RunRoutes:
    """The routes under `/dev/runs`, which show only the local caller's runs."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._caveats: dict[str, Caveats] = {}  # Cached, as they need all of a run's events.
        self.routes: list[BaseRoute] = [
            Route("/dev/runs", _with_errors(self._list)),
            Route("/dev/runs/{id}", _with_errors(self._updates)),
            Route("/dev/runs/{id}/files/{key}/{name:path}", _with_errors(self._file)),
            Route("/dev/runs/{id}/artifacts/{name:path}", _with_errors(self._artifact)),
        ]

    async def _list(self, request: Request) -> Response:
        """List the latest `count` runs and all unfinished ones, or null if `stamp` is current."""
        service, count = self._service, _number(request, "count")
        total = await service.count(ALL)
        stamp = f"{count} {total} {[run.updated for run in await service.list(ALL, 1)]}"
        if stamp == request.query_params.get("stamp"):
            return Json(None)
        listed = [*await service.list(ALL, count), *await service.list(UNFINISHED, total)]
        runs = {run.id: summarise(run, await self._caveats_of(run)) for run in listed}
        return Json({"stamp": stamp, "total": total, "runs": list(runs.values())})

    async def _updates(self, request: Request) -> Response:
        """Return a run's events past `after`, and the run unless the page has this `revision`."""
        # The run is read first: by the time it has ended, all its events are stored.
        run = await self._run(request)
        events, after = await self._service.events(run, _number(request, "after"))
        updates: dict[str, Any] = {
            "events": [describe_event(each, run) for each in events],
            "after": after,
            "usage": describe_usage(run),
        }
        if str(run.revision) != request.query_params.get("revision"):
            updates["run"] = describe_run(run, await self._caveats_of(run))
        return Json(updates)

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


def _with_errors(endpoint: Endpoint) -> Endpoint:
    async def answer(request: Request) -> Response:
        try:
            return await endpoint(request)
        except NoSuchRun as error:
            return error_reply(404, str(error))
        except StorageError as error:
            return error_reply(503, str(error))

    return answer
