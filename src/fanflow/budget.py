"""A limit on the dollars that calls may spend, which `calls/send.py` checks before each request.

with Budget(max_cost=0.50).applied():
    await graph.ask("a question")
"""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import singledispatch

from fanflow.errors import AgentError
from fanflow.usage import NO_USAGE, Usage, dollars

POLL_SECONDS = 0.02

current_budgets: ContextVar[tuple["Budget", ...]] = ContextVar("budgets", default=())


class BudgetExceeded(AgentError):
    """A request was not sent, because its budget is spent or closed."""

    code = "OVER_BUDGET"


class Budget:
    """Counts what is spent, and refuses requests once `max_cost` is reached.

    The total can exceed the limit, as requests in flight are allowed to finish. Unless the budget
    `is_strict`, a running tool may also go on making calls, so that its result can be recorded, and
    a model may have no price. Calls of unknown cost do not count towards the limit.
    """

    def __init__(
        self, max_cost: float | None = None, *, spent: Usage = NO_USAGE, is_strict: bool = False
    ) -> None:
        self.max_cost, self.spent, self.is_strict = max_cost, spent, is_strict
        self.in_flight = 0
        self._is_closed = False
        self._lock = threading.Lock()  # A sync node makes its calls from another thread.

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Apply the budget to the requests of this block, and of the tasks that it starts."""
        token = current_budgets.set((*current_budgets.get(), self))
        try:
            yield
        finally:
            current_budgets.reset(token)

    async def close(self) -> None:
        """Refuse all new requests, and wait for those in flight to end."""
        self._is_closed = True
        while self.in_flight:  # noqa: ASYNC110  They may be on other threads' event loops.
            await asyncio.sleep(POLL_SECONDS)

    def admit(self, *, is_nested: bool) -> None:
        """Count a request as in flight, or raise BudgetExceeded if it must not be sent.

        A request `is_nested` if it is made inside one that was admitted, such as a tool call.
        """
        with self._lock:
            if self.is_strict or not is_nested:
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
            raise BudgetExceeded(
                f"the call was not made, as the budget of {dollars(self.max_cost)} is spent",
                hint="raise --max-cost, FLOW_MAX_COST or max_cost, whichever set it",
            )


def run_budget(max_cost: float | None, spent: Usage = NO_USAGE) -> AbstractContextManager[None]:
    """Return a context that holds one run to `max_cost`, of which it has already used `spent`."""
    if max_cost is None:
        return nullcontext()
    return Budget(max_cost, spent=spent, is_strict=True).applied()


@singledispatch
def require_price(callee: object) -> None:
    """Raise NO_PRICE if this is a model that has no price. `calls/` registers that for Agents."""
