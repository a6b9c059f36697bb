"""A file of replies, one JSON object to a line. It is only added to, and a key's last line counts.

A line is written at once, so `kill -9` can spoil only the last. A spoilt line is passed over.
"""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Self

from fanflow.errors import FlowError
from fanflow.state.plain import plain

FORMAT = 1

Entry = dict[str, Any]


class Recording:
    """The lines that begin before the byte `since` are ignored."""

    def __init__(self, path: Path, *, since: int = 0) -> None:
        self._path = path.absolute()
        self._places: dict[str, int] = {}  # The replies themselves may not fit in memory.
        self._file: BinaryIO | None = None
        self._lock = threading.Lock()
        self.fault: FlowError | None = None
        """The latest that it raised, which a join may have taken for a branch's failure."""
        with self._explained("read"), suppress(FileNotFoundError), path.open("rb") as file:
            self._index(file, since)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    def get(self, key: str) -> Entry | None:
        if key not in self._places:
            return None
        with self._lock, self._explained("read"):
            self._file = self._file or self._path.open("rb")
            self._file.seek(self._places[key])
            return _entry_in(self._file.readline())

    def put(self, key: str, entry: Entry) -> None:
        with self._lock, self._explained("write"):
            file, line = self._for_adding(), _line_of({"key": key, **entry})
            file.write(line)
            file.flush()
            self._places[key] = file.tell() - len(line)

    def check_writable(self) -> None:
        with self._explained("write"):
            self._for_adding()

    def _index(self, file: BinaryIO, since: int) -> None:
        first = file.readline()
        version = _entry_in(first).get("fanflow_recording")
        if first.strip() and version != FORMAT:
            problem = "is from a newer fanflow" if version else "is not a recording"
            hint = "update fanflow" if version else "move it away, or give another path"
            raise FlowError(f"{self._path} {problem}", code="BAD_RECORDING", hint=hint)
        place = file.seek(max(since, len(first)))
        for line in file:
            if isinstance(key := _entry_in(line).get("key"), str):
                self._places[key] = place
            place += len(line)

    def _for_adding(self) -> BinaryIO:
        if self._file and self._file.writable():
            return self._file
        self.__exit__()
        self._path.parent.mkdir(parents=True, exist_ok=True)
        file = self._file = self._path.open("a+b")
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - 1, 0))
        if file.read() != b"\n":
            file.write(b"\n" if size else _line_of({"fanflow_recording": FORMAT}))
            file.flush()
        return file

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"cannot {verb} {self._path}: {error.strerror}"
            self.fault = FlowError(message, code="BAD_RECORDING", hint="check its folder and disk")
            raise self.fault from None


def _line_of(entry: Entry) -> bytes:
    line = json.dumps(entry, ensure_ascii=False, default=plain)
    return f"{line}\n".encode(errors="backslashreplace")  # JSON's own form of a lone surrogate.


def _entry_in(line: bytes) -> Entry:
    with suppress(ValueError):
        if isinstance(entry := json.loads(line), dict):
            return entry
    return {}
