"""The facts about a file's graph that its checks, its wiring and its nodes need."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from fanflow.graph.paths import reach
from fanflow.graphfile.format.document import Document, Where
from fanflow.graphfile.format.fields import FINALIZE, FileEdge, FileNode, GraphFile, Group
from fanflow.graphfile.format.hints import Guesser

WayIn = tuple[str, str | None]  # An edge's source, and the verdict that takes it.


@dataclass(frozen=True)
class UnknownName:
    """A name that is no node's, and the field that holds it."""

    name: str
    where: Where
    meant: str | None


@dataclass(frozen=True)
class Block:
    """A group, as the edges have it."""

    index: int
    group: Group
    branches: dict[str, list[str]]
    """Each known branch's first node, and all that it leads to short of the join and the fork."""
    ways_in: list[WayIn]
    """The edges into any of its branches from outside. None, where the group is the entry."""


class Outline:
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
        return self.at("nodes", self._indexes[node], *field)

    def is_known(self, name: str) -> bool:
        return name in self.nodes or name == FINALIZE

    def routes_of(self, node: FileNode) -> list[str]:
        """A judge's verdicts: those that it declares, or else those that its edges test."""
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
    def ending(self) -> set[str]:
        """The nodes from which there is a way to the end."""
        return self.ending_without(set())

    def ending_without(self, avoided: set[str]) -> set[str]:
        return set(reach([FINALIZE], self._predecessors, avoided.__contains__)) - avoided

    @cached_property
    def inner_groups(self) -> set[str]:
        """The groups that are named as a branch."""
        groups = self.file.parallel_groups
        branches = {name for group in groups for name in group.branches}
        return ({group.id for group in groups} & branches) - self.nodes.keys()

    @cached_property
    def strays(self) -> list[UnknownName]:
        guesser, strays = Guesser(), []
        with_end = dict.fromkeys(self.names)
        for name, where in self._references():
            known = with_end if where[2] in ("to", "join") else self.nodes
            if name not in known and name not in self.inner_groups:
                meant = FINALIZE if name.lower() == "end" else guesser.meant(name, known)
                strays.append(UnknownName(name, where, meant))
        return strays

    def _references(self) -> Iterator[tuple[str, Where]]:
        for index, edge in enumerate(self.file.edges):
            yield edge.source, ("edges", index, "from")
            yield edge.target, ("edges", index, "to")
        for index, group in enumerate(self.file.parallel_groups):
            for number, branch in enumerate(group.branches):
                yield branch, ("parallel_groups", index, "branches", number)
            yield group.join, ("parallel_groups", index, "join")

    @cached_property
    def maybe_entered(self) -> set[str]:
        """Nodes that might gain an edge in, once the unknown names are mended."""
        targets = (edge.target for edge in self.file.edges if not self.is_known(edge.source))
        return {*targets, *self._meant("to", "branches", "join")}

    @cached_property
    def maybe_left(self) -> set[str]:
        """Nodes that might gain an edge out, once the unknown names are mended."""
        sources = (edge.source for edge in self.file.edges if not self.is_known(edge.target))
        return {*sources, *self._meant("from")}

    def _meant(self, *fields: str) -> Iterator[str]:
        return (each.meant for each in self.strays if each.meant and each.where[2] in fields)

    @cached_property
    def blocks(self) -> list[Block]:
        return [self._block(*each) for each in enumerate(self.file.parallel_groups)]

    def _block(self, index: int, group: Group) -> Block:
        heads = [name for name in group.branches if name in self.nodes and name != group.join]
        edges = [edge for head in heads for edge in self.edges_to[head]]
        inside = set(reach(heads, self.successors, stop=group.join.__eq__)) - {group.join}
        sources = [edge.source for edge in edges if edge.source in self.nodes]
        # Where a branch leads back to the fork, every source looks as if it were inside.
        forks = {name for name in sources if name not in inside} or _repeated(sources)
        ways_in = [(edge.source, edge.route) for edge in edges if edge.source in forks]
        ends = {group.join, FINALIZE, *forks}
        branches = {
            head: [n for n in reach([head], self.successors, ends.__contains__) if n not in ends]
            for head in heads
        }
        return Block(index, group, branches, list(dict.fromkeys(ways_in)))

    def voters(self, block: Block) -> dict[str, FileNode | None]:
        """In a group that votes, the node that gives each branch's answer. A judge gives none."""
        branches = block.branches if block.group.vote else {}
        steps = {head: [self.nodes[name] for name in names] for head, names in branches.items()}
        return {
            head: next((node for node in reversed(nodes) if node.kind != "judge"), None)
            for head, nodes in steps.items()
        }

    def stops_short(self, block: Block, names: list[str]) -> str | None:
        """The last node of a branch that has no way at all to its join."""
        arrives = any(block.group.join in self.successors[name] for name in names)
        return None if arrives or not names else names[-1]

    @cached_property
    def entries(self) -> list[list[str]]:
        """Each node that no edge leads to, or the branches of a group of them."""
        groups = [list(b.branches) for b in self.blocks if b.branches and not b.ways_in]
        placed = {name for b in self.blocks for name in (*b.branches, b.group.join)}
        lone = [[name] for name in self.nodes if not self.edges_to[name] and name not in placed]
        return sorted([*groups, *lone], key=lambda names: self._indexes[names[0]])


def _repeated(names: list[str]) -> set[str]:
    return {name for name, count in Counter(names).items() if count > 1}
