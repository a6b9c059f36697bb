"""Decides whether a request starts a run: it may be a retry, a cycle, or one run too many.

An HTTP request gets here only after `server/guard.py` has checked its key, origin and size.
"""

import json
import math
import time
from dataclasses import replace
from hashlib import sha256
from typing import NamedTuple

from fanflow.call_chain import CALL_CHAIN, extend_chain, refuse_cycle
from fanflow.errors import FlowError
from fanflow.log import log
from fanflow.runs.run import ACTIVE, RETRY_WINDOW, Message, Run, now

REFUSAL_LOG_SECONDS = 10.0  # The least time between two log lines about refusals.


class Busy(FlowError):
    """The server cannot take another run now. The same request may work later."""

    code = "BUSY"


class RetryKey(NamedTuple):
    """What a request shares with its retries, in a protocol that gives a message no id."""

    text: str
    may_be_retry: bool
    """If not, the request starts a run in any case, and later retries with its key get that run."""


class RunLimit:
    """Refuses the runs that would exceed FLOW_MAX_RUNS."""

    def __init__(self, max_runs: int) -> None:
        self._max_runs = max_runs
        self._refusals = 0
        self._last_logged = -math.inf

    def check(self, run: Run, active_threads: list[str]) -> None:
        """Raise Busy unless there is room. `active_threads` has the thread of each active run."""
        if len(active_threads) >= self._max_runs:
            raise self._refusal("the server has reached its limit of runs")
        # Runs that only wait for their turn in a conversation get less than half of the places.
        must_wait = run.state == "submitted" and run.thread in active_threads
        waiting = len(active_threads) - len(set(active_threads))
        if must_wait and waiting >= (self._max_runs - 1) // 2:
            raise self._refusal("too many runs are waiting for their turn in a conversation")

    def _refusal(self, reason: str) -> Busy:
        self._refusals += 1
        if time.monotonic() > self._last_logged + REFUSAL_LOG_SECONDS:
            self._last_logged = time.monotonic()
            line = "refused a request (%d so far): %s; FLOW_MAX_RUNS is %d"
            log.warning(line, self._refusals, reason, self._max_runs)
        return Busy(f"{reason}; try again shortly")


def join_call_chain(run: Run, flow_id: str, max_nesting: int) -> Run:
    """Return the run with its own entry added to its call chain. Raise Cycle if it is in one."""
    message = run.messages[-1]
    request = json.dumps([message.text, message.data, message.files, message.about], sort_keys=True)
    chain = extend_chain(run.trace.get(CALL_CHAIN, ""), flow_id, request)
    refuse_cycle(chain, max_nesting)
    return replace(run, trace={**run.trace, CALL_CHAIN: chain})


def idempotency_key(run: Run, conversation: str | None, given: RetryKey | None) -> str:
    """Return the key that a request shares with its retries.

    `conversation` is the id that the caller sent, if any, and not one that was made up for it.
    """
    if not (given or run.policy.deduplicates_retries):
        return run.id
    # Stored keys were hashed with these fields.
    message = vars(run.messages[0]) | {"version": None}
    del message["chat"]
    request = [run.flow, run.caller, conversation or "", given.text if given else message]
    return sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()[:32]


def is_in_retry_window(run: Run) -> bool:
    """Return whether a repeat of the run's request still counts as a retry."""
    return run.state in ACTIVE or run.updated >= now() - RETRY_WINDOW


def is_retried_answer(run: Run, answer: Message) -> bool:
    """Return whether the run has just had this answer, which must not reach its next question."""
    is_repeat = answer in run.messages[2::2]
    return is_repeat and run.policy.deduplicates_retries and is_in_retry_window(run)
