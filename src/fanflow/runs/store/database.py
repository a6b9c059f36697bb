"""What runs and checkpoints need of a database, and how an outage is met."""

import asyncio
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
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

T = TypeVar("T")
Row = tuple[Any, ...]

_patient = ContextVar("patient", default=False)


@contextmanager
def patiently() -> Iterator[None]:
    """In here, and in tasks started here, a call waits for the database instead of failing."""
    token = _patient.set(True)
    try:
        yield
    finally:
        _patient.reset(token)


class Database(ABC):
    """The drivers block, so the abstract methods are only ever run through `call`."""

    description: str
    """Holds no secret."""
    serial_key: str
    """The type of a primary key that counts up."""

    def __init__(self, *, threads: int) -> None:
        self.holder = secrets.token_hex(7)
        """This process, as named in the runs that it holds."""
        self.closing = False
        self.threads = ThreadPoolExecutor(threads, "fanflow-database")
        self._waiting_since: dict[object, float] = {}

    @property
    def stalled(self) -> bool:
        """Whether some patient call has been waiting for a long time."""
        now = time.monotonic()
        return now - min(self._waiting_since.values(), default=now) > LONG_OUTAGE

    async def query(self, sql: str, *values: object, durable: bool = False) -> list[Row]:
        """Run one statement. A `durable` one is on the disk when this returns."""
        return await self.call(lambda: self.execute(sql, values, durable=durable))

    async def call(self, work: Callable[[], T]) -> T:
        try:
            while True:
                try:
                    return await self._call_once(work)
                except StorageError as error:
                    if self.closing or not _patient.get():
                        raise
                    if not self._waiting_since:
                        log.warning("waiting for the database: %s", error.hint)
                    self._waiting_since.setdefault(work, time.monotonic())
                await asyncio.sleep(RETRY_PAUSE)
        finally:
            self._waiting_since.pop(work, None)

    async def _call_once(self, work: Callable[[], T]) -> T:
        try:
            async with asyncio.timeout(CALL_LIMIT):
                return await asyncio.wrap_future(self.threads.submit(work))
        except Exception as error:
            reason = "no answer" if isinstance(error, TimeoutError) else self.outage_in(error)
            if reason is None:
                raise
            raise self.unavailable(reason) from None

    def unavailable(self, reason: str) -> StorageError:
        hint = f"{self.description}: {reason}. Mend that, or change FLOW_DATABASE_URL"
        return StorageError("the database is unavailable", hint=hint)

    async def aclose(self) -> None:
        self.closing = True
        await asyncio.wait([asyncio.wrap_future(self.threads.submit(self.close))], timeout=2)
        self.threads.shutdown(wait=False, cancel_futures=True)

    @abstractmethod
    def exists(self) -> bool:
        """Whether it holds our tables. Fails if it could not be used, and creates nothing."""

    @abstractmethod
    def create(self, statements: Sequence[str]) -> None:
        """Run these, and set up the checkpoint tables, even as other processes do the same."""

    @abstractmethod
    def execute(self, sql: str, values: Sequence[object], *, durable: bool) -> list[Row]:
        """Values go where the `?`s are. A write that a unique index refuses gives no rows."""

    @abstractmethod
    def with_saver(self, work: Callable[[BaseCheckpointSaver[str]], T]) -> T: ...

    @abstractmethod
    def hold(self) -> None:
        """Make sure of the lock that shows `holder` to be alive. It goes when the process does."""

    @abstractmethod
    def is_alive(self, holder: str) -> bool: ...

    @abstractmethod
    def outage_in(self, error: Exception) -> str | None:
        """The reason, if this error is the database's trouble and not a mistake of ours."""

    @abstractmethod
    def close(self) -> None: ...
