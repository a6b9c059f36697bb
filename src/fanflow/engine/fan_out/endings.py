"""What is said of a branch that its join did not wait for, and of a join that failed."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from fanflow.errors import JoinFailed
from fanflow.graph.fan_outs import FanOut
from fanflow.graph.model import END, quoted
from fanflow.graph.results import BranchResult
from fanflow.project import place_of
from fanflow.state.channels import BranchRecord, results_of

MOST_REASONS_SHOWN = 8
NOT_NEEDED = "cancelled, as others had decided"  # Stored, and compared.
OUTRUN = "cancelled, as others answered first"
CUT_SHORT = ("cancelled", "skipped")  # These follow from a verdict, and have no part in it.


def cut_short(fan: FanOut, branch: BranchRecord, status: Any) -> BranchRecord:
    reason = None
    if status == "timeout":
        reason = f"timed out after {fan.policy.timeout:g} s"
    elif status == "cancelled":
        reason = NOT_NEEDED if fan.policy.until else OUTRUN
    return {**branch, "status": status, "error": reason}


def as_pending(branches: Sequence[BranchRecord]) -> list[BranchResult]:
    """As `Join(until=…)` is shown them."""
    return [
        replace(each, status="pending", text="", output={}, error=None)
        if each.status in ("running", *CUT_SHORT)
        else each
        for each in results_of(branches)
    ]


def join_failed(
    fan: FanOut,
    branches: Sequence[BranchRecord],
    reason: str,
    hints: Collection[str],
    cause: BaseException | None,
) -> JoinFailed:
    errors = {each["source"]: each["error"] for each in branches if each["error"] is not None}
    reasons = [f"{source}: {error}" for source, error in errors.items()]
    if len(reasons) > MOST_REASONS_SHOWN:
        reasons[MOST_REASONS_SHOWN:] = [f"and {len(reasons) - MOST_REASONS_SHOWN} more"]
    subject = f"the fan-out from {quoted(fan.fork)}" if fan.join == END else quoted(fan.join)
    failure = JoinFailed(
        f"{subject} {reason}, and {len(errors)} failed ({'; '.join(reasons)})",
        errors=errors,
        hint="; ".join(sorted(hints)[:MOST_REASONS_SHOWN]) or None,
        at=place_of(cause) if cause else None,
    )
    failure.__cause__ = cause
    return failure
