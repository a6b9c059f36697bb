"""Reads the result of a vote from an output's data, and says in a sentence why its answer won."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self, get_args

from fanflow.merges.equality import comparable

MAX_LISTED = 6
MAX_BALLOT_LENGTH = 40

Reason = Literal["vote", "agreement", "weight", "plurality", "arbiter", "tie", "person"]
REASONS: Sequence[Reason] = get_args(Reason)
"""Why an answer won. A record has the last of these that any of its fields has."""

Votes = Mapping[str, Sequence[str]]
"""The voters for each ballot, which is keyed by its text or its JSON."""

_OPENINGS: Mapping[Reason, str] = {
    "vote": "Decided by vote",
    "agreement": "Decided by the first branches to agree",
    "weight": "Decided by weight",
    "plurality": "Ahead, with no majority",
    "arbiter": "Decided by the arbiter",
    "tie": "A tie, which goes to the earliest branch",
    "person": "Decided by a person",
}

_to_json = json.JSONEncoder(sort_keys=True, ensure_ascii=False).encode


@dataclass(frozen=True)
class VoteResult:
    """A vote's answer, the branches that cast each ballot, and why the answer won.

    The fields are keys of `output_data`, so stored runs hold them and their names cannot change.
    """

    answer: Any
    votes: Votes
    decided_by: Reason = "vote"
    disputed: Sequence[str] | None = None
    """For a record, the paths of the fields on which too few branches agreed."""
    fields: Mapping[str, Votes] = field(default_factory=dict)
    """For a record, the votes on each field on which the branches differed."""

    @classmethod
    def read(cls, data: Any) -> Self | None:
        """Return the result in an `output_data`, or None if the data is not that of a vote.

        A flow's own data may have the same keys, so their values are checked too.
        """
        match data:
            case {"answer": answer, "votes": votes} if _is_votes(votes):
                reason, disputed = data.get("decided_by", "vote"), data.get("disputed")
                fields = data.get("fields")
                if reason not in REASONS:
                    return None
                if _is_names(disputed) and isinstance(fields, dict):
                    is_valid = all(map(_is_votes, fields.values()))
                    return cls(answer, votes, reason, disputed, fields) if is_valid else None
                result = cls(answer, votes, reason)
                return result if result.winners or reason == "person" else None
        return None

    def as_data(self) -> dict[str, Any]:
        """Return the keys that `read` finds in an `output_data`."""
        data = {"answer": self.answer, "votes": self.votes}
        if self.decided_by != "vote":
            data["decided_by"] = self.decided_by
        if self.disputed is not None:
            data |= {"disputed": self.disputed, "fields": self.fields}
        return data

    @property
    def warnings(self) -> list[str]:
        """The sentence of a tie, which a caller must not take for a decision."""
        return [self.explain()] if self.decided_by == "tie" else []

    @property
    def winning_key(self) -> str | None:
        """The key of the answer in `votes`. A merged record or a person's may have none."""
        for key in (ballot_json(self.answer), str(self.answer)):
            if key in self.votes:
                return key
        if self.disputed is None:
            return None
        return next((k for k in self.votes if comparable(k) == comparable(self.answer)), None)

    @property
    def winners(self) -> Sequence[str]:
        """The branches that cast the winning ballot, in the order declared."""
        return () if (key := self.winning_key) is None else self.votes[key]

    @property
    def voters(self) -> list[str]:
        """All the branches that cast a ballot."""
        return [name for names in self.votes.values() for name in names]

    def explain(self) -> str:
        """Return the sentence that says why the answer won."""
        opening = _OPENINGS[self.decided_by]
        if self.disputed is not None:
            details = [f"the branches differ on {list_names([*self.fields]) or 'no field'}"]
            details += [f"too few agree on {list_names(self.disputed)}"] if self.disputed else []
            return f"{opening}, field by field: {', and '.join(details)}."
        as_many = [each for each in self.votes.values() if len(each) >= len(self.winners)]
        if self.decided_by == "vote" and as_many[1:]:
            opening = "Chosen"  # Version 0.1 stored no reason.
        listed = list(self.votes.items())[:MAX_LISTED]
        ballots = "; ".join(f"{_quote(key)} by {list_names(names)}" for key, names in listed)
        return f"{opening}: {_quote(self.answer)} ({ballots or 'no ballots'})."


def ballot_json(ballot: object) -> str:
    """Return a ballot as canonical JSON: the same for 1 and 1.0, and for any order of keys."""

    def parse_number(text: str) -> float:
        return int(value) if (value := float(text)).is_integer() else value

    if not isinstance(ballot, str):
        ballot = json.loads(json.dumps(ballot, default=str), parse_float=parse_number)
    return _to_json(ballot)


def list_names(names: Sequence[str]) -> str:
    """Return the first few names, separated by commas, and a count of the rest."""
    more = f" and {len(names) - MAX_LISTED} more" if names[MAX_LISTED:] else ""
    return ", ".join(names[:MAX_LISTED]) + more


def _is_votes(votes: object) -> bool:
    return isinstance(votes, dict) and all(map(_is_names, votes.values()))


def _is_names(names: object) -> bool:
    return isinstance(names, list) and all(isinstance(each, str) for each in names)


def _quote(ballot: object) -> str:
    text = ballot if isinstance(ballot, str) else json.dumps(ballot, ensure_ascii=False)
    text = " ".join(text.split())
    return f'"{text[:MAX_BALLOT_LENGTH]}{"…" * (len(text) > MAX_BALLOT_LENGTH)}"'
