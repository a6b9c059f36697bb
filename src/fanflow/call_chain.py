"""Detects cycles of flows that call each other.

Each call carries its call chain: one entry for each run that led to it. An entry is a hash of the
flow, a dot, and a hash of the request.
"""

import re
from contextvars import ContextVar
from hashlib import sha256

from fanflow.errors import FlowError

CALL_CHAIN = "fanflow-trail"  # The name of the HTTP header, and of the key in MCP's `_meta`.
MAX_HOPS = 32

current_call_chain = ContextVar("current_call_chain", default="")


class Cycle(FlowError):
    """A request has come back to a flow that it already passed through."""

    code = "CYCLE"


def chain_headers() -> dict[str, str]:
    """Return the headers that pass the current run's call chain on to a callee."""
    return {CALL_CHAIN: chain} if (chain := current_call_chain.get()) else {}


def extend_chain(chain: str, flow: str, request: str) -> str:
    """Return the chain with an entry for this request added.

    `flow` is a random id that no callee knows, so the entry reveals nothing about the request.
    """
    return ",".join([*_entries(chain)[:MAX_HOPS], f"{_digest(flow)}.{_digest(flow + request)}"])


def refuse_cycle(chain: str, max_visits: int) -> None:
    """Raise Cycle if the chain, which ends with this request's entry, repeats or is too long."""
    *earlier, last = _entries(chain)
    visits = sum(entry[:8] == last[:8] for entry in earlier)
    hint = "point the branch that leads back here at another agent"
    if last in earlier:
        raise Cycle("a cycle: this flow has been sent the request that it is working on", hint=hint)
    if visits >= max_visits:
        message = f"a cycle: the request has already come through this flow {visits} time(s)"
        raise Cycle(message, hint=f"{hint}, or raise FLOW_MAX_NESTING if that is meant")
    if len(earlier) >= MAX_HOPS:
        raise Cycle(f"a cycle, or a chain of more than {MAX_HOPS} flows", hint=hint)


def _entries(chain: str) -> list[str]:
    return re.findall(r"[0-9a-f]{8}\.[0-9a-f]{8}", chain)


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:8]
