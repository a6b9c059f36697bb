"""Converts a graph file to the graph model. `load_graph` later gives the nodes their actions."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from fanflow.graph.model import END, START, Edge, GraphModel, Join, Link, Node, NodeKind, Route
from fanflow.graphfile.format.channels import VERDICTS
from fanflow.graphfile.format.fields import FINALIZE, FileNode, Group, has_side_effects
from fanflow.graphfile.format.outline import EdgeOrigin, Outline, ParallelBlock
from fanflow.merges.vote import Vote

KINDS: dict[str, NodeKind] = {
    "llm": "llm",
    "judge": "router",
    "agent": "registry_node",
    "python": "business",
}


def to_graph_model(outline: Outline) -> GraphModel:
    """Return the graph model of a file, with nodes that do nothing.

    Edges that a group lacks are added, so that their absence causes no further errors.
    """
    groups = outline.file.parallel_groups
    merging = {group.vote_node if group.vote else group.join: group for group in groups}
    # The added forks go first, as a loop with no exit is reported at its last declared node.
    nodes = list(_forks(outline))
    nodes += [_node(node, outline.at("nodes", i)) for i, node in enumerate(outline.file.nodes)]
    nodes += _vote_nodes(outline)
    links = [*_entry(outline), *_links(outline)]
    if {to for link in links for to in link.targets} - {node.name for node in nodes}:
        nodes.append(Node(FINALIZE, _do_nothing, at=outline.at(FINALIZE)))
        links.append(Edge(FINALIZE, END, at=outline.at(FINALIZE)))
    nodes = [
        _as_merge(node, merging[node.name]) if node.name in merging else node for node in nodes
    ]
    limit = outline.file.defaults.max_iterations
    return GraphModel(tuple(nodes), tuple(links), limit, outline.at("edges"))


def _do_nothing(state: object) -> None:
    return None


def _node(node: FileNode, at: str) -> Node:
    return Node(
        node.id,
        _do_nothing,
        KINDS[node.kind],
        timeout=node.timeout,
        retries=node.retries,
        weight=node.weight,
        side_effects=node.side_effects or has_side_effects(node.runner.force_tool or ""),
        at=at,
        standby=bool(node.standby),
    )


def _as_merge(node: Node, group: Group) -> Node:
    """Return the node at which a group's branches meet, with the group's Join and Vote."""
    fields = group.model_dump(include={"require", "first", "timeout", "max_concurrency", "hedge"})
    vote = Vote(**dict(group.vote)) if group.vote else None
    # Join would refuse `until` with `first`. A check of the file reports that, with its line.
    join = Join(**fields, until=vote.decided if vote and not group.first else None)
    return replace(node, kind="merge", join=join, merge=vote)


def _vote_nodes(outline: Outline) -> Iterator[Node]:
    """Yield the node that counts each group's vote, between the branches and the group's join."""
    for block in outline.blocks:
        if block.group.vote:
            at = outline.at("parallel_groups", block.index, "vote")
            yield Node(block.group.vote_node, _do_nothing, at=at)


def _added_fork(block: ParallelBlock) -> str | None:
    """Return the name of the fork node to add before a group, or None if it needs none.

    A fan-out must start at one node that always leads to it.
    """
    if len(block.entry_edges) > 1 or any(route for _, route in block.entry_edges):
        return f"{block.group.id} fork"
    return None


def _forks(outline: Outline) -> Iterator[Node]:
    for block in outline.blocks:
        if fork := _added_fork(block):
            yield Node(fork, _do_nothing, at=outline.at("parallel_groups", block.index))


def _entry(outline: Outline) -> Iterator[Edge]:
    """Yield the edges from START. Of several entries, the first that reaches the end is used."""
    entry = max(outline.entries, key=lambda names: names[0] in outline.reaches_end, default=[])
    return (Edge(START, name, at=outline.place(name)) for name in entry)


def _links(outline: Outline) -> Iterator[Link]:
    targets: dict[str, dict[tuple[str | None, str], str]] = {name: {} for name in outline.nodes}
    voting = [block for block in outline.blocks if block.group.vote]
    group_of = {name: b.group for b in voting for names in b.branches.values() for name in names}
    for block in voting:
        at = outline.at("parallel_groups", block.index)
        targets[block.group.vote_node] = {(None, block.group.join): at}
    for (source, route), target, at in _all_edges(outline):
        if source in group_of and target == group_of[source].join:
            target = group_of[source].vote_node
        targets.setdefault(source, {}).setdefault((route, target), at)
    for source, edges in targets.items():
        if any(route for route, _ in edges):
            yield _route(source, edges)
        else:
            yield from (Edge(source, target, at=at) for (_, target), at in edges.items())


def _all_edges(outline: Outline) -> Iterator[tuple[EdgeOrigin, str, str]]:
    """Yield the origin, target and line of the file's edges, then of those its groups imply."""
    block_of = {head: block for block in outline.blocks for head in block.branches}
    for index, edge in enumerate(outline.file.edges):
        origin, block = (edge.source, edge.route), block_of.get(edge.target)
        fork = _added_fork(block) if block and origin in block.entry_edges else None
        if edge.source != FINALIZE:
            yield origin, fork or edge.target, outline.at("edges", index)
    for block in outline.blocks:
        at, fork = outline.at("parallel_groups", block.index), _added_fork(block)
        for head, names in block.branches.items():
            yield from (
                (each, head, at) for each in ([(fork, None)] if fork else block.entry_edges)
            )
            if last := outline.dead_end_of(block, names):
                yield (last, None), block.group.join, at


def _route(source: str, edges: Mapping[tuple[str | None, str], str]) -> Route:
    choices: dict[Any, str] = {}
    for route, target in edges:
        # A missing or repeated route is an error that the checks report, so its edge is kept.
        choices[route if route and route not in choices else (route, target)] = target
    # Errors point to an edge that does not lead to `finalize`, as only that can close a loop.
    at = edges[min(edges, key=lambda edge: edge[1] == FINALIZE)]
    return Route(source, partial(_route_taken, source), choices, at, is_choice=True)


def _route_taken(judge: str, state: Mapping[str, Any]) -> str:
    return str(state[VERDICTS][judge]["way"])
