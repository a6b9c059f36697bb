"""Counts one vote: every branch's ballot, and for records, every field's."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, Protocol

from fanflow.errors import FlowError
from fanflow.graph.results import BranchResult
from fanflow.merges.asking import Dispute
from fanflow.merges.ballots import (
    ABSENT,
    Ballot,
    Key,
    Path,
    as_earlier,
    ballot_of,
    field_ballot,
    record_of,
    value_at,
)
from fanflow.merges.equality import comparable
from fanflow.merges.tally import Electorate, Tally
from fanflow.merges.vote_result import REASONS, Reason, VoteResult, ballot_json
from fanflow.state.attachments import files_of
from fanflow.state.json_values import as_json

MAX_ERRORS_SHOWN = 8


class Rules(Protocol):
    """The options of a Vote."""

    @property
    def key(self) -> Key: ...
    @property
    def arbiter(self) -> str | None: ...
    @property
    def choices(self) -> Iterable[str] | None: ...
    @property
    def agree(self) -> int | None: ...
    @property
    def otherwise(self) -> str | None: ...


class VoteCount:
    """The count of some branches' ballots under a Vote."""

    def __init__(self, vote: Rules, results: Iterable[BranchResult]) -> None:
        self.results = sorted(results, key=lambda each: each.position)
        self._vote, self._choices = vote, tuple(vote.choices) if vote.choices else None
        self._electorate = Electorate(self.results, vote.arbiter, vote.agree)
        self._errors: dict[str, str] = {}
        self._from_person: dict[Path, Any] = {}

    def is_decided(self) -> bool:
        """Return whether the pending branches are no longer needed, by the Vote's rule."""
        electorate = self._electorate
        if not (electorate.has_arbiter or electorate.agree):
            # Until half of the weight is in, no ballot need be read.
            ended = (index for index, each in enumerate(self.results) if each.status == "ok")
            if electorate.most_weight_of(electorate.pending) > electorate.most_weight_of(ended):
                return False
        if not self._ballots:
            return not electorate.pending
        # A record waits for majorities, so that `disputed` does not depend on who was quicker.
        needs_majority = bool(self._vote.otherwise) or self.is_by_field
        return all(t.is_decided(needs_majority=needs_majority) for t in self._tallies.values())

    @property
    def is_by_field(self) -> bool:
        """Whether the answer is a record, whose fields are each voted on."""
        return bool(self._ballots) and self._tallies[()].winner.ballot.has_fields

    def dispute(self) -> Dispute | None:
        """Return what neither agreement nor an arbiter has settled, or None if nothing is left."""
        if not self._ballots:
            return Dispute({(): {}}, self._choices)
        unsettled = {
            path: {self.results[index].source: each for index, each in tally.ballots.items()}
            for path, tally in self._leaves.items()
            if not tally.is_settled
        }
        return Dispute(unsettled, self._choices) if unsettled else None

    def settle(self, values: Mapping[Path, Any]) -> None:
        """Take a person's values for the paths of the dispute."""
        self._from_person = dict(values)

    def winner(self) -> BranchResult:
        """Return the earliest declared branch that cast the winning ballot, or the leading one."""
        self.check_ballots()
        return self._winners()[0] if self._winners() else self._leader

    def votes(self) -> dict[str, list[str]]:
        """Return the voters for each ballot. A record counts here as a whole."""
        return self._votes_among(self._ballots)

    def field_ballots(self, path: Path) -> dict[str, str]:
        """Return the identity of each voter's value at a path, which is the same if they agree."""
        values = {self.results[i].source: value_at(b.value, path) for i, b in self._ballots.items()}
        return {source: field_ballot(each).whole_identity for source, each in values.items()}

    def result(self) -> VoteResult | None:
        """Return the answer, the votes and why the answer won, or None if there is no answer."""
        if not (self._ballots or self._from_person):
            return None
        if not self.is_by_field:
            return VoteResult(self._answer(), self.votes(), self._reason())
        leaves = {".".join(path): tally for path, tally in self._leaves.items() if path}
        differing = {name: tally for name, tally in leaves.items() if tally.groups[1:]}
        return VoteResult(
            self._answer(),
            self.votes(),
            self._reason(),
            disputed=[name for name, tally in leaves.items() if not tally.is_agreed],
            fields={name: self._votes_among(tally.ballots) for name, tally in differing.items()},
        )

    def output(self) -> dict[str, Any]:
        """Return the `output` that `Vote.merge` writes."""
        self.check_ballots()
        result, first = self.result(), next(iter(self._winners()), None)
        assert result
        data = {
            **result.as_data(),
            **({"warnings": result.warnings} if result.warnings else {}),
            "results": {each.source: each.output for each in self.results if each.status == "ok"},
            "errors": self._errors,
        }
        text = result.answer if isinstance(result.answer, str) else ballot_json(result.answer)
        if self.is_by_field:
            text = as_json(result.answer)
        elif first and first.text and not self._choices:
            text = first.text
        files = files_of(first.output) if first else []
        return {"output_text": text, "output_data": data} | ({"files": files} if files else {})

    def check_ballots(self) -> None:
        """Raise NO_VOTES unless a branch or a person has given an answer."""
        if self._ballots or self._from_person:
            return
        shown = list(self._errors.items())[:MAX_ERRORS_SHOWN]
        reasons = "; ".join(f"{source}: {error}" for source, error in shown)
        hint = "a ballot is a branch's text, unless the Vote's `key` names a field of its data"
        if self._choices:
            hint = f"tell the branches to answer with one of: {', '.join(self._choices)}"
        problem = f"no branch cast a ballot{f' ({reasons})' if reasons else ''}"
        raise FlowError(problem, code="NO_VOTES", hint=hint)

    @cached_property
    def _ballots(self) -> dict[int, Ballot]:
        """The ballots by the index of their branch. Reading them also fills in `_errors`."""
        ballots: dict[int, Ballot] = {}
        for index, result in enumerate(self.results):
            if result.status in ("failed", "timeout"):
                self._errors[result.source] = result.error or result.status
            elif result.status == "ok":
                try:
                    if ballot := ballot_of(result, self._vote.key, self._choices):
                        ballots[index] = as_earlier(ballot, ballots.values())
                except Exception as error:
                    kind = "" if isinstance(error, FlowError) else f"{type(error).__name__}: "
                    self._errors[result.source] = f"it cast no ballot: {kind}{error}"
        return ballots

    @cached_property
    def _tallies(self) -> dict[Path, Tally]:
        return dict(self._count((), self._ballots)) if self._ballots else {}

    def _count(self, path: Path, ballots: Mapping[int, Ballot]) -> Iterator[tuple[Path, Tally]]:
        """Yield the tally of one value, and if an object wins, those of its fields."""
        yield path, (tally := Tally(self._electorate, ballots))
        if tally.winner.ballot.has_fields:
            records = {index: ballots[index].value for index in tally.winner.voters}
            for name in dict.fromkeys(name for each in records.values() for name in each):
                inner = {i: field_ballot(each.get(name, ABSENT)) for i, each in records.items()}
                yield from self._count((*path, name), inner)

    @cached_property
    def _leaves(self) -> dict[Path, Tally]:
        """The tallies whose winners make up the answer."""
        parents = {path[:-1] for path in self._tallies if path}
        return {path: tally for path, tally in self._tallies.items() if path not in parents}

    @property
    def _leader(self) -> BranchResult:
        return self.results[self._tallies[()].winner.voters[0]]

    def _answer(self) -> Any:
        values = {path: tally.winner.ballot.value for path, tally in self._leaves.items()}
        values |= self._from_person
        return values[()] if () in values else record_of(values)

    def _winners(self) -> list[BranchResult]:
        """Return the branches whose ballot is the answer. A merged record may be nobody's."""
        if not (self._from_person or self.is_by_field):
            return [self.results[index] for index in self._tallies[()].winner.voters]
        identity = comparable(self._answer())
        return [
            self.results[i] for i, b in self._ballots.items() if comparable(b.value) == identity
        ]

    def _reason(self) -> Reason:
        if self._from_person:
            return "person"
        return max((each.reason for each in self._tallies.values()), key=REASONS.index)

    def _votes_among(self, ballots: Mapping[int, Ballot]) -> dict[str, list[str]]:
        """Return the voters for each ballot.

        A text is its own key, unless that is the JSON of another ballot, as "1" is of 1.
        """
        groups: dict[str, tuple[Any, list[str]]] = {}
        for index, ballot in ballots.items():
            value = None if ballot.value is ABSENT else ballot.value
            group = groups.setdefault(ballot.whole_identity, (value, []))
            group[1].append(self.results[index].source)
        taken = {ballot_json(value) for value, _ in groups.values()}
        votes: dict[str, list[str]] = {}
        for value, voters in groups.values():
            is_plain = isinstance(value, str) and value not in taken
            votes.setdefault(value if is_plain else ballot_json(value), []).extend(voters)
        return votes
