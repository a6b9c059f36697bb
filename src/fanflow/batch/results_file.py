"""Writes a batch's file of results, and never over a file that the batch did not write."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from hashlib import file_digest
from pathlib import Path

from fanflow.batch.inputs import Layout
from fanflow.batch.store import BatchStore, Entry
from fanflow.errors import FlowError
from fanflow.row_writer import write_rows
from fanflow.rows import column_key

COLUMNS = ("answer", "status", "error", "cost", "seconds", "thread_id")
NOT_RUN = {"status": "failed", "error": "NOT_RUN: the batch stopped before this row had ended"}


@dataclass(frozen=True)
class ResultsFile:
    """The input's rows with their results. `name` is the path as the user typed it."""

    path: Path
    name: str
    layout: Layout
    store: BatchStore

    @cached_property
    def renamed(self) -> dict[str, str]:
        """The new name of each input column whose own is that of a result's column."""
        taken, renamed = {*map(column_key, self.layout.columns), *self._columns}, {}
        for column in self.layout.columns:
            if column_key(name := column.strip()) in self._columns:
                while column_key(name) in taken:
                    name = f"input_{name}"
                taken.add(column_key(name))
                renamed[column] = name
        return renamed

    def check(self) -> None:
        """Raise a FlowError if there is a file at the path, and it is not as the batch wrote it."""
        if not self.path.exists():
            return
        with suppress(OSError):
            if self.store.fact(f"wrote {hash_of_file(self.path)}"):
                return
        raise FlowError(
            f"{self.name} was not written by this batch, or has been changed since",
            code="FILE_EXISTS",
            hint="move or delete it, and run the same command: no finished row is run again",
        )

    def write(self) -> None:
        """Replace the file in one step, so that it is never seen half written."""
        partial = self.path.with_name(f".flow-{os.getpid()}{self.path.suffix}")
        columns = [*(self.renamed.get(each, each) for each in self.layout.columns), *self._columns]
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            rows = map(self._row, self.store.entries())
            write_rows(partial, columns, rows, delimiter=self.layout.delimiter)
            self.store.remember(f"wrote {hash_of_file(partial)}", True)
            self.check()
            with suppress(FileNotFoundError):
                shutil.copymode(self.path, partial)
            partial.replace(self.path)
        except OSError as error:
            raise FlowError(
                f"cannot write {self.name}: {error.strerror}",
                code="WRITE_FAILED",
                hint="close it if it is open, and run the same command: the answers are kept",
            ) from None
        finally:
            with suppress(OSError):
                partial.unlink()

    @cached_property
    def _columns(self) -> Sequence[str]:
        return (*COLUMNS, "output") if self.path.suffix.lower() == ".jsonl" else COLUMNS

    def _row(self, entry: Entry) -> dict[str, object]:
        own = {self.renamed.get(name, name): each for name, each in entry.row.written.items()}
        results = {name: getattr(entry.result, name) for name in self._columns}
        return own | results | ({} if entry.result.status else NOT_RUN)


def hash_of_file(path: Path) -> str:
    """Return a hash of a file's bytes."""
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()
