"""Reads the result of a vote from an output's data, and says in a sentence why its answer won."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

MAX_LISTED = 6
MAX_BALLOT_LENGTH = 40

_to_json = json.JSONEncoder(sort_keys=True, ensure_ascii=False).encode


@dataclass(frozen=True)
class VoteResult:
    """The winning ballot, and the branches that cast each ballot.

    Both fields are keys of `output_data`, so stored runs hold them and their names cannot change.
    """

    answer: Any
    votes: Mapping[str, Sequence[str]]
    """The voters for each ballot, which is keyed by its text or its JSON."""

    @classmethod
    def read(cls, data: object) -> Self | None:
        """Return the result in an `output_data`, or None if the data is not that of a vote.

        A flow's own data may have the same keys, so their values are checked too.
        """
        match data:
            case {"answer": answer, "votes": dict(votes)} if all(map(_is_names, votes.values())):
                result = cls(answer, votes)
                return result if result.winning_key in votes else None
        return None

    def as_data(self) -> dict[str, Any]:
        """Return the keys that `read` finds in an `output_data`."""
        return {"answer": self.answer, "votes": self.votes}

    @property
    def winning_key(self) -> str:
        """The key of the answer in `votes`."""
        key = ballot_json(self.answer)
        return key if key in self.votes else str(self.answer)

    @property
    def winners(self) -> Sequence[str]:
        """The branches that cast the winning ballot, in the order declared."""
        return self.votes[self.winning_key]

    @property
    def voters(self) -> list[str]:
        """All the branches that cast a ballot."""
        return [name for names in self.votes.values() for name in names]

    def explain(self, arbiter: str | None) -> str:
        """Return the sentence that says why the answer won, given the vote's arbiter."""
        listed = list(self.votes.items())[:MAX_LISTED]
        ballots = "; ".join(f"{_quote(key)} by {list_branches(names)}" for key, names in listed)
        decider = "the arbiter" if arbiter in self.voters else "vote"
        return f"Decided by {decider}: {_quote(self.answer)} ({ballots})."


def ballot_json(ballot: object) -> str:
    """Return a ballot as canonical JSON: the same for 1 and 1.0, and for any order of keys."""

    def parse_number(text: str) -> float:
        return int(value) if (value := float(text)).is_integer() else value

    if not isinstance(ballot, str):
        ballot = json.loads(json.dumps(ballot, default=str), parse_float=parse_number)
    return _to_json(ballot)


def list_branches(names: Sequence[str]) -> str:
    """Return the first few names, separated by commas, and a count of the rest."""
    more = f" and {len(names) - MAX_LISTED} more" if names[MAX_LISTED:] else ""
    return ", ".join(names[:MAX_LISTED]) + more


def _is_names(voters: object) -> bool:
    return isinstance(voters, list) and all(isinstance(each, str) for each in voters)


def _quote(ballot: object) -> str:
    text = ballot if isinstance(ballot, str) else json.dumps(ballot, ensure_ascii=False)
    text = " ".join(text.split())
    return f'"{text[:MAX_BALLOT_LENGTH]}{"…" * (len(text) > MAX_BALLOT_LENGTH)}"'
