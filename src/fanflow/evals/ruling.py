"""How a fan-out would have ended, given how each branch ends when left to run, and when."""

import heapq
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from fanflow.engine.fan_out.endings import as_pending, cut_short
from fanflow.engine.fan_out.race import Race
from fanflow.engine.schema import Schema
from fanflow.graph.fan_outs import FanOut
from fanflow.graph.join import CallStandby, Close, Ended, Start, Wait, decide
from fanflow.state.channels import BranchRecord, result_of

PAUSED = "it paused to ask: "  # The start of the error of a branch that did.


@dataclass(frozen=True)
class Ruling:
    branches: list[BranchRecord]
    """Any that are still `running` were stopped by the join's failure, or by a pause."""
    started: list[BranchRecord]
    seconds: float
    question: str | None = None
    """That of the branch that pauses the flow, if one does."""


def ruling_of(fan: FanOut, whole: Sequence[BranchRecord]) -> Ruling:
    """It obeys the join's own rule as a race does, on a clock that only jumps."""
    standing = [_unstarted(each) for each in whole]
    reserve = deque(i for i, each in enumerate(whole) if each["source"] in fan.standbys)
    queue = deque(i for i in range(len(whole)) if i not in reserve)
    running: list[tuple[float, int]] = []
    started: list[BranchRecord] = []
    ended, now, last_start = Ended(), 0.0, 0.0
    while True:
        counts = (ended, len(running), len(queue), now)
        match decide(fan.policy, *counts, standbys=len(reserve), quiet=now - last_start):
            case Start() | CallStandby() as decision:
                index = (queue if isinstance(decision, Start) else reserve).popleft()
                heapq.heappush(running, (now + _seconds_of(whole[index]), index))
                started.append(whole[index])
                last_start = now
            case Wait() if running[0][0] == math.inf:
                question = str(whole[running[0][1]]["error"]).removeprefix(PAUSED)
                return Ruling(standing, started, now, question)
            case Wait(seconds) if seconds and now + seconds < running[0][0]:
                now = math.nextafter(now + seconds, math.inf)  # Rounded down, it would wait again.
            case Wait():
                now, index = heapq.heappop(running)
                standing[index] = whole[index]
                ended.append(result_of(whole[index]))
                if fan.policy.until:
                    ended.is_enough = bool(fan.policy.until(as_pending(standing)))
            case Close(status):
                for index in (*queue, *reserve, *(index for _, index in running)):
                    cut = "skipped" if index in reserve else status
                    standing[index] = cut_short(fan, standing[index], cut)
                return Ruling(standing, started, now)
            case _:
                return Ruling(standing, started, now)


def obeyed(fan: FanOut, ruling: Ruling, schema: Schema) -> list[BranchRecord]:
    """Raises what the real race would have, for too few answers or for writes that conflict."""
    ended: dict[int, BranchRecord] = {
        index: {**each, "claims": [key for key, _ in each["held"] if not schema.has_reducer(key)]}
        for index, each in enumerate(ruling.branches)
        if each["status"] != "running"
    }
    unstarted: list[BranchRecord] = [{**each, "status": "running"} for each in ruling.branches]
    Race(fan, unstarted, ()).restore(ended)
    return ruling.branches


def _seconds_of(branch: BranchRecord) -> float:
    """One that pauses never ends."""
    return math.inf if str(branch["error"]).startswith(PAUSED) else branch["seconds"]


def _unstarted(branch: BranchRecord) -> BranchRecord:
    nothing: BranchRecord = {**branch, "status": "running", "text": "", "output": {}, "error": None}
    return {**nothing, "claims": [], "held": [], "usage": {}, "seconds": 0}
