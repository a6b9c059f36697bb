"""The private channels that the runtime adds to a graph's state, and the records in them.

Checkpoints store all of this. So it is plain data, and channel and field names cannot change.
"""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any, Literal, NotRequired, TypedDict

from fanflow.graph.results import BranchResult
from fanflow.usage import Usage

PROGRESS = "__fanflow_progress__"
"""The FanOutRecord of the fan-out that is running, or None."""
REPORTS = "__fanflow_reports__"
"""The Reports that branches wrote in the last superstep."""
RESULTS = "__fanflow_results__"
"""The `result_fields` of each branch of the last fan-out that ended."""
LATEST_ANSWER = "__fanflow_latest__"
"""This run's latest answer as a dict, or the name of the key that holds it."""
LOOP_PASSES = "__fanflow_passes__"
"""How many times the head of each loop has run in this run."""
EARLIER_ANSWERS = "__fanflow_answers__"
"""The answer to each earlier question, by its message id, or None if its run did not finish."""
LATEST_QUESTION = "__fanflow_asked__"
"""A dict of the latest question's message id, as `question`, and `is_answered`."""
WRITE_LOG = "__fanflow_journal__"
"""All the writes of a graph that runs as a node of another."""
CONVERSATION = "__fanflow_conversation__"
"""A random id for the conversation, needed because two flows may use the same thread id."""
ITEM = "__fanflow_item__"
"""The item that a `fan_out` worker has as its question. Nodes see it, but it is not stored."""

SHOWN_TO_NODES = (RESULTS, LATEST_ANSWER, EARLIER_ANSWERS)
"""The channels in the state that a node is given, for helpers such as `branch_results` to read."""

Write = tuple[str, Any]
"""A key of the state, and a value to write to it."""
MARK_ANSWERED: Write = (LATEST_QUESTION, {"is_answered": True})
"""The write that marks the latest question as answered. A run makes it as it goes to END."""

_RESULT_FIELDS = [field.name for field in fields(BranchResult)]


class BranchRecord(TypedDict):
    """The state of one branch. Its status is "running" from its selection until it ends."""

    source: str
    weight: float
    status: Literal["running", "ok", "failed", "timeout", "cancelled", "skipped"]
    node: str
    """The node that the branch runs next, or ran last if it has ended."""
    text: str
    output: dict[str, Any]
    error: str | None
    claims: list[str]
    """The keys without a reducer that the branch has written, which no other branch may write."""
    held: list[Write]
    """The branch's writes that are held back until a step of several supersteps is complete."""
    item: NotRequired[Any]
    usage: NotRequired[dict[str, Any]]
    seconds: NotRequired[float]


class Report(TypedDict):
    """A branch's new record, which its task writes for the gate. `index` identifies the branch."""

    index: int
    branch: BranchRecord


class FanOutRecord(TypedDict):
    """The state of a running fan-out. A branch is identified by its index in `branches`."""

    fork: str
    branches: list[BranchRecord]
    step: list[int]
    """The branches in the current step, in the order in which their writes merge."""
    waiting: list[int]
    """The branches in the current step that have not reported yet."""
    upstream: dict[str, Any]
    """The run's latest answer when the fan-out started."""


def result_fields(branch: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of a branch's record that a BranchResult has."""
    return {name: branch[name] for name in _RESULT_FIELDS if name in branch}


def result_of(branch: Mapping[str, Any], position: int = 0) -> BranchResult:
    """Return a branch's record, or its `result_fields`, as a BranchResult."""
    known = result_fields(branch)
    if "usage" in known:
        known["usage"] = Usage(**known["usage"])
    return BranchResult(**known, position=position)


def results_of(branches: Iterable[Mapping[str, Any]]) -> list[BranchResult]:
    """Return the BranchResults of all a fan-out's branches, numbered in the order given."""
    return [result_of(branch, position) for position, branch in enumerate(branches)]
