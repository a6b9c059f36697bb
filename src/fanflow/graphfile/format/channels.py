"""The private state keys of a graph file's graph, kept beside the keys that the file declares.

They are stored in checkpoints, so their values are plain data and their names cannot change.
"""

from typing import TypedDict

RUN_ID = "__fanflow_turn__"  # The run's id, which stays the same when the run is resumed.
ARTIFACTS = "__fanflow_artifacts__"  # The latest text of each artifact, by name.
VERDICTS = "__fanflow_verdicts__"  # Each judge's latest verdict.
ADVICE = "__fanflow_advice__"  # A judge's suggestions, by the node that has yet to receive them.
UNAPPROVED = "__fanflow_unapproved__"  # Answers that await a person's approval, by node.


class Verdict(TypedDict):
    """A judge's decision on the work that it was shown."""

    score: float
    route: str
    reason: str
    suggestions: list[str]
    count: int
    """How many verdicts this judge has given in this run."""
    way: str
    """The route actually taken. It differs from `route` when a loop reaches `max_iterations`."""


def describe_verdict(verdict: Verdict) -> str:
    """Format a verdict as text: its route, score and reason, and then its suggestions."""
    summary = f"{verdict['route']}, with a score of {verdict['score']:g}: {verdict['reason']}"
    return "\n".join([summary, *(f"- {each}" for each in verdict["suggestions"])])
