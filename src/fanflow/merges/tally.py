"""Counts the ballots on one question, which is a whole answer or one field of it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property, lru_cache

from fanflow.graph.results import BranchResult
from fanflow.merges.ballots import Ballot
from fanflow.merges.vote_result import Reason


class Electorate:
    """A vote's branches, and its rules. A branch is known by its index in the order declared."""

    def __init__(self, results: Sequence[BranchResult], arbiter: str | None, agree: int | None):
        self.size, self.agree, self.has_arbiter = len(results), agree, arbiter is not None
        self.arbiter = next((i for i, each in enumerate(results) if each.source == arbiter), None)
        self.pending = [i for i, each in enumerate(results) if each.status == "pending"]
        self._weights = [_exact(each.weight) for each in results]

    def weight_of(self, branches: Iterable[int]) -> Decimal:
        return sum((self._weights[index] for index in branches), Decimal())

    def most_weight_of(self, branches: Iterable[int]) -> Decimal:
        """Return the most that these branches could add to one ballot."""
        return self.weight_of(index for index in branches if self._weights[index] > 0)

    def without_arbiter(self, branches: Iterable[int]) -> list[int]:
        return [index for index in branches if index != self.arbiter]


@dataclass(eq=False)
class Group:
    """The branches that cast one ballot, in the order declared. The ballot is the first one's."""

    ballot: Ballot
    voters: list[int] = field(default_factory=list)


class Tally:
    """The count of some branches' ballots, of which there must be at least one."""

    def __init__(self, electorate: Electorate, ballots: Mapping[int, Ballot]) -> None:
        self.ballots, self._electorate = ballots, electorate
        groups: dict[str, Group] = {}
        for index, ballot in ballots.items():
            if ballot.identity not in groups:
                groups[ballot.identity] = Group(ballot)
            groups[ballot.identity].voters.append(index)
        self.groups = list(groups.values())
        self._weights = {group: electorate.weight_of(group.voters) for group in self.groups}

    @cached_property
    def winner(self) -> Group:
        """The first ballot to reach `agree`, else the arbiter's, else the heaviest and earliest."""
        return (
            self._first_to_agree
            or self._arbiters
            or max(self.groups, key=self._weights.__getitem__)
        )

    @property
    def is_agreed(self) -> bool:
        """Whether the winner has `agree` ballots, or with no `agree`, a majority."""
        agree = self._electorate.agree
        return len(self.winner.voters) >= agree if agree else self._is_majority(Decimal())

    @property
    def is_settled(self) -> bool:
        """Whether the branches agreed, or the arbiter cast a ballot."""
        return self.is_agreed or self._arbiters is not None

    @property
    def reason(self) -> Reason:
        """Why the winner won."""
        rivals = [each for each in self.groups if each is not self.winner]
        has_most_voters = all(len(each.voters) < len(self.winner.voters) for each in rivals)
        if self._first_to_agree:
            return "vote" if has_most_voters else "agreement"
        if self._arbiters:
            return "arbiter"
        if any(self._weights[each] == self._weights[self.winner] for each in rivals):
            return "tie"
        if not has_most_voters:
            return "weight"
        return "vote" if self._is_majority(Decimal()) else "plurality"

    def is_decided(self, *, needs_majority: bool) -> bool:
        """Return whether the pending branches are no longer needed."""
        electorate = self._electorate
        if electorate.agree:
            return not electorate.pending or self._is_decided_by(electorate.agree)
        if electorate.has_arbiter:
            others = len(electorate.without_arbiter(range(electorate.size)))
            return self._arbiters is not None or len(self.winner.voters) == others
        return not electorate.pending or self._has_safe_lead(needs_majority)

    @cached_property
    def _arbiters(self) -> Group | None:
        return next((each for each in self.groups if self._electorate.arbiter in each.voters), None)

    @cached_property
    def _first_to_agree(self) -> Group | None:
        """The ballot that reaches `agree` first in the order declared, not that of arrival."""
        if not (agree := self._electorate.agree):
            return None
        voters = {each: self._electorate.without_arbiter(each.voters) for each in self.groups}
        enough = (each for each in self.groups if len(voters[each]) >= agree)
        return min(enough, key=lambda each: voters[each][agree - 1], default=None)

    def _is_decided_by(self, agree: int) -> bool:
        """Return whether no other ballot can still be the first to reach `agree`."""
        counted, first = self._electorate.without_arbiter, self._first_to_agree
        if not (first or self._arbiters):
            return False
        last = counted(first.voters)[agree - 1] if first else self._electorate.size
        to_come = [index for index in counted(self._electorate.pending) if index < last]
        rivals = (counted(each.voters) for each in self.groups if each is not first)
        most = max((sum(index < last for index in voters) for voters in rivals), default=0)
        return most + len(to_come) < agree

    def _has_safe_lead(self, needs_majority: bool) -> bool:
        """Return whether the leader wins even if every pending branch backs one rival ballot."""
        pending, leader = self._electorate.pending, self.winner
        to_come = self._electorate.most_weight_of(pending)
        to_lose = to_come - self._electorate.weight_of(pending)  # A weight may be negative.
        rivals = [(self._weights[g], g.voters[0]) for g in self.groups if g is not leader]
        worst = (self._weights[leader] - to_lose, -leader.voters[0])
        is_safe = all(
            worst > (weight + to_come, -min(first, pending[0]))
            for weight, first in (*rivals, (Decimal(), pending[0]))
        )
        return is_safe and (not needs_majority or self._is_majority(to_lose))

    def _is_majority(self, to_lose: Decimal) -> bool:
        """Return whether the winner has over half of all the weight, failed branches included."""
        electorate = self._electorate
        branches = range(electorate.size)
        counted = branches if self._arbiters else electorate.without_arbiter(branches)
        return 2 * (self._weights[self.winner] - to_lose) > electorate.most_weight_of(counted)


@lru_cache(maxsize=256)
def _exact(weight: float) -> Decimal:
    return Decimal(str(weight))  # As floats, weights of 0.1 and 0.2 would not tie with 0.3.
