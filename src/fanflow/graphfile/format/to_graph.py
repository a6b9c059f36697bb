"""From a file to the graph model. Its nodes do nothing until `load_graph` gives them work."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from fanflow.graph.model import END, START, Edge, GraphModel, Join, Link, Node, NodeKind, Route
from fanflow.graphfile.format.channels import VERDICTS
from fanflow.graphfile.format.fields import FINALIZE, FileNode, Group, has_side_effects
from fanflow.graphfile.format.outline import Block, Outline, WayIn
from fanflow.merges.vote import Vote

KINDS: dict[str, NodeKind] = {
    "llm": "llm",
    "judge": "router",
    "agent": "registry_node",
    "python": "business",
}


def to_graph_model(outline: Outline) -> GraphModel:
    """The edges that a group lacks are filled in, so that nothing else is blamed for them."""
    groups = outline.file.parallel_groups
    joins = {group.vote_node if group.vote else group.join: _join(group) for group in groups}
    nodes = list(_forks(outline))  # First, as a loop with no way out is blamed on its last node.
    nodes += [_node(node, outline.at("nodes", i)) for i, node in enumerate(outline.file.nodes)]
    nodes += _counters(outline)
    links = [*_entry(outline), *_links(outline)]
    if {to for link in links for to in link.targets} - {node.name for node in nodes}:
        nodes.append(Node(FINALIZE, _idle, at=outline.at(FINALIZE)))
        links.append(Edge(FINALIZE, END, at=outline.at(FINALIZE)))
    nodes = [replace(n, kind="merge", join=joins[n.name]) if n.name in joins else n for n in nodes]
    limit = outline.file.defaults.max_iterations
    return GraphModel(tuple(nodes), tuple(links), limit, outline.at("edges"))


def _idle(state: object) -> None:
    return None


def _node(node: FileNode, at: str) -> Node:
    return Node(
        node.id,
        _idle,
        KINDS[node.kind],
        timeout=node.timeout,
        retries=node.retries,
        weight=node.weight,
        side_effects=node.side_effects or has_side_effects(node.runner.force_tool or ""),
        at=at,
        standby=bool(node.standby),
    )


def _join(group: Group) -> Join:
    fields = group.model_dump(include={"require", "first", "timeout", "max_concurrency", "hedge"})
    # With `first` too, the group is refused by a check of its own.
    vote = group.vote and not group.first and Vote(group.vote.key, arbiter=group.vote.arbiter)
    return Join(**fields, until=vote.decided if vote else None)


def _counters(outline: Outline) -> Iterator[Node]:
    """The branches of a group that votes meet at a node of its own, which leads to the join."""
    for block in outline.blocks:
        if block.group.vote:
            at = outline.at("parallel_groups", block.index, "vote")
            yield Node(block.group.vote_node, _idle, at=at)


def _own_fork(block: Block) -> str | None:
    """A fan-out has one fork that always leads to it. A group that has none is given one."""
    if len(block.ways_in) > 1 or any(route for _, route in block.ways_in):
        return f"{block.group.id} fork"
    return None


def _forks(outline: Outline) -> Iterator[Node]:
    for block in outline.blocks:
        if fork := _own_fork(block):
            yield Node(fork, _idle, at=outline.at("parallel_groups", block.index))


def _entry(outline: Outline) -> Iterator[Edge]:
    """Where there are several entries, the checks go on from the first that leads to the end."""
    entry = max(outline.entries, key=lambda names: names[0] in outline.ending, default=[])
    return (Edge(START, name, at=outline.place(name)) for name in entry)


def _links(outline: Outline) -> Iterator[Link]:
    targets: dict[str, dict[tuple[str | None, str], str]] = {name: {} for name in outline.nodes}
    voting = [block for block in outline.blocks if block.group.vote]
    group_of = {name: b.group for b in voting for names in b.branches.values() for name in names}
    for block in voting:
        at = outline.at("parallel_groups", block.index)
        targets[block.group.vote_node] = {(None, block.group.join): at}
    for (source, route), target, at in _arrows(outline):
        if source in group_of and target == group_of[source].join:
            target = group_of[source].vote_node
        targets.setdefault(source, {}).setdefault((route, target), at)
    for source, ways in targets.items():
        if any(route for route, _ in ways):
            yield _route(source, ways)
        else:
            yield from (Edge(source, target, at=at) for (_, target), at in ways.items())


def _arrows(outline: Outline) -> Iterator[tuple[WayIn, str, str]]:
    """The file's edges, and then those that its groups imply."""
    block_of = {head: block for block in outline.blocks for head in block.branches}
    for index, edge in enumerate(outline.file.edges):
        way, block = (edge.source, edge.route), block_of.get(edge.target)
        fork = _own_fork(block) if block and way in block.ways_in else None
        if edge.source != FINALIZE:
            yield way, fork or edge.target, outline.at("edges", index)
    for block in outline.blocks:
        at, fork = outline.at("parallel_groups", block.index), _own_fork(block)
        for head, names in block.branches.items():
            yield from ((way, head, at) for way in ([(fork, None)] if fork else block.ways_in))
            if last := outline.stops_short(block, names):
                yield (last, None), block.group.join, at


def _route(source: str, ways: Mapping[tuple[str | None, str], str]) -> Route:
    choices: dict[Any, str] = {}
    for route, target in ways:
        # Only a faulty file has an edge with no verdict here, or one verdict twice.
        choices[route if route and route not in choices else (route, target)] = target
    # The edge that goes on, and so may close a loop, is the one that a problem would be about.
    at = ways[min(ways, key=lambda way: way[1] == FINALIZE)]
    return Route(source, partial(_way_chosen, source), choices, at, is_choice=True)


def _way_chosen(judge: str, state: Mapping[str, Any]) -> str:
    return str(state[VERDICTS][judge]["way"])
