"""Lists a run's files and artifacts as links for the page, and serves their content."""

from base64 import b64decode
from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import islice
from typing import Any
from urllib.parse import quote

from rich.filesize import decimal
from starlette.responses import FileResponse, Response

from fanflow.dev.responses import error_reply
from fanflow.events import NodeEvent, TimedEvent
from fanflow.runs.run import Run
from fanflow.state.attachments import (
    File,
    file_name_of,
    file_size_of,
    media_type_of,
    split_files,
)
from fanflow.urls import is_http_url

MAX_ARTIFACTS = 200
IMAGE_TYPES = {"image/gif", "image/jpeg", "image/png", "image/webp"}
TEXT_TYPES = ("text/", "application/json", "application/yaml", "application/xml", "image/svg")


def describe_file(file: File, run: Run) -> dict[str, Any]:
    """Return the name and link of a file that a run received or produced."""
    name = file_name_of(file)
    if "base64" not in file:
        return {"name": name, "href": file["url"] if is_http_url(file["url"]) else None}
    saved_as = quote(name.replace("/", "_"), errors="replace")
    return {
        "name": name,
        "href": f"/dev/runs/{run.id}/files/{_key_of(file)}/{saved_as if name.strip('.') else '_'}",
        "size": decimal(file_size_of(file)),
        "isPicture": media_type_of(file) in IMAGE_TYPES,
    }


def describe_artifacts(run: Run) -> list[dict[str, Any]]:
    """Return the name and link of each file in the run's artifact folder, up to a limit."""
    paths = (path for path in run.artifacts.rglob("*") if path.is_file())
    names = [path.relative_to(run.artifacts).as_posix() for path in islice(paths, MAX_ARTIFACTS)]
    return [
        {"name": name, "href": f"/dev/runs/{run.id}/artifacts/{quote(name, errors='replace')}"}
        for name in sorted(names)
    ]


def file_reply(run: Run, events: Sequence[TimedEvent], key: str) -> Response:
    """Serve the run's file whose content hashes to `key`."""
    for file in _files_in(run, events):
        if "base64" in file and _key_of(file) == key:
            try:
                return Response(b64decode(file["base64"]), media_type=_safe_media_type(file))
            except ValueError:
                return error_reply(422, "the file's `base64` is not base64")
    return error_reply(404, "the run has no such file")


def artifact_reply(run: Run, name: str) -> Response:
    """Serve a file from the run's artifact folder, and never from outside it."""
    folder = run.artifacts.resolve()
    if (
        "\0" not in name
        and (path := (folder / name).resolve()).is_relative_to(folder)
        and path.is_file()
    ):
        return FileResponse(path, media_type=_safe_media_type({"filename": name}))
    return error_reply(404, "the run has no such artifact")


def _files_in(run: Run, events: Sequence[TimedEvent]) -> Iterator[File]:
    for message in run.messages:
        yield from message.files + split_files(message.data)[1]
    yield from split_files(run.output)[1]
    for timed in events:
        if isinstance(timed.event, NodeEvent) and (details := timed.event.details):
            yield from split_files(details)[1] + details.get("data_files", [])


def _key_of(file: File) -> str:
    content = f"{media_type_of(file)} {file['base64']}"
    return sha256(content.encode(errors="replace")).hexdigest()[:16]


def _safe_media_type(file: File) -> str:
    """Return a safe media type. HTML or a script could run the flow from the page's origin."""
    kind = media_type_of(file)
    if kind in IMAGE_TYPES:
        return kind
    return "text/plain" if kind.startswith(TEXT_TYPES) else "application/octet-stream"
