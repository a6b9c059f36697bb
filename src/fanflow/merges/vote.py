"""Vote: the commonest answer, and whether the branches that have yet to end could change it."""

import json
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from decimal import Decimal
from typing import Any

from fanflow.errors import FlowError
from fanflow.graph.parameters import is_plain_function
from fanflow.graph.results import BranchResult
from fanflow.state.attachments import files_of
from fanflow.state.plain import to_jsonable

_as_json = json.JSONEncoder(sort_keys=True, ensure_ascii=False).encode
_NO_BREAK_SPACES = str.maketrans("\xa0\u202f", "  ")  # Models and spreadsheets write them unseen.


@dataclass(frozen=True)
class Vote:
    """Give a Join `until=vote.decided`, and have the merge return `vote.merge(results)`.

    A branch's ballot is its text, or the field `key` of its data, or what the function `key` gives
    for its BranchResult. The ballot of the branch named `arbiter` wins, if it casts one.
    """

    key: str | Callable[[BranchResult], Any] | None = None
    _: KW_ONLY
    arbiter: str | None = None

    def __post_init__(self) -> None:
        if not (self.key is None or isinstance(self.key, str) or is_plain_function(self.key)):
            hint = "give a field's name, or a function of a BranchResult that is not async"
            raise FlowError(
                f"Vote(key={self.key!r}) is not valid", code="INVALID_ARGUMENT", hint=hint
            )
        if not isinstance(self.arbiter, str | None):
            message = f"a Vote's arbiter cannot be a {type(self.arbiter).__name__}"
            raise FlowError(message, code="INVALID_ARGUMENT", hint="give the name of its branch")

    def decided(self, results: Iterable[BranchResult]) -> bool:
        """Whether no pending branch could change the winner.

        With an arbiter: whether it has cast a ballot, or all the others have cast the same.
        """
        count = self._counted(results)
        if self.arbiter is None:
            return count.is_settled()
        others = sum(each.source != self.arbiter for each in count.results)
        is_unanimous = any(len(pile.voters) == others for pile in count.piles)
        return is_unanimous or count.pile_of(self.arbiter) is not None

    def merge(self, results: Iterable[BranchResult]) -> dict[str, Any]:
        """The update that sets `output` to the winner's text, with the ballots as its data."""
        count = self._counted(results)
        pile = count.winner(self.arbiter)
        data = {
            "answer": pile.ballot,
            "votes": count.votes(),
            "results": {each.source: each.output for each in count.results if each.status == "ok"},
            "errors": count.errors,
        }
        first = pile.voters[0]
        text = pile.ballot if isinstance(pile.ballot, str) else _json_of(pile.ballot)
        output = {"output_text": first.text or text, "output_data": data}
        files = files_of(first.output)
        return {"output": output | ({"files": files} if files else {})}

    def _counted(self, results: Iterable[BranchResult]) -> "_Count":
        count = _Count(sorted(results, key=lambda each: each.position))
        for place, result in enumerate(count.results):
            if result.status in ("failed", "timeout"):
                count.errors[result.source] = result.error or result.status
            elif result.status == "ok":
                try:
                    count.add(place, self._ballot_of(result))
                except Exception as error:
                    why = (
                        error
                        if isinstance(error, FlowError)
                        else f"{type(error).__name__}: {error}"
                    )
                    count.errors[result.source] = f"it cast no ballot: {why}"
        return count

    def _ballot_of(self, result: BranchResult) -> Any:
        if callable(self.key):
            return self.key(result)
        if self.key is None:
            return comparable(result.text)
        data = result.output.get("output_data")
        if not (isinstance(data, Mapping) and self.key in data):
            raise FlowError(f'its data has no "{self.key}"')
        value = to_jsonable(data[self.key])
        return comparable(value) if isinstance(value, str) else value


def first_winner(vote: Vote, results: Iterable[BranchResult]) -> BranchResult:
    """The branch whose text the merge gives."""
    return vote._counted(results).winner(vote.arbiter).voters[0]


def winning_key(data: object) -> str | None:
    """Which of its `votes` won, if this is the data of a Vote. A flow's own may have such keys."""
    match data:
        case {"answer": answer, "votes": dict(votes)} if all(map(_is_names, votes.values())):
            return next((key for key in (_json_of(answer), str(answer)) if key in votes), None)
    return None


def _is_names(voters: object) -> bool:
    return isinstance(voters, list) and all(isinstance(each, str) for each in voters)


def comparable(text: str) -> str:
    """Without case, outer space or a closing full stop."""
    text = unicodedata.normalize("NFC", text.casefold()).translate(_NO_BREAK_SPACES).strip()
    return text[:-1].rstrip() if text.endswith((".", "。")) else text


@dataclass
class _Pile:
    """The branches that cast one ballot. `first` is the place of the earliest."""

    ballot: Any
    first: int
    given: object = None
    """The ballot before it was made plain."""
    voters: list[BranchResult] = field(default_factory=list)

    @property
    def weight(self) -> Decimal:
        return sum(map(_weight_of, self.voters), Decimal())


class _Count:
    """`results` are in the order declared."""

    def __init__(self, results: list[BranchResult]) -> None:
        self.results = results
        self.errors: dict[str, str] = {}
        self._by_json: dict[str, _Pile] = {}

    @property
    def piles(self) -> list[_Pile]:
        return list(self._by_json.values())

    def add(self, place: int, given: object) -> None:
        """Ballots are the same if they are equal, or if their JSON is."""
        ballot = given if type(given) is str else to_jsonable(given)
        if ballot is None or ballot == "":
            return
        for pile in self._by_json.values():
            if type(pile.given) is type(given) and pile.given == given:
                break
        else:
            pile = self._by_json.setdefault(_json_of(ballot), _Pile(ballot, place, given))
        pile.voters.append(self.results[place])

    def pile_of(self, source: str | None) -> _Pile | None:
        return next((p for p in self.piles if any(r.source == source for r in p.voters)), None)

    def winner(self, arbiter: str | None) -> _Pile:
        if not self.piles:
            raise _no_votes(self)
        return self.pile_of(arbiter) or self.leader()

    def leader(self) -> _Pile:
        return max(self.piles, key=lambda pile: (pile.weight, -pile.first))

    def is_settled(self) -> bool:
        """Even if all that are pending vote against the leader, for one rival or for a new one."""
        places = [place for place, each in enumerate(self.results) if each.status == "pending"]
        if not (places and self.piles):
            return not places
        weights, leader = [_weight_of(self.results[place]) for place in places], self.leader()
        least = leader.weight + sum(each for each in weights if each < 0)
        to_come = sum(each for each in weights if each > 0)
        rivals = [*(pile for pile in self.piles if pile is not leader), _Pile(None, places[0])]
        return all(
            (least, -leader.first) > (rival.weight + to_come, -min(rival.first, places[0]))
            for rival in rivals
        )

    def votes(self) -> dict[str, list[str]]:
        """A text is its own key, unless that is the JSON of another ballot, as "1" is of 1."""
        votes = {}
        for as_json, pile in self._by_json.items():
            is_plain = isinstance(pile.ballot, str) and pile.ballot not in self._by_json
            votes[pile.ballot if is_plain else as_json] = [each.source for each in pile.voters]
        return votes


def _weight_of(result: BranchResult) -> Decimal:
    return Decimal(str(result.weight))  # So that 0.1 and 0.2 tie with 0.3.


def _json_of(ballot: object) -> str:
    """The same for 1 and 1.0, and for any order of keys."""

    def number(written: str) -> float:
        return int(value) if (value := float(written)).is_integer() else value

    is_text = isinstance(ballot, str)
    return _as_json(ballot if is_text else json.loads(json.dumps(ballot), parse_float=number))


def _no_votes(count: _Count) -> FlowError:
    reasons = "; ".join(f"{source}: {why}" for source, why in list(count.errors.items())[:8])
    return FlowError(
        f"no branch cast a ballot{f' ({reasons})' if reasons else ''}",
        code="NO_VOTES",
        hint="a ballot is a branch's text, unless the Vote's `key` names a field of its data",
    )
