"""Telling apart the ways in which a node can stop."""

from langgraph.errors import GraphBubbleUp, is_invalid_resume

from fanflow.errors import AgentTimeout, FlowError


class NodeTimeout(FlowError):
    code = "NODE_TIMEOUT"


def is_failure(error: BaseException | None) -> bool:
    """Not a cancellation or a pause, nor a wrong answer to a pause, which can be given again."""
    if not isinstance(error, Exception):
        return False
    return not isinstance(error, GraphBubbleUp) and not is_invalid_resume(error)


def is_timeout(error: BaseException) -> bool:
    return isinstance(error, NodeTimeout | AgentTimeout)
