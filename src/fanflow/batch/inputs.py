"""The input file of a batch: its checks, and the request that each row makes."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from hashlib import sha256
from itertools import islice

from fanflow.errors import FlowError
from fanflow.row_inputs import InputFile
from fanflow.rows import Row, column_key
from fanflow.runs.run import Message
from fanflow.state.attachments import as_files

MAX_ROWS = 1_000_000  # Just under what a spreadsheet opens.


@dataclass(frozen=True)
class Layout:
    """The columns of a file as it names them, and the delimiter for a CSV copy of it."""

    columns: Sequence[str]
    delimiter: str


@dataclass(frozen=True)
class BatchFile(InputFile):
    """A file of inputs, of which only the first `limit` rows are read."""

    limit: int | None = None

    @property
    def unique_columns(self) -> Sequence[str]:
        return self.sent_columns

    def check(self) -> Layout:
        """Read the rows once and keep none. Raise a FlowError if the file cannot be used."""
        columns: dict[str, object] = {}
        row = None
        for number, row in enumerate(self._first_rows(), start=1):
            if number > MAX_ROWS:
                raise self.error(f"there are more than {MAX_ROWS:,} rows", "split the file")
            columns |= row.written
        if not row:
            raise self.error("there are no rows", "write one input in each row, under the header")
        self.require_sent_columns([column_key(each) for each in columns])
        is_csv = self.path.suffix.lower() == ".csv"
        return Layout(list(columns), (is_csv and row.delimiter) or ",")

    def hashed_rows(self) -> Iterator[tuple[str, Row]]:
        """Yield each row with a hash of its request, which is "" if it can make none.

        The hashes are stored, so their recipe cannot change.
        """
        for row in self._first_rows():
            try:
                message = self.message_of(row)
            except FlowError:
                yield "", row
            else:
                chat = [asdict(message.chat)] if message.chat else []
                parts = [message.text, message.data, message.files, *chat]
                request = json.dumps(parts, sort_keys=True)
                yield sha256(request.encode()).hexdigest()[:32], row

    def message_of(self, row: Row) -> Message:
        """Return a row's request, with its files read. Raise a FlowError if it has none."""
        given = self.input_of(row)
        return Message(given.text, given.data, as_files(given.files), chat=given.chat)

    def _first_rows(self) -> Iterator[Row]:
        with closing(self.rows()) as rows:
            yield from islice(rows, self.limit)
