"""Vote, the merge that picks the commonest answer, and the counting of its ballots."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from decimal import Decimal
from typing import Any

from fanflow.errors import FlowError
from fanflow.graph.parameters import is_plain_function
from fanflow.graph.results import BranchResult
from fanflow.merges.vote_result import VoteResult, ballot_json
from fanflow.state.attachments import files_of
from fanflow.state.json_values import to_jsonable

MAX_ERRORS_SHOWN = 8

# Models and spreadsheets write no-break spaces, which look like ordinary ones.
_NO_BREAK_SPACES = str.maketrans("\xa0\u202f", "  ")

# Not a context variable, as a node may merge in a thread pool, which copies no context.
_observers: list[Callable[["VoteCount"], None]] = []


@dataclass(frozen=True)
class Vote:
    """A merge that picks the answer with the most weight behind it.

    Give a Join `until=vote.decided`, and have the merge node return `vote.merge(results)`.

    A branch's ballot is its text, or the field `key` of its data, or what the function `key`
    returns for its BranchResult. The ballot of the branch named `arbiter` wins, if it casts one.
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
        """Return whether no pending branch could change the winner.

        With an arbiter, return whether it has cast a ballot, or all the others have cast the same.
        """
        return VoteCount(self, results).is_decided()

    def merge(self, results: Iterable[BranchResult]) -> dict[str, Any]:
        """Return the update that sets `output` to the winner's text, with the ballots as its data.

        Raise a FlowError with the code NO_VOTES if no branch cast a ballot.
        """
        count = VoteCount(self, results)
        for observer in tuple(_observers):
            observer(count)
        return {"output": count.output()}


class VoteCount:
    """The ballots that some branches cast under a Vote, grouped where they are equal."""

    def __init__(self, vote: Vote, results: Iterable[BranchResult]) -> None:
        self.vote = vote
        self.results = sorted(results, key=lambda each: each.position)
        self._errors: dict[str, str] = {}
        self._groups: dict[str, _BallotGroup] = {}  # By the ballot's JSON.
        for index, result in enumerate(self.results):
            if result.status in ("failed", "timeout"):
                self._errors[result.source] = result.error or result.status
            elif result.status == "ok":
                try:
                    self._add(index, _ballot_of(result, vote.key))
                except Exception as error:
                    kind = "" if isinstance(error, FlowError) else f"{type(error).__name__}: "
                    self._errors[result.source] = f"it cast no ballot: {kind}{error}"

    def is_decided(self) -> bool:
        """Return whether the pending branches are no longer needed, by the Vote's rule."""
        if self.vote.arbiter is None:
            return self._has_safe_lead()
        others = sum(each.source != self.vote.arbiter for each in self.results)
        is_unanimous = any(len(group.voters) == others for group in self._groups.values())
        return is_unanimous or self._arbiters_group() is not None

    def winner(self) -> BranchResult:
        """Return the earliest declared branch that cast the winning ballot."""
        return self._winning_group().voters[0]

    def votes(self) -> dict[str, list[str]]:
        """Return the voters for each ballot.

        A text is its own key, unless that is the JSON of another ballot, as "1" is of 1.
        """
        votes = {}
        for as_json, group in self._groups.items():
            is_plain = isinstance(group.ballot, str) and group.ballot not in self._groups
            votes[group.ballot if is_plain else as_json] = [each.source for each in group.voters]
        return votes

    def result(self) -> VoteResult | None:
        """Return the answer and the votes, or None if no branch cast a ballot."""
        return VoteResult(self._winning_group().ballot, self.votes()) if self._groups else None

    def output(self) -> dict[str, Any]:
        """Return the `output` that `Vote.merge` writes."""
        group = self._winning_group()
        data = {
            **VoteResult(group.ballot, self.votes()).as_data(),
            "results": {each.source: each.output for each in self.results if each.status == "ok"},
            "errors": self._errors,
        }
        first = group.voters[0]
        text = group.ballot if isinstance(group.ballot, str) else ballot_json(group.ballot)
        output = {"output_text": first.text or text, "output_data": data}
        files = files_of(first.output)
        return output | ({"files": files} if files else {})

    def _add(self, index: int, original: object) -> None:
        """Add a branch's ballot. Two ballots are the same if they are equal, or their JSON is."""
        ballot = original if type(original) is str else to_jsonable(original)
        if ballot is None or ballot == "":
            return
        for group in self._groups.values():
            if type(group.original) is type(original) and group.original == original:
                break
        else:
            new = _BallotGroup(ballot, index, original)
            group = self._groups.setdefault(ballot_json(ballot), new)
        group.voters.append(self.results[index])

    def _winning_group(self) -> "_BallotGroup":
        if not self._groups:
            raise _no_votes(self._errors)
        return self._arbiters_group() or self._leading_group()

    def _arbiters_group(self) -> "_BallotGroup | None":
        groups, arbiter = self._groups.values(), self.vote.arbiter
        return next((g for g in groups if any(each.source == arbiter for each in g.voters)), None)

    def _leading_group(self) -> "_BallotGroup":
        return max(self._groups.values(), key=lambda group: (group.weight, -group.first_index))

    def _has_safe_lead(self) -> bool:
        """Return whether the leader wins even if every pending branch backs one rival ballot."""
        pending = [index for index, each in enumerate(self.results) if each.status == "pending"]
        if not (pending and self._groups):
            return not pending
        weights = [_weight_of(self.results[index]) for index in pending]
        leader, unseen = self._leading_group(), _BallotGroup(None, pending[0])
        worst = (leader.weight + sum(each for each in weights if each < 0), -leader.first_index)
        to_come = sum(each for each in weights if each > 0)
        return all(
            worst > (rival.weight + to_come, -min(rival.first_index, pending[0]))
            for rival in (*self._groups.values(), unseen)
            if rival is not leader
        )


@contextmanager
def observe_votes(observer: Callable[[VoteCount], None]) -> Iterator[None]:
    """Call `observer` with the count of each `Vote.merge` in this process, in the merging thread.

    It is also called for a merge that fails for lack of ballots.
    """
    _observers.append(observer)
    try:
        yield
    finally:
        _observers.remove(observer)


def original_answer(vote: Vote, output: Mapping[str, Any]) -> object:
    """Return the answer in a vote's output as the winner wrote it, before `comparable` changed it.

    A later node may have changed or dropped the rest of the vote's data. If it dropped the answer
    too, return None.
    """
    data = output.get("output_data")
    if not (isinstance(data, Mapping) and "answer" in data):
        return None
    candidates = [] if vote.key else [output.get("output_text")]
    if isinstance(vote.key, str):
        records = [each.get("output_data") for each in data.get("results", {}).values()]
        records.append(data.get("state"))  # A graph file's output has this in place of `results`.
        candidates = [each.get(vote.key) for each in records if isinstance(each, Mapping)]
    texts = (each for each in candidates if isinstance(each, str))
    return next((each for each in texts if comparable(each) == data["answer"]), data["answer"])


def comparable(text: str) -> str:
    """Return a text as it is compared: without case, outer space or a closing full stop."""
    text = unicodedata.normalize("NFC", text.casefold()).translate(_NO_BREAK_SPACES).strip()
    return text[:-1].rstrip() if text.endswith((".", "。")) else text


@dataclass
class _BallotGroup:
    """The branches that cast one ballot."""

    ballot: Any
    first_index: int
    """The index of the earliest declared voter, which breaks a tie."""
    original: object = None
    """The ballot before it was converted to JSON types."""
    voters: list[BranchResult] = field(default_factory=list)

    @property
    def weight(self) -> Decimal:
        return sum(map(_weight_of, self.voters), Decimal())


def _ballot_of(result: BranchResult, key: str | Callable[[BranchResult], Any] | None) -> Any:
    if callable(key):
        return key(result)
    if key is None:
        return comparable(result.text)
    data = result.output.get("output_data")
    if not (isinstance(data, Mapping) and key in data):
        raise FlowError(f'its data has no "{key}"')
    value = to_jsonable(data[key])
    return comparable(value) if isinstance(value, str) else value


def _weight_of(result: BranchResult) -> Decimal:
    return Decimal(str(result.weight))  # As floats, weights of 0.1 and 0.2 would not tie with 0.3.


def _no_votes(errors: Mapping[str, str]) -> FlowError:
    shown = list(errors.items())[:MAX_ERRORS_SHOWN]
    reasons = "; ".join(f"{source}: {error}" for source, error in shown)
    return FlowError(
        f"no branch cast a ballot{f' ({reasons})' if reasons else ''}",
        code="NO_VOTES",
        hint="a ballot is a branch's text, unless the Vote's `key` names a field of its data",
    )
