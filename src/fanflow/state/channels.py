"""What the runtime keeps in a graph's state, beside the user's keys.

All of this is stored in checkpoints, so it is plain data, and its names cannot change.
"""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any, Literal, NotRequired, TypedDict

from fanflow.graph.results import BranchResult
from fanflow.usage import Usage

PROGRESS = "__fanflow_progress__"  # The fan-out under way.
REPORTS = "__fanflow_reports__"  # What its branches did in the last step.
RESULTS = "__fanflow_results__"  # The branches of the latest fan-out to have ended.
LATEST = "__fanflow_latest__"  # This run's latest answer, or the key that holds it.
PASSES = "__fanflow_passes__"  # How often each loop has been entered in this run.
ANSWERS = "__fanflow_answers__"  # By the id of an earlier question, its answer, or None.
ASKED = "__fanflow_asked__"  # The id of the latest `question`, and whether it `is_answered`.
WRITE_LOG = "__fanflow_journal__"  # The writes of a graph that runs as another's node.
CONVERSATION = "__fanflow_conversation__"  # A random id, as two flows may use one thread id.
ITEM = "__fanflow_item__"  # Not stored: the item that a fan_out's worker has as its question.

SHOWN_TO_NODES = (RESULTS, LATEST, ANSWERS)  # For the helpers that nodes call on their state.

_RESULT_FIELDS = [field.name for field in fields(BranchResult)]

Write = tuple[str, Any]
ANSWERED: Write = (ASKED, {"is_answered": True})  # Written on the way to END.


class BranchRecord(TypedDict):
    source: str
    weight: float
    status: Literal["running", "ok", "failed", "timeout", "cancelled", "skipped"]
    node: str
    """The node that it runs next, or ran last."""
    text: str
    output: dict[str, Any]
    error: str | None
    claims: list[str]
    """The keys without a reducer that it has written."""
    held: list[Write]
    """Its writes in this step, when the step is too wide to run as one wave."""
    item: NotRequired[Any]
    usage: NotRequired[dict[str, Any]]
    seconds: NotRequired[float]


def result_fields(branch: Mapping[str, Any]) -> dict[str, Any]:
    return {name: branch[name] for name in _RESULT_FIELDS if name in branch}


def result_of(branch: Mapping[str, Any], position: int = 0) -> BranchResult:
    known = result_fields(branch)
    if "usage" in known:
        known["usage"] = Usage(**known["usage"])
    return BranchResult(**known, position=position)


def results_of(branches: Iterable[Mapping[str, Any]]) -> list[BranchResult]:
    return [result_of(branch, position) for position, branch in enumerate(branches)]


class Report(TypedDict):
    index: int
    branch: BranchRecord


class FanOutRecord(TypedDict):
    fork: str
    branches: list[BranchRecord]
    step: list[int]
    """The branches that take this step, in the order in which their writes merge."""
    waiting: list[int]
    """Those of them that have not reported yet."""
    upstream: dict[str, Any]
    """The latest answer at the fork."""
