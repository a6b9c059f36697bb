"""Knowing a request again when a client retries it."""

import json
from hashlib import sha256

from fanflow.runs.run import ACTIVE, FRESH_FOR, LOCAL, Message, Run, now


def receipt_of(run: Run, conversation: str | None) -> str:
    """`conversation` is the one that the caller named. The local user's runs are never retries."""
    if run.caller == LOCAL:
        return run.id
    message = vars(run.messages[0]) | {"version": None}  # Stored keys were hashed with this field.
    request = [run.flow, run.caller, conversation or "", message]
    return sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()[:32]


def is_fresh(run: Run) -> bool:
    return run.state in ACTIVE or run.updated >= now() - FRESH_FOR


def has_just_had(run: Run, answer: Message) -> bool:
    """Or a retry would be taken as the answer to the next question."""
    return run.caller != LOCAL and answer in run.messages[2::2] and is_fresh(run)
