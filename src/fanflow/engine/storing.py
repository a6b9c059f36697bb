"""What a stored run can do without. Whatever is left out is worked out again after a crash."""

from collections.abc import Mapping, Sequence
from typing import Any

from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import Checkpoint

from fanflow.engine.compile import NEW_RUN
from fanflow.engine.flow_graph import FlowGraph
from fanflow.graph.model import START
from fanflow.langgraph_private import ERROR, INTERRUPT, PULL, triggered_nodes
from fanflow.state.channels import PROGRESS


def is_passing(checkpoint: Checkpoint) -> bool:
    """Whether the next step is hidden, and calls nobody: the start, or a gate reading reports."""
    values = checkpoint["channel_values"]
    following = triggered_nodes(values)
    return START in values or following == [NEW_RUN] or bool(following and values.get(PROGRESS))


def is_soon_checkpointed(writes: Sequence[tuple[str, Any]], task_path: str) -> bool:
    """A node outside the branches is alone in its step, so a checkpoint follows its end at once."""
    has_ended = not any(channel in (INTERRUPT, ERROR) for channel, _ in writes)
    return has_ended and task_path.startswith(f"~{PULL}")


def needs_every_step(graph: FlowGraph) -> bool:
    """A DeltaChannel is stored as its writes."""
    return any(isinstance(channel, DeltaChannel) for channel in graph.channels.values())


def stands_alone(metadata: Mapping[str, Any]) -> bool:
    """Whether a checkpoint can be read without those before it."""
    return "counters_since_delta_snapshot" not in metadata
