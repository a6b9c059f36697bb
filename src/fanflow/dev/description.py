"""Describes the flow's card and graph as JSON, for the page."""

from typing import Any

from fanflow.graph.drawing.layout import Place, lay_out
from fanflow.graph.fan_outs import find_fan_outs
from fanflow.graph.model import GraphModel, Route, arbiter_of, label
from fanflow.server.a2a.agent_card import agent_card
from fanflow.server.card import Card
from fanflow.settings import Settings


def describe_card(card: Card, settings: Settings) -> dict[str, Any]:
    """Return the flow's name, description and example questions."""
    checked = agent_card(card, settings)
    examples = [example for skill in checked.skills for example in skill.examples]
    return {"name": checked.name, "description": card.description, "examples": examples}


def describe_graph(model: GraphModel) -> dict[str, Any]:
    """Return the graph's nodes and edges, with their places in the drawing."""
    layout, fan_outs = lay_out(model), find_fan_outs(model)
    arbiters = {arbiter_of(fan.policy) for fan in fan_outs}
    branches = {
        name: {"branch": head}
        for fan in fan_outs
        for head, names in fan.branches.items()
        for name in names
    }
    return {
        "nodes": [
            {**_node(model, name), **branches.get(name, {}), "place": layout.places[name]}
            for name in model.order
        ],
        "edges": [_edge(model, *arrow, path, arbiters) for arrow, path in layout.paths.items()],
    }


def _node(model: GraphModel, name: str) -> dict[str, Any]:
    node = model.by_name.get(name)
    return {"name": name, "label": label(name), "kind": node.kind if node else "terminal"}


def _edge(
    model: GraphModel, source: str, target: str, path: list[Place], arbiters: set[str | None]
) -> dict[str, Any]:
    link = model.link_between(source, target)
    if isinstance(link, Route):
        keys = [str(key) for key, to in link.choices.items() if to == target and key != target]
        kind, text = "routed", " or ".join(keys)
    else:
        kind, text = ("items", "each item") if link.items else ("plain", "")
    if model.is_standby(target):
        kind, text = "routed", "arbiter" if target in arbiters else "standby"
    return {"source": source, "target": target, "kind": kind, "label": text, "path": path}
