"""Reads what a row of a file sends to a flow: its text, data and files."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fanflow.rows import Row, RowFile, column_key, parsed_cell
from fanflow.urls import begins_as_url

if TYPE_CHECKING:
    from fanflow.state.chat import Chat

FILES = "files"

GivenFile = Path | dict[str, str]


@dataclass(frozen=True, slots=True)
class RowInput:
    """The request that one row makes."""

    text: str
    data: Any = None
    files: tuple[GivenFile, ...] = ()
    chat: Chat | None = None
    last_reply: str | None = None
    """The assistant's message, if the input is a chat that ends with one."""


@dataclass(frozen=True)
class InputFile(RowFile):
    """A file whose rows are requests. The `data_columns` go in each request's data."""

    data_columns: Sequence[str] = ()

    @property
    def sent_columns(self) -> list[str]:
        """The keys of the columns that reach the flow."""
        return [*map(column_key, (self.input_column, *self.data_columns)), FILES]

    def require_sent_columns(self, keys: Sequence[str]) -> None:
        """Raise a FlowError unless the input column and the data columns are among `keys`."""
        self.require_column(self.input_column, keys, "--input-column")
        for column in self.data_columns:
            self.require_column(column, keys, "--data-column")

    def input_of(self, row: Row) -> RowInput:
        """Return a row's request. Raise a FlowError if it has none, or names a missing file."""
        value, files = row.values.get(column_key(self.input_column)), [*self._files_of(row)]
        data = {
            name: parsed_cell(row.values[key])
            for name in self.data_columns
            if (key := column_key(name)) in row.values
        }
        if _is_chat(chat := parsed_cell(value)):
            return self._chat_input(chat, row, data, files)
        if type(value) in (int, float):
            value = str(value)
        if value and isinstance(value, dict):
            return RowInput("", value | data, tuple(files))
        if not (isinstance(value, str | None) and (value or files)):
            problem = f'this {self.noun} has no text as its "{self.input_column}"'
            raise self.error(problem, f"fill it in, or delete the {self.noun}", row.line)
        return RowInput(value or "", data or None, tuple(files))

    def _chat_input(
        self, chat: list[dict[str, Any]], row: Row, data: dict[str, Any], files: list[GivenFile]
    ) -> RowInput:
        """Read a chat as the OpenAI endpoint does, so that what is measured is what is served."""
        # These are slow to import.
        from fanflow.calls.sanitize import repair_surrogates
        from fanflow.server.guard import Refusal
        from fanflow.server.openai.requests import ChatRequest

        body = repair_surrogates(json.dumps({"messages": chat}, ensure_ascii=False))
        try:
            request = ChatRequest.parse(body.encode())
            is_answered = request.messages[-1].role == "assistant"
            last_reply = request.messages.pop().text if is_answered else None
            asked = request.run_message()
        except Refusal as refusal:
            hint = "write it as the `messages` of a Chat Completions request"
            raise self.error(f"in this chat, {refusal.reason}", hint, row.line) from None
        return RowInput(asked.text, data or None, (*files, *asked.files), asked.chat, last_reply)

    def _files_of(self, row: Row) -> Iterator[GivenFile]:
        cell = parsed_cell(row.values.get(FILES)) or []
        if isinstance(cell, str):
            is_one = begins_as_url(cell) or self._is_file(cell)
            cell = [cell] if is_one else filter(None, map(str.strip, re.split(r"[,;|\n]", cell)))
        for name in map(str, [cell] if isinstance(cell, int | float) else cell):
            yield {"url": name} if begins_as_url(name) else self._checked_path(name, row)

    def _is_file(self, name: str) -> bool:
        return os.path.isfile(self._path_of(name))  # noqa: PTH113 (Path raises for a long name.)

    def _path_of(self, name: str) -> Path:
        return self.path.parent / name.replace("\\", "/")

    def _checked_path(self, name: str, row: Row) -> Path:
        if not self._is_file(name):
            hint = f'give its path from the folder of {self.name}, or rename the column "{FILES}"'
            raise self.error(f"there is no file {name[:200]!r}", hint, row.line)
        # Rows may come from anyone, and must not send a provider this machine's secrets.
        path, folder = (
            Path(os.path.normpath(self._path_of(name))),
            os.path.normpath(self.path.parent),
        )
        inside = path.relative_to(folder).parts if path.is_relative_to(folder) else ("..",)
        if any(part.startswith(".") for part in inside):
            problem = f"the file {name[:200]!r} is hidden, or outside the folder of {self.name}"
            raise self.error(
                problem, "copy it into that folder, or link to it from there", row.line
            )
        return path


def _is_chat(value: object) -> bool:
    if not (value and isinstance(value, list)):
        return False
    return all(isinstance(each, dict) and isinstance(each.get("role"), str) for each in value)
