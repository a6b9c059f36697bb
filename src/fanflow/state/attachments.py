"""The files and data that come with a request. A file is held as a dict, never as a path."""

import mimetypes
from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias, TypedDict

from fanflow.errors import FlowError

MAX_FILE_BYTES = 20 * 2**20  # In base64, this still fits the 32 MiB limit on a reply.
_OCTET_STREAM = "application/octet-stream"

File: TypeAlias = dict[str, str]
"""A file: either `base64` or `url`, with `filename` and `media_type` if they are known."""
GivenFiles: TypeAlias = Iterable[Path | Mapping[str, str]]
"""A user's `files` argument, which `as_files` checks and converts."""


class Attachments(TypedDict):
    """The data and files of a request, named as the call helpers' keyword arguments."""

    data: Any
    files: list[File]


def attachments(state: Mapping[str, Any]) -> Attachments:
    """Return the request's `data` and `files`.

    To pass them on, write `call_llm(MODEL, text, **attachments(state))`.
    """
    metadata = state.get("metadata") or {}
    data = metadata.get("data")
    return {"data": None if data == {} else data, "files": list(metadata.get("files") or ())}


def as_files(given: GivenFiles | None) -> list[File]:
    """Return a user's `files` argument as Files, reading each Path and checking each dict."""
    if isinstance(given, str | Path | Mapping):
        raise _bad_file("`files` must be a list", 'write it as in files=[Path("report.pdf")]')
    return [
        read_file(each) if isinstance(each, Path) else _checked_file(each) for each in given or ()
    ]


def read_file(path: Path) -> File:
    """Read a file from disk. Raise BAD_FILE if it is unreadable or too large."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise _bad_file(f"cannot read {path}: {error.strerror}", "check its path") from None
    if len(content) > MAX_FILE_BYTES:
        raise _bad_file(
            f"{path} is over {MAX_FILE_BYTES // 2**20} MiB", "send a smaller file, or a part of it"
        )
    name = path.name.encode(errors="replace").decode()
    media_type = media_type_of({"filename": name})
    # Many source files have no registered type, and some agents drop a file that has none.
    if not media_type:
        media_type = _OCTET_STREAM if b"\0" in content else "text/plain"
    return {"filename": name, "media_type": media_type, "base64": b64encode(content).decode()}


def media_type_of(file: Mapping[str, str]) -> str:
    """Return a file's declared media type, or else a guess from its name. It may be empty."""
    given = file.get("media_type", "").partition(";")[0].strip().lower()
    if given not in ("", _OCTET_STREAM):
        return given
    name = file.get("filename") or file.get("url", "")
    media_type, compression = mimetypes.guess_type(name.partition("?")[0], strict=False)
    return given if compression else media_type or given


def file_name_of(file: Mapping[str, str]) -> str:
    """Return a name to show for a file."""
    return file.get("filename") or file.get("url") or "unnamed"


def file_size_of(file: File) -> int:
    """Return the size in bytes of a file that has `base64`."""
    return len(file["base64"].rstrip("=")) * 3 // 4


def files_of(output: Mapping[str, Any]) -> list[File]:
    """Return an answer's files. Anything else that a user put under `files` is ignored."""
    files = output.get("files")
    return [dict(each) for each in files if _is_file(each)] if isinstance(files, list) else []


def split_files(data: Any) -> tuple[Any, list[File]]:
    """Return JSON data with a size in place of each file's content, and those files."""
    files: list[File] = []

    def without_content(value: Any, key: str = "") -> Any:
        if isinstance(value, list):
            return [without_content(each, key) for each in value]
        if not isinstance(value, dict):
            return value
        is_declared = key == "files" or value.keys() & {"filename", "media_type"}
        if is_declared and "base64" in value and _is_file(value):
            files.append(value)
            rest = {name: each for name, each in value.items() if name != "base64"}
            return rest | {"bytes": file_size_of(value)}
        return {name: without_content(each, name) for name, each in value.items()}

    return without_content(data), files


def _is_file(given: object) -> bool:
    if not (isinstance(given, Mapping) and given.keys() & {"base64", "url"}):
        return False
    return all(isinstance(value, str) for value in given.values())


def _checked_file(given: Mapping[str, str]) -> File:
    if isinstance(given, Mapping):
        given = {key: value for key, value in given.items() if value is not None}
    if not _is_file(given):
        hint = "give a pathlib.Path, or a dict of strings with `base64` or `url`"
        raise _bad_file(f"a file cannot be given as this {type(given).__name__}", hint)
    try:
        # Without `validate`, other characters are skipped, and the file's bytes come out wrong.
        b64decode("".join(given.get("base64", "").split()), validate=True)
    except ValueError:
        problem = f"the `base64` of the file {file_name_of(given)} is not base64"
        raise _bad_file(problem, "encode its bytes in base64, or give a pathlib.Path") from None
    return dict(given)


def _bad_file(problem: str, hint: str) -> FlowError:
    return FlowError(problem, code="BAD_FILE", hint=hint)
