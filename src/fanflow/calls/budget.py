"""A limit on the dollars that a run may spend, which stops a call before it is sent.

with intercept(Budget(max_cost=0.50)):
    await graph.ask("a question")
"""

import asyncio
import threading
from contextvars import ContextVar

from fanflow.calls.function_tools import usage_of_failed_request
from fanflow.calls.request import OnChunk, Reply, Request, Transport
from fanflow.calls.send import TransportWrapper
from fanflow.errors import AgentError
from fanflow.usage import NO_USAGE, Usage, dollars

POLL_SECONDS = 0.02

# The budgets that admitted the request which the current code runs in, such as a tool call.
_admitted_by: ContextVar[tuple["Budget", ...]] = ContextVar("admitted_by", default=())


class BudgetExceeded(AgentError):
    """A request was not sent, because its budget is spent or closed."""

    code = "OVER_BUDGET"


class Budget:
    """An interceptor that counts what is spent, and refuses requests once `max_cost` is reached.

    The total can exceed the limit: requests in flight are allowed to finish, and a running tool may
    go on making calls, as it may have acted already. Calls of unknown price do not count towards
    the limit.
    """

    def __init__(self, max_cost: float | None = None) -> None:
        self.max_cost = max_cost
        self.spent = NO_USAGE
        self.in_flight = 0
        self._is_closed = False
        self._lock = threading.Lock()  # A sync node makes its calls from another thread.

    def __call__(self, request: Request, transport: Transport) -> Transport:
        return _BudgetedTransport(transport, self)

    async def close(self) -> None:
        """Refuse all new requests, and wait for those in flight to end."""
        self._is_closed = True
        while self.in_flight:  # noqa: ASYNC110  They may be on other threads' event loops.
            await asyncio.sleep(POLL_SECONDS)

    def admit(self) -> None:
        """Count a request as in flight, or raise BudgetExceeded if it must not be sent."""
        with self._lock:
            if self not in _admitted_by.get():
                self._check()
            self.in_flight += 1

    def charge(self, usage: Usage) -> None:
        """Add the usage of an admitted request that has ended."""
        with self._lock:
            self.spent += usage
            self.in_flight -= 1

    def _check(self) -> None:
        if self._is_closed:
            raise BudgetExceeded("the call was not made, as the run is stopping")
        if self.max_cost is not None and (self.spent.cost or 0) >= self.max_cost:
            limit = dollars(self.max_cost)
            raise BudgetExceeded(f"the call was not made, as the budget of {limit} is spent")


class _BudgetedTransport(TransportWrapper):
    def __init__(self, inner: Transport, budget: Budget) -> None:
        super().__init__(inner)
        self._budget = budget

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        self._budget.admit()
        token = _admitted_by.set((*_admitted_by.get(), self._budget))
        try:
            reply = await self.inner.send(request, on_chunk)
        except BaseException as failure:
            self._budget.charge(usage_of_failed_request(request, failure))
            raise
        finally:
            _admitted_by.reset(token)
        self._budget.charge(reply.usage)
        return reply
