"""The interface that SQLite and PostgreSQL implement, and the handling of outages."""

import asyncio
import json
import math
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from langgraph.checkpoint.base import BaseCheckpointSaver

from fanflow.errors import StorageError
from fanflow.log import log

CALL_TIMEOUT_SECONDS = 30.0
RETRY_SECONDS = 0.5
STALLED_SECONDS = 10.0  # After this much of an outage, waiting callers get an error.
RECENT_FAILURE_SECONDS = 5.0

T = TypeVar("T")
Row = tuple[Any, ...]
Tables = Mapping[str, Sequence[str]]
"""Maps each table's name to the statements that create it."""

_retries_during_outage = ContextVar("retries_during_outage", default=False)


@contextmanager
def retry_during_outage() -> Iterator[None]:
    """Inside this block and the tasks that it starts, wait for the database instead of failing."""
    token = _retries_during_outage.set(True)
    try:
        yield
    finally:
        _retries_during_outage.reset(token)


def stored_json(value: object) -> str:
    """Return compact JSON. Only lone surrogates are escaped, as escapes double a text's size."""
    text = json.dumps(value, default=vars, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace").decode()


class Database(ABC):
    """A database with a blocking driver. Run its abstract methods through `call` or `submit`."""

    description: str
    """The database's name in messages. It holds no secret."""
    serial_key: str
    """The SQL type of an auto-incrementing primary key."""
    writes_table: str
    """The table in which LangGraph's saver keeps the writes of unfinished steps."""

    def __init__(self) -> None:
        self.holder = secrets.token_hex(7)
        """The id of this process in the runs that it is responsible for."""
        self.closing = False
        """Once this is set, calls fail during an outage instead of waiting."""
        self._write_failed_at = -math.inf
        self._waiting_since: dict[object, float] = {}

    @property
    def is_stalled(self) -> bool:
        """Whether some call has been waiting a long time for an outage to end."""
        now = time.monotonic()
        return now - min(self._waiting_since.values(), default=now) > STALLED_SECONDS

    @property
    def has_recent_failure(self) -> bool:
        """Whether a durable write just failed. A nearly full disk may still take small writes."""
        return time.monotonic() < self._write_failed_at + RECENT_FAILURE_SECONDS

    async def query(self, sql: str, *values: object, durable: bool = False) -> list[Row]:
        """Execute one SQL statement, and return its rows."""
        return await self.call(lambda: self.execute(sql, values), durable=durable)

    async def call(self, work: Callable[[], T], *, durable: bool = False) -> T:
        """Run `work` on a database thread, possibly more than once, and return its result.

        If `durable`, its writes are on the disk when this returns.
        """
        try:
            while True:
                try:
                    return await self._call_once(work, durable)
                except StorageError as error:
                    if self.closing or not _retries_during_outage.get():
                        raise
                    if not self._waiting_since:
                        log.warning("waiting for the database: %s", error.hint)
                    self._waiting_since.setdefault(work, time.monotonic())
                await asyncio.sleep(RETRY_SECONDS)
        finally:
            self._waiting_since.pop(work, None)

    async def _call_once(self, work: Callable[[], T], durable: bool) -> T:
        try:
            async with asyncio.timeout(CALL_TIMEOUT_SECONDS):
                result = await self._enqueue(work, durable)
        except Exception as error:
            reason = "no answer" if isinstance(error, TimeoutError) else self.outage_reason(error)
            if reason is None:
                raise
            if durable:
                self._write_failed_at = time.monotonic()
            raise self.unavailable(reason) from None
        if durable:
            self._write_failed_at = -math.inf
        return result

    def _enqueue(self, work: Callable[[], T], durable: bool) -> Awaitable[T]:
        return asyncio.wrap_future(self.submit(work))

    def unavailable(self, reason: str) -> StorageError:
        """Return the error to raise for an outage."""
        hint = f"{self.description}: {reason}. Fix that, or change FLOW_DATABASE_URL"
        return StorageError("the database is unavailable", hint=hint)

    async def aclose(self) -> None:
        """Close the database, waiting at most two seconds."""
        self.closing = True
        await asyncio.wait([asyncio.wrap_future(self.submit(self.close))], timeout=2)

    @abstractmethod
    def submit(self, work: Callable[[], T]) -> Future[T]:
        """Queue `work` for a database thread, for a caller that cannot await."""

    @abstractmethod
    def exists(self, tables: Tables) -> bool:
        """Return whether it has been set up, or raise if it cannot be used. Create nothing."""

    @abstractmethod
    def create(self, tables: Tables) -> None:
        """Create these tables and the checkpoint tables, even as other processes do the same."""

    @abstractmethod
    def execute(self, sql: str, values: Sequence[object]) -> list[Row]:
        """Execute SQL with `?` placeholders. A write that breaks a unique index gives no rows."""

    @abstractmethod
    def with_saver(self, work: Callable[[BaseCheckpointSaver[str]], T]) -> T:
        """Call `work` with LangGraph's sync checkpoint saver for this database."""

    @abstractmethod
    def prune(self, scope: str, values: Mapping[str, str]) -> None:
        """Delete the checkpoints before `:checkpoint_id` that meet the condition `scope`."""

    @abstractmethod
    def physical_id(self) -> str:
        """Return an id of the physical database, which is different in a copy of it."""

    @abstractmethod
    def take_liveness_lock(self) -> None:
        """Take the lock that shows this process to be alive. It is freed when the process ends."""

    @abstractmethod
    def is_alive(self, holder: str) -> bool:
        """Return whether the process with this id is alive, going by its lock."""

    @abstractmethod
    def outage_reason(self, error: Exception) -> str | None:
        """Return the reason if the error is an outage, or None if it is a bug in the caller."""

    @abstractmethod
    def close(self) -> None:
        """Close the connections, and free this process's lock."""
