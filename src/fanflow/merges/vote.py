"""Vote, the merge that picks the commonest answer."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from fanflow.errors import FlowError
from fanflow.graph.model import is_count
from fanflow.graph.parameters import is_plain_function
from fanflow.graph.results import BranchResult
from fanflow.merges.count import VoteCount
from fanflow.merges.equality import comparable
from fanflow.merges.final_answer import final_answer

Observer = Callable[["Vote", VoteCount], None]

# Not a context variable, as a node may merge in a thread pool, which copies no context.
_observers: list[Observer] = []


@dataclass(frozen=True)
class Vote:
    """A merge that picks the answer with the most weight behind it: `.node("merge", Vote())`.

    A branch's ballot is its `final_answer`, or the one of `choices` that it gives. Typed objects
    are voted on field by field. `key` names the field of the data to vote on, or a list of them, or
    is a function from a BranchResult to its ballot.

    `agree` like ballots settle the vote. Failing that, the ballot of the branch named `arbiter`
    wins. Failing that too, `otherwise` asks a person or fails, and without it the leader wins.
    """

    key: str | Sequence[str] | Callable[[BranchResult], Any] | None = None
    _: KW_ONLY
    arbiter: str | None = None
    choices: Sequence[str] | None = None
    agree: int | None = None
    otherwise: Literal["ask", "fail"] | None = None

    def __post_init__(self) -> None:
        if _is_list_of_text(self.key):
            self._freeze("key")
        elif not (isinstance(self.key, str | None) or is_plain_function(self.key)):
            wanted = "a field's name, a list of names, or a function that is not async"
            raise self._invalid("key", wanted)
        if not isinstance(self.arbiter, str | None):
            raise self._invalid("arbiter", "the name of its branch")
        if not (self.agree is None or is_count(self.agree, least=1)):
            raise self._invalid("agree", "a whole number, 1 or more")
        if self.otherwise not in (None, "ask", "fail"):
            raise self._invalid("otherwise", '"ask" or "fail"')
        if self.choices is not None:
            self._check_choices()
            self._freeze("choices")

    def decided(self, results: Iterable[BranchResult]) -> bool:
        """Return whether no pending branch could change the answer.

        With an arbiter and no `agree`, return whether it has cast a ballot, or all the others have
        cast the same.
        """
        return VoteCount(self, results).is_decided()

    def merge(self, results: Iterable[BranchResult]) -> dict[str, Any]:
        """Return the update that sets `output` to the answer, with the ballots as its data.

        Raise a FlowError with the code NO_VOTES if no branch cast a ballot, or NO_AGREEMENT as
        `otherwise` says.
        """
        count = VoteCount(self, results)
        for observer in tuple(_observers):
            observer(self, count)
        if self.otherwise and (dispute := count.dispute()):
            if self.otherwise == "fail":
                count.check_ballots()
                hint = 'add a branch or an arbiter, or have a person decide with otherwise="ask"'
                raise FlowError(dispute.summary, code="NO_AGREEMENT", hint=hint)
            count.settle(dispute.ask())
        return {"output": count.output()}

    def _check_choices(self) -> None:
        if not (_is_list_of_text(self.choices) and are_distinct(self.choices or ())):
            raise self._invalid("choices", "a list of texts that all differ, even without case")
        if isinstance(self.key, tuple):
            raise self._invalid("key", "the name of the one field that holds the choice")

    def _freeze(self, name: str) -> None:
        vars(self)[name] = tuple(getattr(self, name))

    def _invalid(self, name: str, wanted: str) -> FlowError:
        message = f"Vote({name}={getattr(self, name)!r:.200}) is not valid"
        return FlowError(message, code="INVALID_ARGUMENT", hint=f"give {wanted}")


def are_distinct(choices: Sequence[str]) -> bool:
    """Return whether no choice is empty, and no two are equal as ballots."""
    return len({comparable(each) for each in choices} - {""}) == len(choices)


@contextmanager
def observe_votes(observer: Observer) -> Iterator[None]:
    """Call `observer` with the count of each `Vote.merge` in this process, in the merging thread.

    It is also called for a merge that then fails or pauses.
    """
    _observers.append(observer)
    try:
        yield
    finally:
        _observers.remove(observer)


def original_answer(vote: Vote, output: Mapping[str, Any]) -> object:
    """Return the answer in a vote's output as the winner wrote it, reasoning and all.

    A later node may have changed or dropped the rest of the vote's data. If it dropped the answer
    too, return None.
    """
    data = output.get("output_data")
    if not (isinstance(data, Mapping) and "answer" in data):
        return None
    if not isinstance(answer := data["answer"], str) or callable(vote.key) or vote.choices:
        return answer
    candidates = [str(output.get("output_text"))]
    if isinstance(vote.key, str):
        records = [each.get("output_data") for each in data.get("results", {}).values()]
        records.append(data.get("state"))  # A graph file's output has this in place of `results`.
        candidates = [str(each.get(vote.key)) for each in records if isinstance(each, Mapping)]
    read = str if vote.key else final_answer
    return next((e for e in candidates if comparable(read(e)) == comparable(answer)), answer)


def _is_list_of_text(value: object) -> bool:
    return (
        isinstance(value, list | tuple) and bool(value) and all(isinstance(e, str) for e in value)
    )
