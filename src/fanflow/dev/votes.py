"""Describes a vote for the `flow dev` page: why its answer won, and who cast each ballot."""

from collections.abc import Iterator
from typing import Any

from fanflow.merges.vote_result import VoteResult, Votes, ballot_json


def describe_vote(data: object) -> dict[str, Any] | None:
    """Describe the vote in an answer's data, or return None if it has none.

    `fields` is None unless the vote was on a record.
    """
    if not (result := VoteResult.read(data)):
        return None
    return {
        "why": result.explain(),
        "reason": result.decided_by,
        "ballots": _ballots(result.votes, result.winning_key),
        "fields": None if result.disputed is None else list(_fields(result)),
    }


def _ballots(votes: Votes, winner: str | None) -> list[dict[str, Any]]:
    """Describe the ballots, the winning one first."""
    keys = sorted(votes, key=lambda key: (key != winner, -len(votes[key])))
    return [{"ballot": key, "voters": votes[key], "hasWon": key == winner} for key in keys]


def _fields(result: VoteResult) -> Iterator[dict[str, Any]]:
    """Describe each field on which the branches differ or too few agree, the latter first."""
    values, disputed = dict(_values_by_path(result.answer)), result.disputed or ()
    for name in dict.fromkeys([*disputed, *result.fields]):
        value = values.get(name)
        shown = value if isinstance(value, str) else ballot_json(value)
        votes = result.fields.get(name, {shown: result.voters})
        yield {
            "name": name,
            "answer": shown,
            "isDisputed": name in disputed,
            "ballots": _ballots(votes, VoteResult(value, votes, disputed=()).winning_key),
        }


def _values_by_path(record: object, prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in record.items() if isinstance(record, dict) else ():
        yield f"{prefix}{name}", value
        yield from _values_by_path(value, f"{prefix}{name}.")
