"""What a file's graph keeps in its state, beside the keys that the file declares.

All of this is stored in checkpoints, so it is plain data, and its names cannot change.
"""

from typing import TypedDict

RUN_ID = "__fanflow_turn__"  # An id that stays the same when the run is resumed.
ARTIFACTS = "__fanflow_artifacts__"  # The latest text under each artifact's name.
VERDICTS = "__fanflow_verdicts__"  # Each judge's latest verdict.
ADVICE = "__fanflow_advice__"  # By node, the suggestions that it has yet to hear.
UNAPPROVED = "__fanflow_unapproved__"  # By node, what it made that a person has yet to approve.


class Verdict(TypedDict):
    score: float
    route: str
    reason: str
    suggestions: list[str]
    count: int
    """How many verdicts this judge has given in this run."""
    way: str
    """The choice that the run took, which is not `route` once a loop has reached its bound."""


def describe_verdict(verdict: Verdict) -> str:
    ruling = f"{verdict['route']}, with a score of {verdict['score']:g}: {verdict['reason']}"
    return "\n".join([ruling, *(f"- {each}" for each in verdict["suggestions"])])
