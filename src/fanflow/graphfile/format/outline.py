"""The structure of a graph file, as its checks and its conversion to a graph need it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from fanflow.graph.paths import reach
from fanflow.graphfile.format.document import Document, Where
from fanflow.graphfile.format.fields import FINALIZE, FileEdge, FileNode, GraphFile, Group
from fanflow.graphfile.format.hints import Suggester

# An edge's source, and the judge's route that selects it, if any.
EdgeOrigin = tuple[str, str | None]


@dataclass(frozen=True)
class UnknownName:
    """A reference to a node that is not declared, and the field where it appears."""

    name: str
    where: Where
    suggestion: str | None
    """The node that was probably meant."""


@dataclass(frozen=True)
class ParallelBlock:
    """A parallel group, with the nodes and edges that the file's `edges` place in it."""

    index: int
    group: Group
    branches: dict[str, list[str]]
    """The nodes of each branch, keyed by its first node. The join and the fork are excluded."""
    entry_edges: list[EdgeOrigin]
    """The edges into the branches from outside. Empty if the group is the graph's entry."""


class Outline:
    """A parsed graph file, indexed by node and by edge, with cached analyses of its structure."""

    def __init__(self, file: GraphFile, document: Document) -> None:
        self.file = file
        self.at = document.at
        self.nodes = {node.id: node for node in file.nodes}
        self.names = [*self.nodes, FINALIZE]
        self._indexes = {node.id: index for index, node in enumerate(file.nodes)}
        self.edges_from: dict[str, dict[int, FileEdge]] = defaultdict(dict)
        self.edges_to: dict[str, list[FileEdge]] = defaultdict(list)
        for index, edge in enumerate(file.edges):
            self.edges_from[edge.source][index] = edge
            self.edges_to[edge.target].append(edge)

    def place(self, node: str, *field: str | int) -> str:
        """Return the `file:line` of a node, or of one of its fields."""
        return self.at("nodes", self._indexes[node], *field)

    def is_known(self, name: str) -> bool:
        return name in self.nodes or name == FINALIZE

    def routes_of(self, node: FileNode) -> list[str]:
        """Return a judge's routes: those that it declares, or else those that its edges test."""
        tested = (edge.route for edge in self.edges_from[node.id].values() if edge.route)
        return (node.judge and node.judge.route_values) or list(dict.fromkeys(tested))

    @cached_property
    def successors(self) -> dict[str, list[str]]:
        def targets(name: str) -> Iterator[str]:
            return (edge.target for edge in self.edges_from[name].values())

        known = {name: filter(self.is_known, targets(name)) for name in self.nodes}
        return {**{name: list(dict.fromkeys(to)) for name, to in known.items()}, FINALIZE: []}

    @cached_property
    def _predecessors(self) -> dict[str, list[str]]:
        sources = {name: [edge.source for edge in self.edges_to[name]] for name in self.names}
        return {name: list(filter(self.is_known, each)) for name, each in sources.items()}

    @cached_property
    def reaches_end(self) -> set[str]:
        """The nodes that have a path to `finalize`."""
        return self.reaches_end_without(set())

    def reaches_end_without(self, avoided: set[str]) -> set[str]:
        """Return the nodes that have a path to `finalize` through none of `avoided`."""
        return set(reach([FINALIZE], self._predecessors, avoided.__contains__)) - avoided

    @cached_property
    def inner_groups(self) -> set[str]:
        """The ids of the groups that are listed as a branch of a group."""
        groups = self.file.parallel_groups
        branches = {name for group in groups for name in group.branches}
        return ({group.id for group in groups} & branches) - self.nodes.keys()

    @cached_property
    def unknown_names(self) -> list[UnknownName]:
        suggester, unknown_names = Suggester(), []
        with_end = dict.fromkeys(self.names)
        for name, where in self._references():
            known = with_end if where[2] in ("to", "join") else self.nodes
            if name not in known and name not in self.inner_groups:
                suggestion = FINALIZE if name.lower() == "end" else suggester.suggest(name, known)
                unknown_names.append(UnknownName(name, where, suggestion))
        return unknown_names

    def _references(self) -> Iterator[tuple[str, Where]]:
        for index, edge in enumerate(self.file.edges):
            yield edge.source, ("edges", index, "from")
            yield edge.target, ("edges", index, "to")
        for index, group in enumerate(self.file.parallel_groups):
            for number, branch in enumerate(group.branches):
                yield branch, ("parallel_groups", index, "branches", number)
            yield group.join, ("parallel_groups", index, "join")

    @cached_property
    def may_gain_incoming(self) -> set[str]:
        """The nodes that might gain an incoming edge once the unknown names are corrected."""
        targets = (edge.target for edge in self.file.edges if not self.is_known(edge.source))
        return {*targets, *self._suggestions_for("to", "branches", "join")}

    @cached_property
    def may_gain_outgoing(self) -> set[str]:
        """The nodes that might gain an outgoing edge once the unknown names are corrected."""
        sources = (edge.source for edge in self.file.edges if not self.is_known(edge.target))
        return {*sources, *self._suggestions_for("from")}

    def _suggestions_for(self, *fields: str) -> Iterator[str]:
        return (
            each.suggestion
            for each in self.unknown_names
            if each.suggestion and each.where[2] in fields
        )

    @cached_property
    def blocks(self) -> list[ParallelBlock]:
        return [self._block(*each) for each in enumerate(self.file.parallel_groups)]

    def _block(self, index: int, group: Group) -> ParallelBlock:
        heads = [name for name in group.branches if name in self.nodes and name != group.join]
        edges = [edge for head in heads for edge in self.edges_to[head]]
        inside = set(reach(heads, self.successors, stop=group.join.__eq__)) - {group.join}
        sources = [edge.source for edge in edges if edge.source in self.nodes]
        # If a branch leads back to the fork, every source seems to be inside the group. The fork
        # is then the source that has several edges to the branches.
        forks = {name for name in sources if name not in inside} or _repeated(sources)
        entry_edges = [(edge.source, edge.route) for edge in edges if edge.source in forks]
        ends = {group.join, FINALIZE, *forks}
        branches = {
            head: [n for n in reach([head], self.successors, ends.__contains__) if n not in ends]
            for head in heads
        }
        return ParallelBlock(index, group, branches, list(dict.fromkeys(entry_edges)))

    def voters(self, block: ParallelBlock) -> dict[str, FileNode | None]:
        """Return the node that casts each branch's ballot: its last node that is not a judge.

        The result is empty if the group does not vote.
        """
        branches = block.branches if block.group.vote else {}
        steps = {head: [self.nodes[name] for name in names] for head, names in branches.items()}
        return {
            head: next((node for node in reversed(nodes) if node.kind != "judge"), None)
            for head, nodes in steps.items()
        }

    def dead_end_of(self, block: ParallelBlock, names: list[str]) -> str | None:
        """Return the last node of a branch if none of its nodes leads to the join, else None."""
        arrives = any(block.group.join in self.successors[name] for name in names)
        return None if arrives or not names else names[-1]

    @cached_property
    def entries(self) -> list[list[str]]:
        """The possible entries: each node with no incoming edge, and each group of such nodes."""
        groups = [list(b.branches) for b in self.blocks if b.branches and not b.entry_edges]
        placed = {name for b in self.blocks for name in (*b.branches, b.group.join)}
        lone = [[name] for name in self.nodes if not self.edges_to[name] and name not in placed]
        return sorted([*groups, *lone], key=lambda names: self._indexes[names[0]])


def _repeated(names: list[str]) -> set[str]:
    return {name for name, count in Counter(names).items() if count > 1}
