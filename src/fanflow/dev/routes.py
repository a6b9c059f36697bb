"""What the page needs that A2A does not give: its files, the graph, and an ended run's events."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, RedirectResponse, Response
from starlette.routing import Route

from fanflow.errors import Problem, StorageError
from fanflow.events import Chunk
from fanflow.runs.run import LOCAL
from fanflow.runs.service import NoSuchRun, Service

FILES = {file.name: file for file in Path(__file__).with_name("page").iterdir()}
# Not guessed: some Windows machines call a script text/plain, and the browser then refuses it.
MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


def page_routes(description: Mapping[str, object]) -> list[Route]:
    return [
        Route("/", RedirectResponse("/dev"), methods=["GET"]),
        Route("/dev", _file),
        Route("/dev/page/{name}", _file),
        Route("/dev/flow", _Json(description), methods=["GET"]),
    ]


async def _file(request: Request) -> Response:
    if file := FILES.get(request.path_params.get("name", "index.html")):
        return FileResponse(file, media_type=MEDIA_TYPES.get(file.suffix))
    raise HTTPException(404)


def events_route(service: Service) -> Route:
    """In the same shape as the data parts of the run's stream."""

    async def events(request: Request) -> Response:
        try:
            stored = await service.events(LOCAL, request.path_params["id"])
        except NoSuchRun as error:
            return _error(404, str(error))
        except StorageError as error:
            return _error(503, str(error))
        progress = [each for each in stored if not isinstance(each.event, Chunk)]
        return _Json([{**vars(each.event), "time": each.time} for each in progress])

    return Route("/dev/runs/{id}/events", events)


def unavailable_route(problems: Sequence[Problem]) -> Route:
    """For the callers of a flow that cannot be loaded."""
    return Route("/{path:path}", _error(503, "\n".join(map(str, problems))))


def _error(status: int, message: str) -> Response:
    return _Json({"error": {"code": status, "message": message}}, status)


class _Json(Response):
    """In ASCII, as an agent's text may hold half a surrogate pair, which UTF-8 cannot."""

    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return json.dumps(content).encode()
