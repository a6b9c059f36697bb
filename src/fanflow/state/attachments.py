"""The files and data that come with a request. A file is plain data, and never a path."""

import mimetypes
from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias, TypedDict

from fanflow.errors import FlowError

MAX_FILE_BYTES = 20 * 2**20  # As base64, it still fits in the 32 MiB that a reply may have.
_BYTES = "application/octet-stream"

File: TypeAlias = dict[str, str]
"""`base64` or `url`, with `filename` and `media_type` where they are known."""
GivenFiles: TypeAlias = Iterable[Path | Mapping[str, str]]


class Attachments(TypedDict):
    data: Any
    files: list[File]


def attachments(state: Mapping[str, Any]) -> Attachments:
    """The request's `data` and `files`, as in `call_llm(MODEL, text, **attachments(state))`."""
    metadata = state.get("metadata") or {}
    data = metadata.get("data")
    return {"data": None if data == {} else data, "files": list(metadata.get("files") or ())}


def as_files(given: GivenFiles | None) -> list[File]:
    if isinstance(given, str | Path | Mapping):
        raise _invalid("`files` must be a list", 'write it as in files=[Path("report.pdf")]')
    return [read_file(each) if isinstance(each, Path) else _checked(each) for each in given or ()]


def read_file(path: Path) -> File:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise _invalid(f"cannot read {path}: {error.strerror}", "check its path") from None
    if len(content) > MAX_FILE_BYTES:
        raise _invalid(f"{path} is over {MAX_FILE_BYTES // 2**20} MiB", "send a part of it")
    name = path.name.encode(errors="replace").decode()
    # Much source code has no listed type, and some agents drop a file that has none.
    kind = media_type_of({"filename": name}) or (_BYTES if b"\0" in content else "text/plain")
    return {"filename": name, "media_type": kind, "base64": b64encode(content).decode()}


def media_type_of(file: Mapping[str, str]) -> str:
    """As it is given, or else as its name suggests."""
    given = file.get("media_type", "").partition(";")[0].strip().lower()
    if given not in ("", _BYTES):
        return given
    name = file.get("filename") or file.get("url", "")
    kind, compression = mimetypes.guess_type(name.partition("?")[0], strict=False)
    return given if compression else kind or given


def name_of(file: Mapping[str, str]) -> str:
    return file.get("filename") or file.get("url") or "unnamed"


def size_of(file: File) -> int:
    """In bytes, for one that has `base64`."""
    return len(file["base64"].rstrip("=")) * 3 // 4


def files_of(output: Mapping[str, Any]) -> list[File]:
    """An answer's files. Its `files` may also be a user's own key, in any form."""
    files = output.get("files")
    return [dict(each) for each in files if _is_file(each)] if isinstance(files, list) else []


def _is_file(given: object) -> bool:
    if not (isinstance(given, Mapping) and given.keys() & {"base64", "url"}):
        return False
    return all(isinstance(value, str) for value in given.values())


def _checked(given: Mapping[str, str]) -> File:
    if isinstance(given, Mapping):
        given = {key: value for key, value in given.items() if value is not None}
    if not _is_file(given):
        hint = "give a pathlib.Path, or a dict of texts with `base64` or `url`"
        raise _invalid(f"a file cannot be given as this {type(given).__name__}", hint)
    try:
        b64decode(given.get("base64", ""))
    except ValueError:
        problem = f"the `base64` of the file {name_of(given)} is not base64"
        raise _invalid(problem, "encode its bytes, or give a pathlib.Path") from None
    return dict(given)


def _invalid(problem: str, hint: str) -> FlowError:
    return FlowError(problem, code="BAD_FILE", hint=hint)
