"""Draws a graph as a Mermaid flowchart."""

import re

from fanflow.graph.model import END, START, GraphModel, Link, Route, label

STANDBY_ARROW = '-.->|"standby"|'
PLAIN_ID = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
KEYWORD = re.compile(
    r"START|END|end|graph|flowchart|subgraph|direction|style|linkStyle|class|classDef|click|call"
    r"|href|default|interpolate|accTitle|accDescr|[ox]|node\d+"
)


def draw_mermaid(model: GraphModel) -> str:
    """Return the source of a Mermaid flowchart of the graph."""
    ids = {name: _id(name, number) for name, number in model.order.items()}
    nodes = [
        f"{ids[name]}([{label(name)}])" if name in (START, END) else f"{ids[name]}[{_quote(name)}]"
        for name in ids
    ]
    edges = [
        f"{ids[link.source]} {STANDBY_ARROW if model.is_standby(target) else arrow} {ids[target]}"
        for link in model.links
        for arrow, target in _arrows(link)
    ]
    return "\n    ".join(["flowchart LR", *nodes, *dict.fromkeys(edges)])


def _arrows(link: Link) -> list[tuple[str, str]]:
    if not isinstance(link, Route):
        return [('==>|"each item"|' if link.items else "-->", link.target)]
    return [
        ("-.->" if key == target else f"-.->|{_quote(str(key))}|", target)
        for key, target in link.choices.items()
    ]


def _id(name: str, number: int) -> str:
    if name in (START, END):
        return label(name)
    return name if PLAIN_ID.fullmatch(name) and not KEYWORD.fullmatch(name) else f"node{number}"


def _quote(text: str) -> str:
    """Quote text for Mermaid, writing any character that might be markup as an entity code."""
    return '"' + re.sub(r"[^\w .,-]", lambda match: f"#{ord(match[0])};", text) + '"'
