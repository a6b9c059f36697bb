"""What measuring has really spent, and stopping it without losing a reply that is paid for."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass

from fanflow.calls.function_tools import usage_of_failed
from fanflow.calls.request import OnChunk, Reply, Request, Transport
from fanflow.errors import AgentError
from fanflow.usage import NO_USAGE, Usage

# A tool that is under way may have acted, so its own calls are let through and it is recorded.
_is_in_a_request: ContextVar[bool] = ContextVar("is_in_a_request", default=False)


class Refused(AgentError):
    """The purse is closed or empty, so the request was not sent."""

    code = "STOPPED"


class Purse:
    """It is a stand-in."""

    def __init__(self, most_dollars: float | None = None) -> None:
        self.spent = NO_USAGE
        self.under_way = 0
        self._is_closed = False
        self.most_dollars = most_dollars

    def __call__(self, request: Request, real: Transport) -> Transport:
        return _Paid(self, real)

    async def close(self) -> None:
        """Returns once the requests that are under way have ended."""
        self._is_closed = True
        while self.under_way:  # noqa: ASYNC110  They may be on other threads' loops.
            await asyncio.sleep(0.02)

    def admit(self) -> None:
        is_empty = self.most_dollars is not None and (self.spent.cost or 0) >= self.most_dollars
        if (self._is_closed or is_empty) and not _is_in_a_request.get():
            raise Refused("flow eval is stopping")
        self.under_way += 1

    def pay(self, usage: Usage) -> None:
        self.spent += usage
        self.under_way -= 1


@dataclass
class _Paid(Transport):
    purse: Purse
    real: Transport

    async def prepare(self, request: Request) -> None:
        await self.real.prepare(request)

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        self.purse.admit()
        token = _is_in_a_request.set(True)
        try:
            reply = await self.real.send(request, on_chunk)
        except BaseException as failure:
            self.purse.pay(usage_of_failed(request, failure))
            raise
        finally:
            _is_in_a_request.reset(token)
        self.purse.pay(reply.usage)
        return reply
