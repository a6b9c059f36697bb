"""The file of recorded replies: append-only JSON Lines, in which a key's last line counts.

Each line is flushed at once, so `kill -9` can corrupt only the last. A corrupt line is skipped.
The first line holds the format's version. Each later line is one of these:

- an entry: `key`, which is `FINGERPRINT/N` for a request's Nth reply, `exact`, and the reply;
- an entry of version 0.1, with no `exact`, as its fingerprint may leave out some options;
- `key` and `was`, which moves an entry of version 0.1 from the key `was` to the exact key `key`;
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
from fanflow.state.json_values import to_jsonable

FORMAT = 1

Entry = dict[str, Any]


class Recording:
    """An open recording, with an index of its entries in memory.

    Entries that begin before the byte offset `since` are outdated, and `get` ignores them. With
    `read_only`, `adopt` changes only the index.
    """

    def __init__(self, path: Path, *, since: int = 0, read_only: bool = False) -> None:
        self._path, self._since, self._read_only = path.absolute(), since, read_only
        # Only the entries' offsets are kept, as the entries may not fit in memory.
        self._offsets: dict[str, int] = {}
        # The offsets of the entries that version 0.1 wrote, by fingerprint and then by key.
        self._inexact: dict[str, dict[str, int]] = {}
        self._outdated: set[str] = set()
        self._file: BinaryIO | None = None
        self._lock = threading.Lock()
        self.assumed_matches = 0
        """How many replies were adopted for a request with options that version 0.1 left out."""
        self.io_error: FlowError | None = None
        """The latest I/O error, kept because a join may absorb it as one branch's failure."""
        with (
            self._reporting_os_errors("read"),
            suppress(FileNotFoundError),
            path.open("rb") as file,
        ):
            self._index_file(file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    def get(self, key: str) -> Entry | None:
        """Return the entry with this key, or None if it is missing or outdated."""
        if key not in self._offsets:
            return None
        if self._offsets[key] < self._since:
            self._outdated.add(key)
            return None
        with self._lock, self._reporting_os_errors("read"):
            self._file = self._file or self._path.open("rb")
            self._file.seek(self._offsets[key])
            return _entry_in(self._file.readline())

    def put(self, key: str, entry: Entry) -> None:
        """Append an entry, which replaces any earlier one with this key."""
        with self._lock:
            self._append({"key": key, "exact": True, **entry})

    def may_adopt(self, key: str) -> bool:
        """Return whether `key` has no entry, and some entries of version 0.1 could serve it."""
        return bool(self._inexact) and key not in self._offsets

    def adopt(self, key: str, old_fingerprint: str) -> None:
        """Give `key` the first entry that version 0.1 made under that fingerprint, if one is left.

        Such an entry does not say which options it was made with, so it is assumed from
        then on to have those of this request.
        """
        with self._lock:
            if key in self._offsets or not (offsets := self._inexact.get(old_fingerprint)):
                return
            old_key = min(offsets, key=offsets.__getitem__)
            is_assumed = _fingerprint_in(key) != old_fingerprint
            self.assumed_matches += is_assumed and offsets[old_key] >= self._since
            if self._read_only:
                self._index_line({"key": key, "was": old_key}, 0)
            else:
                self._append({"key": key, "was": old_key})

    def delete_outdated(self) -> None:
        """Delete the outdated entries that were asked for and have not been replaced."""
        with self._lock:
            for key in sorted(self._outdated):
                if self._offsets[key] < self._since:
                    self._append({"key": key})
            self._outdated.clear()

    def check_writable(self) -> None:
        """Open the file for appending, creating it if need be, or raise a FlowError."""
        with self._reporting_os_errors("write"):
            self._open_for_append()

    def _index_file(self, file: BinaryIO) -> None:
        first = file.readline()
        version = _entry_in(first).get("fanflow_recording")
        if first.strip() and version != FORMAT:
            problem = "is from a newer fanflow" if version else "is not a recording"
            hint = "update fanflow" if version else "move it away, or give another path"
            raise FlowError(f"{self._path} {problem}", code="BAD_RECORDING", hint=hint)
        offset = len(first)
        for line in file:
            self._index_line(_entry_in(line), offset)
            offset += len(line)

    def _index_line(self, line: Entry, offset: int) -> None:
        match line:
            case {"key": str(key), "exact": True}:
                self._offsets[key] = offset
            case {"key": str(key), "was": str(old_key)}:
                with suppress(KeyError):  # Two processes may both have adopted it.
                    self._offsets[key] = self._inexact[_fingerprint_in(old_key)].pop(old_key)
            case {"key": str(key), "seconds": _}:
                self._inexact.setdefault(_fingerprint_in(key), {})[key] = offset
            case {"key": str(key)}:
                self._offsets.pop(key, None)

    def _append(self, line: Entry) -> None:
        with self._reporting_os_errors("write"):
            file, encoded = self._open_for_append(), _line_of(line)
            file.write(encoded)
            file.flush()
            self._index_line(line, file.tell() - len(encoded))

    def _open_for_append(self) -> BinaryIO:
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
    def _reporting_os_errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"cannot {verb} {self._path}: {error.strerror}"
            self.io_error = FlowError(
                message, code="BAD_RECORDING", hint="check its folder and disk"
            )
            raise self.io_error from None


def _fingerprint_in(key: str) -> str:
    return key.partition("/")[0]


def _line_of(entry: Entry) -> bytes:
    line = json.dumps(entry, ensure_ascii=False, default=to_jsonable)
    return f"{line}\n".encode(errors="backslashreplace")  # A lone surrogate becomes a JSON escape.


def _entry_in(line: bytes) -> Entry:
    with suppress(ValueError):
        if isinstance(entry := json.loads(line), dict):
            return entry
    return {}
