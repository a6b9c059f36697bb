"""Asks a person to settle a vote, and reads their answer."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fanflow.merges.ballots import ABSENT, Ballot, Path, value_at
from fanflow.merges.choices import choice_in
from fanflow.merges.equality import comparable
from fanflow.merges.vote_result import ballot_json, list_names

MAX_SHOWN_LENGTH = 1000

Candidates = Mapping[str, Ballot]
"""The ballots on one question, by branch."""


@dataclass(frozen=True)
class Dispute:
    """What a vote left open: its whole answer, at the path `()`, or some of its fields."""

    ballots: Mapping[Path, Candidates]
    choices: tuple[str, ...] | None

    def ask(self) -> dict[Path, Any]:
        """Pause the flow until a person has given a value for each path."""
        from langgraph.types import interrupt  # Slow to import, and a graph is read without it.

        question = f"{self._description}\n\n{self._instruction}"
        answers = self._read(interrupt(question))
        while answers is None:
            answers = self._read(interrupt(f"That does not settle it. {question}"))
        return answers

    @property
    def summary(self) -> str:
        """The dispute in one line. It has no ballot, as it may be logged."""
        fields = list_names([".".join(path) for path in self.ballots if path])
        return f"too few branches agree{fields and f' on {fields}'}"

    @property
    def _description(self) -> str:
        paragraphs = ["Too few branches agree."]
        for path, candidates in self.ballots.items():
            groups: dict[str, list[str]] = {}
            for source, ballot in candidates.items():
                groups.setdefault(ballot.whole_identity, []).append(source)
            lines = [
                f"- {_shown(candidates[g[0]].value)} by {', '.join(g)}" for g in groups.values()
            ]
            heading = [f"{'.'.join(path)}:"] if path else []
            paragraphs.append("\n".join([*heading, *lines]) or "None of them cast a ballot.")
        return "\n\n".join(paragraphs)

    @property
    def _instruction(self) -> str:
        if self.choices:
            return f"Reply with one of: {', '.join(self.choices)}."
        wanted = 'a line "field: value" for each' if len(self.ballots) > 1 else "the right answer"
        return f"Reply with {wanted}, or with the name of a branch that is right."

    def _read(self, reply: object) -> dict[Path, Any] | None:
        """Return the values in a person's reply, or None if one is missing or does not fit."""
        text = reply.strip() if isinstance(reply, str) else ballot_json(reply)
        if self.choices:
            choice = choice_in(text, self.choices)
            return {(): choice} if choice else None
        is_a_ballot = any(
            comparable(text) == ballot.identity
            for candidates in self.ballots.values()
            for ballot in candidates.values()
        )
        if not is_a_ballot and any(text in candidates for candidates in self.ballots.values()):
            return {p: c[text].value if text in c else ABSENT for p, c in self.ballots.items()}
        given = {path: _value_for(path, text) for path in self.ballots}
        if len(given) == 1 and ABSENT in given.values():
            given = dict.fromkeys(given, text)
        if not text or ABSENT in given.values():
            return None
        values = {path: _typed(given[path], [*self.ballots[path].values()]) for path in given}
        return values if all(_fits(values[path], self.ballots[path]) for path in values) else None


def _value_for(path: Path, reply: str) -> Any:
    """Return a field's value in a JSON object, or in lines of "field: value", or else ABSENT."""
    name = ".".join(path)
    with suppress(ValueError, RecursionError):
        if path and isinstance(record := json.loads(reply), dict):
            return record.get(name, value_at(record, path))
    lines = (line.partition(":") for line in reply.splitlines())
    values = (value.strip() for label, _, value in lines if comparable(label) == comparable(name))
    return next(values, ABSENT) if path else ABSENT


def _typed(value: Any, ballots: Sequence[Ballot]) -> Any:
    """Return the ballot that a value equals, or else the value, in the ballots' type if it can."""
    if not isinstance(value, str):
        return value
    is_text = all(isinstance(each.value, str) for each in ballots)
    parsed = value
    with suppress(ValueError, RecursionError):
        if value.startswith('"') or not is_text:
            parsed = json.loads(value if value.startswith(('"', "[", "{")) else comparable(value))
    return next((each.value for each in ballots if each.identity == comparable(parsed)), parsed)


def _fits(value: object, candidates: Candidates) -> bool:
    """Return False for a text where the branches gave only other types, such as numbers."""
    cast = [each.value for each in candidates.values() if each.value not in (None, ABSENT)]
    return not (cast and isinstance(value, str)) or any(isinstance(each, str) for each in cast)


def _shown(value: object) -> str:
    text = "nothing" if value is ABSENT else ballot_json(value)
    return text if len(text) <= MAX_SHOWN_LENGTH else f"{text[:MAX_SHOWN_LENGTH]}…"
