"""A file of replies, one JSON object to a line. It is only added to, and a key's last line counts.

A line is written at once, so `kill -9` can spoil only the last. A spoilt line is passed over.
After the first, a line is one of these:

- an entry: `key`, which is `FINGERPRINT/N` for a request's Nth reply, `exact`, and the reply;
- an entry of version 0.1, with no `exact`, as its fingerprint may leave out some options;
- `key` and `was`, which gives the entry of version 0.1 with the key `was` its exact key;
- `key` alone, which deletes that entry.
"""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Self

from fanflow.errors import FlowError
from fanflow.state.plain import to_jsonable

FORMAT = 1

Entry = dict[str, Any]


class Recording:
    """The entries that begin before the byte `since` are outdated, and are not given.

    If it is `read_only`, what `adopt` does is not written down.
    """

    def __init__(self, path: Path, *, since: int = 0, read_only: bool = False) -> None:
        self._path, self._since, self._read_only = path.absolute(), since, read_only
        self._places: dict[str, int] = {}  # The replies themselves may not fit in memory.
        self._inexact: dict[str, dict[str, int]] = {}  # Places, by fingerprint and then by key.
        self._outdated: set[str] = set()
        self._file: BinaryIO | None = None
        self._lock = threading.Lock()
        self.assumed = 0
        """How many replies were adopted for a request with options that version 0.1 left out."""
        self.fault: FlowError | None = None
        """The latest that it raised, which a join may have taken for a branch's failure."""
        with self._explained("read"), suppress(FileNotFoundError), path.open("rb") as file:
            self._index(file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    def get(self, key: str) -> Entry | None:
        if key not in self._places:
            return None
        if self._places[key] < self._since:
            self._outdated.add(key)
            return None
        with self._lock, self._explained("read"):
            self._file = self._file or self._path.open("rb")
            self._file.seek(self._places[key])
            return _entry_in(self._file.readline())

    def put(self, key: str, entry: Entry) -> None:
        with self._lock:
            self._add({"key": key, "exact": True, **entry})

    def may_adopt(self, key: str) -> bool:
        return bool(self._inexact) and key not in self._places

    def adopt(self, key: str, old_fingerprint: str) -> None:
        """Give `key` the first entry that version 0.1 made under that fingerprint, if one is left.

        Nothing says what options it was made with. From here on, it has those of this request.
        """
        with self._lock:
            if key in self._places or not (places := self._inexact.get(old_fingerprint)):
                return
            old_key = min(places, key=places.__getitem__)
            is_assumed = _fingerprint_in(key) != old_fingerprint
            self.assumed += is_assumed and places[old_key] >= self._since
            if self._read_only:
                self._take_in({"key": key, "was": old_key}, 0)
            else:
                self._add({"key": key, "was": old_key})

    def delete_outdated(self) -> None:
        """Delete the outdated entries that were asked for and have not been replaced."""
        with self._lock:
            for key in sorted(self._outdated):
                if self._places[key] < self._since:
                    self._add({"key": key})
            self._outdated.clear()

    def check_writable(self) -> None:
        with self._explained("write"):
            self._for_adding()

    def _index(self, file: BinaryIO) -> None:
        first = file.readline()
        version = _entry_in(first).get("fanflow_recording")
        if first.strip() and version != FORMAT:
            problem = "is from a newer fanflow" if version else "is not a recording"
            hint = "update fanflow" if version else "move it away, or give another path"
            raise FlowError(f"{self._path} {problem}", code="BAD_RECORDING", hint=hint)
        place = len(first)
        for line in file:
            self._take_in(_entry_in(line), place)
            place += len(line)

    def _take_in(self, line: Entry, place: int) -> None:
        match line:
            case {"key": str(key), "exact": True}:
                self._places[key] = place
            case {"key": str(key), "was": str(old_key)}:
                with suppress(KeyError):  # Two processes may both have adopted it.
                    self._places[key] = self._inexact[_fingerprint_in(old_key)].pop(old_key)
            case {"key": str(key), "seconds": _}:
                self._inexact.setdefault(_fingerprint_in(key), {})[key] = place
            case {"key": str(key)}:
                self._places.pop(key, None)

    def _add(self, line: Entry) -> None:
        with self._explained("write"):
            file, written = self._for_adding(), _line_of(line)
            file.write(written)
            file.flush()
            self._take_in(line, file.tell() - len(written))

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


def _fingerprint_in(key: str) -> str:
    return key.partition("/")[0]


def _line_of(entry: Entry) -> bytes:
    line = json.dumps(entry, ensure_ascii=False, default=to_jsonable)
    return f"{line}\n".encode(errors="backslashreplace")  # JSON's own form of a lone surrogate.


def _entry_in(line: bytes) -> Entry:
    with suppress(ValueError):
        if isinstance(entry := json.loads(line), dict):
            return entry
    return {}
