"""What a valid graph comes to, in a few lines that a person can check against what they meant."""

from collections.abc import Iterator

from fanflow.graph.fan_outs import find_fan_outs
from fanflow.graph.model import GraphModel, label
from fanflow.graphfile.format.outline import Outline


def checklist(model: GraphModel, outline: Outline | None) -> str:
    """`outline` is that of the graph's file, where it has one."""
    state = list(_state_keys(outline)) if outline else []
    sections = {"state": state, "groups" if outline else "fan-outs": list(_groups(model, outline))}
    return "\n".join(
        line
        for heading, rows in sections.items()
        if rows
        for line in (f"{heading}:", *(f"  {row}" for row in rows))
    )


def _state_keys(outline: Outline) -> Iterator[str]:
    writers: dict[str, list[str]] = {name: [] for name in outline.file.state_schema}
    for node in outline.file.nodes:
        for name in node.writes_state:
            writers[name].append(node.id)
    for name, key in outline.file.state_schema.items():
        written = ", ".join(writers[name]) or "no node"
        yield f"{name} ({key.type}, {key.merge}): written by {written}"


def _groups(model: GraphModel, outline: Outline | None) -> Iterator[str]:
    groups = outline.file.parallel_groups if outline else []
    ids = {join: group.id for group in groups for join in (group.join, group.vote_node)}
    for fan in find_fan_outs(model):
        name = ids.get(fan.join, f"from {label(fan.fork)}")
        heads = (f"{head} (standby)" if head in fan.standbys else head for head in fan.branches)
        yield f"{name}: {', '.join(heads)} -> {label(fan.join)}"
