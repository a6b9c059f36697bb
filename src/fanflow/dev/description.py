"""The project as the page sees it."""

from pathlib import Path
from typing import Any

from fanflow.dev.watch import CODE
from fanflow.errors import Problem
from fanflow.graph.drawing.layout import Place, lay_out
from fanflow.graph.fan_outs import find_fan_outs
from fanflow.graph.model import GraphModel, Route, label
from fanflow.server.a2a.agent_card import agent_card
from fanflow.server.card import Card
from fanflow.settings import Settings

LINES_AROUND = 2


def describe_card(card: Card, settings: Settings) -> dict[str, Any]:
    checked = agent_card(card, settings)
    examples = [example for skill in checked.skills for example in skill.examples]
    return {"name": checked.name, "description": card.description, "examples": examples}


def describe_graph(model: GraphModel) -> dict[str, Any]:
    layout = lay_out(model)
    branches = {
        name: {"branch": head, "join": label(fan.join)}
        for fan in find_fan_outs(model)
        for head, names in fan.branches.items()
        for name in names
    }
    return {
        "nodes": [
            {**_node(model, name), **branches.get(name, {}), "place": layout.places[name]}
            for name in model.order
        ],
        "edges": [_edge(model, *arrow, path) for arrow, path in layout.paths.items()],
    }


def _node(model: GraphModel, name: str) -> dict[str, Any]:
    node = model.by_name.get(name)
    return {"name": name, "label": label(name), "kind": node.kind if node else "terminal"}


def _edge(model: GraphModel, source: str, target: str, path: list[Place]) -> dict[str, Any]:
    link = model.link_between(source, target)
    if isinstance(link, Route):
        keys = [str(key) for key, to in link.choices.items() if to == target and key != target]
        kind, words = "routed", " or ".join(keys)
    else:
        kind, words = ("items", "each item") if link.items else ("plain", "")
    if model.is_standby(target):
        kind, words = "routed", "standby"
    return {"source": source, "target": target, "kind": kind, "label": words, "path": path}


def describe_problem(problem: Problem) -> dict[str, Any]:
    return {**vars(problem), "excerpt": _excerpt(problem.at or "")}


def _excerpt(at: str) -> list[tuple[int, str]]:
    """The numbered lines around a place. Only code is shown, and so never the keys in `.env`."""
    name, _, line = at.rpartition(":")
    path = Path(name)
    if not (line.isdecimal() and path.suffix in CODE and path.is_file()):
        return []
    lines = path.read_text(encoding="utf-8-sig", errors="replace").removesuffix("\n").split("\n")
    return [each for each in enumerate(lines, 1) if abs(each[0] - int(line)) <= LINES_AROUND]
