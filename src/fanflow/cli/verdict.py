"""How a run's fan-outs were decided, in a line each."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fanflow.calls.sanitize import harmless
from fanflow.events import BranchEvent, Timed
from fanflow.graph.fan_outs import FanOut
from fanflow.graph.model import arbiter_of
from fanflow.merges.vote import winning_key

MOST_NAMES = 6
LONGEST_BALLOT = 40


def _may_decide(fan: FanOut) -> bool:
    return bool(fan.standbys or fan.policy.first or fan.policy.until)


def verdicts(
    fans: Sequence[FanOut], events: Sequence[Timed], output: Mapping[str, Any]
) -> Iterator[str]:
    """The ballots are those of the output, and so of the fan-out that has their branches."""
    ended = {e.event.source: e.event.status for e in events if isinstance(e.event, BranchEvent)}
    for fan in fans:
        own = {name: ended[name] for name in ended if name.partition("[")[0] in fan.branches}
        answered, cancelled, skipped = (
            [name for name in own if own[name] == status]
            for status in ("ok", "cancelled", "skipped")
        )
        how = _by_vote(output.get("output_data"), own, arbiter_of(fan.policy))
        if not how and answered and _may_decide(fan):
            how = f"{'Answered first' if fan.policy.first else 'Answered'}: {_names(answered)}."
        rest = {"Cancelled": cancelled, "Skipped": skipped}
        if how:
            yield harmless(" ".join([how, *(f"{k}: {_names(v)}." for k, v in rest.items() if v)]))


def _by_vote(data: object, branches: Mapping[str, str], arbiter: str | None) -> str:
    match data:
        case {"answer": answer, "votes": votes} if _is_vote_of(data, branches):
            piles = "; ".join(
                f"{_ballot(key)} by {_names(votes[key])}" for key in [*votes][:MOST_NAMES]
            )
            is_ruled = any(arbiter in names for names in votes.values())
            way = "the arbiter" if is_ruled else "vote"
            return f"Decided by {way}: {_ballot(answer)} ({piles})."
    return ""


def _is_vote_of(data: Any, branches: Mapping[str, str]) -> bool:
    is_vote = winning_key(data) is not None
    return is_vote and all(name in branches for names in data["votes"].values() for name in names)


def _ballot(ballot: object) -> str:
    text = ballot if isinstance(ballot, str) else json.dumps(ballot, ensure_ascii=False)
    text = " ".join(text.split())
    return f'"{text[:LONGEST_BALLOT]}{"…" * (len(text) > LONGEST_BALLOT)}"'


def _names(names: list[str]) -> str:
    more = f" and {len(names) - MOST_NAMES} more" if names[MOST_NAMES:] else ""
    return ", ".join(names[:MOST_NAMES]) + more
