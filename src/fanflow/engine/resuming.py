"""Whether a stored run can go on in today's graph. LangGraph would skip what no longer fits."""

from collections.abc import Collection

from langgraph.checkpoint.base import CheckpointTuple

from fanflow.engine.langgraph_private import triggered_nodes
from fanflow.errors import FlowError
from fanflow.graph.fan_outs import find_fan_outs
from fanflow.graph.model import GraphModel
from fanflow.state.channels import PROGRESS, REPORTS


def check_resumable(stored: CheckpointTuple, model: GraphModel, nodes: Collection[str]) -> None:
    values = stored.checkpoint["channel_values"]
    fork_of = {name: fan.fork for fan in find_fan_outs(model) for name in fan.members}
    lost = [name for name in _branch_nodes(stored) if fork_of.get(name) != values[PROGRESS]["fork"]]
    lost += [name for name in triggered_nodes(values) if name not in nodes or name in fork_of]
    if lost:
        place = "a fan-out" if lost[0].startswith("__") else f'"{lost[0]}"'
        raise FlowError(
            f"the graph has changed: this run stopped at {place}, which is no longer where it was",
            code="GRAPH_CHANGED",
            hint="send the request again",
        )


def _branch_nodes(stored: CheckpointTuple) -> list[str]:
    """Where the unfinished branches are, and where those that have just reported go next."""
    values = stored.checkpoint["channel_values"]
    if not values.get(PROGRESS):
        return []
    pending = [value for _, channel, value in stored.pending_writes or () if channel == REPORTS]
    reported = [report["branch"] for report in (*values.get(REPORTS, ()), *pending)]
    branches = (*values[PROGRESS]["branches"], *reported)
    return [branch["node"] for branch in branches if branch["status"] == "running"]
