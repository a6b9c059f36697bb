"""What runs and checkpoints need of a database, and how an outage is met."""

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

# All in seconds.
CALL_LIMIT = 30.0
RETRY_PAUSE = 0.5
LONG_OUTAGE = 10.0
JUST_NOW = 5.0

T = TypeVar("T")
Row = tuple[Any, ...]
Tables = Mapping[str, Sequence[str]]
"""The statements that create each."""

_patient = ContextVar("patient", default=False)


@contextmanager
def retry_during_outage() -> Iterator[None]:
    """In here, and in tasks started here, a call waits for the database instead of failing."""
    token = _patient.set(True)
    try:
        yield
    finally:
        _patient.reset(token)


def stored_json(value: object) -> str:
    """As ASCII, most scripts would take twice the room or more. Only lone surrogates need that."""
    text = json.dumps(value, default=vars, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace").decode()


class Database(ABC):
    """The drivers block, so the abstract methods are only ever run through `call` or `submit`."""

    description: str
    """Holds no secret."""
    serial_key: str
    """The type of a primary key that counts up."""
    writes_table: str
    """Where LangGraph's saver keeps the writes of unfinished steps."""

    def __init__(self) -> None:
        self.holder = secrets.token_hex(7)
        """This process, as named in the runs that it holds."""
        self.closing = False
        self._refused_at = -math.inf
        self._waiting_since: dict[object, float] = {}

    @property
    def stalled(self) -> bool:
        """Whether some patient call has been waiting for a long time."""
        now = time.monotonic()
        return now - min(self._waiting_since.values(), default=now) > LONG_OUTAGE

    @property
    def has_just_refused(self) -> bool:
        """Whether its last durable write failed. A disk that is nearly full takes a smaller one."""
        return time.monotonic() < self._refused_at + JUST_NOW

    async def query(self, sql: str, *values: object, durable: bool = False) -> list[Row]:
        return await self.call(lambda: self.execute(sql, values), durable=durable)

    async def call(self, work: Callable[[], T], *, durable: bool = False) -> T:
        """`work` may be run more than once. If `durable`, it is on the disk when this returns."""
        try:
            while True:
                try:
                    return await self._call_once(work, durable)
                except StorageError as error:
                    if self.closing or not _patient.get():
                        raise
                    if not self._waiting_since:
                        log.warning("waiting for the database: %s", error.hint)
                    self._waiting_since.setdefault(work, time.monotonic())
                await asyncio.sleep(RETRY_PAUSE)
        finally:
            self._waiting_since.pop(work, None)

    async def _call_once(self, work: Callable[[], T], durable: bool) -> T:
        try:
            async with asyncio.timeout(CALL_LIMIT):
                result = await self._queued(work, durable)
        except Exception as error:
            reason = "no answer" if isinstance(error, TimeoutError) else self.outage_in(error)
            if reason is None:
                raise
            if durable:
                self._refused_at = time.monotonic()
            raise self.unavailable(reason) from None
        if durable:
            self._refused_at = -math.inf
        return result

    def _queued(self, work: Callable[[], T], durable: bool) -> Awaitable[T]:
        return asyncio.wrap_future(self.submit(work))

    def unavailable(self, reason: str) -> StorageError:
        hint = f"{self.description}: {reason}. Mend that, or change FLOW_DATABASE_URL"
        return StorageError("the database is unavailable", hint=hint)

    def is_alive(self, holder: str) -> bool:
        """It blocks, as the abstract methods do."""
        return self.has_lock(holder)

    async def aclose(self) -> None:
        self.closing = True
        await asyncio.wait([asyncio.wrap_future(self.submit(self.close))], timeout=2)

    @abstractmethod
    def submit(self, work: Callable[[], T]) -> Future[T]:
        """For a caller that cannot await."""

    @abstractmethod
    def exists(self, tables: Tables) -> bool:
        """Whether it holds our tables. Fails if it could not be used, and creates nothing."""

    @abstractmethod
    def create(self, tables: Tables) -> None:
        """Set up these and the checkpoint tables, even as other processes do the same."""

    @abstractmethod
    def execute(self, sql: str, values: Sequence[object]) -> list[Row]:
        """Values go where the `?`s are. A write that a unique index refuses gives no rows."""

    @abstractmethod
    def with_saver(self, work: Callable[[BaseCheckpointSaver[str]], T]) -> T: ...

    @abstractmethod
    def prune(self, scope: str, values: Mapping[str, str]) -> None:
        """Delete the checkpoints before `:checkpoint_id` that meet the condition `scope`."""

    @abstractmethod
    def site(self) -> str:
        """It differs in a copy of the database."""

    @abstractmethod
    def hold(self) -> None:
        """Take the lock that shows `holder` to be alive. It goes when the process does."""

    @abstractmethod
    def has_lock(self, holder: str) -> bool: ...

    @abstractmethod
    def outage_in(self, error: Exception) -> str | None:
        """The reason, if this error is the database's trouble and not a mistake of ours."""

    @abstractmethod
    def close(self) -> None: ...
