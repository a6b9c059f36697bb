"""The runs that a request has come through, which each flow passes on, so that a cycle ends."""

import re
from contextvars import ContextVar
from hashlib import sha256

from fanflow.errors import FlowError

CALL_CHAIN = "fanflow-trail"  # A header, and a key of MCP's `_meta`.
MAX_HOPS = 32

current_call_chain = ContextVar("current_call_chain", default="")


class Cycle(FlowError):
    code = "CYCLE"


def chain_headers() -> dict[str, str]:
    """What goes with a call."""
    return {CALL_CHAIN: trail} if (trail := current_call_chain.get()) else {}


def extend_chain(trail: str, flow: str, request: str) -> str:
    """`flow` is a random id that no callee knows, so a mark tells nothing of the request."""
    return ",".join([*_marks(trail)[:MAX_HOPS], f"{_digest(flow)}.{_digest(flow + request)}"])


def refuse_cycle(trail: str, most_visits: int) -> None:
    """Of a trail that ends with the request's own mark."""
    *earlier, last = _marks(trail)
    visits = sum(mark[:8] == last[:8] for mark in earlier)
    hint = "point the branch that leads back here at another agent"
    if last in earlier:
        raise Cycle("a cycle: this flow has been sent the request that it is working on", hint=hint)
    if visits >= most_visits:
        message = f"a cycle: the request has already come through this flow {visits} time(s)"
        raise Cycle(message, hint=f"{hint}, or raise FLOW_MAX_NESTING if that is meant")
    if len(earlier) >= MAX_HOPS:
        raise Cycle(f"a cycle, or a chain of more than {MAX_HOPS} flows", hint=hint)


def _marks(trail: str) -> list[str]:
    return re.findall(r"[0-9a-f]{8}\.[0-9a-f]{8}", trail)


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:8]
