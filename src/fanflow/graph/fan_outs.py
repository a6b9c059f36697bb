"""Finds a graph's fan-outs from its structure: each fork, its branches and its join.

An invalid graph gets the closest interpretation, so that the checks can report what is wrong.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from fanflow.graph.model import END, START, GraphModel, Join, Route
from fanflow.graph.paths import reach


@dataclass(frozen=True)
class FanOut:
    """Branches that start at one node, the fork, and run in parallel until their join."""

    fork: str
    join: str
    """The node where the branches meet, or END if they never do."""
    branches: Mapping[str, tuple[str, ...]]
    """The nodes of each branch, keyed by its first node (its head), in the order declared."""
    policy: Join
    standbys: tuple[str, ...] = ()

    @property
    def members(self) -> list[str]:
        """The nodes of all the branches."""
        return [name for names in self.branches.values() for name in names]


def find_fan_outs(model: GraphModel) -> list[FanOut]:
    """Return the fan-outs that are reachable from START, nearest first."""
    reachable = reach([START], model.successors)
    fork_joins = {name: _meeting_point(model, name) for name in reachable if name in model.forks}
    found: list[FanOut] = []
    enclosing_join: dict[str, str] = {}
    for name in reachable:
        join = fork_joins.get(name) or _routed_join(model, name, fork_joins)
        # Within a branch, a router whose targets meet at that branch's own join is a choice.
        if join and (name in fork_joins or enclosing_join.get(name) != join):
            found.append(_fan_out(model, name, join))
            enclosing_join.update(dict.fromkeys(found[-1].members, join))
    return found + _single_branch_fan_outs(model, reachable, found)


def _branch_nodes(model: GraphModel, fork: str, head: str, join: str = END) -> list[str]:
    """Return the nodes reachable from `head`, up to and including the next join or fork."""

    def stop(name: str) -> bool:
        return name in (fork, join) or name in model.forks or (join == END and name in model.joins)

    return [name for name in reach([head], model.successors, stop) if name not in (fork, END)]


def _nodes_per_branch(model: GraphModel, fork: str) -> list[list[str]]:
    return [_branch_nodes(model, fork, head) for head in model.successors[fork] if head != END]


def _meeting_point(model: GraphModel, fork: str) -> str:
    """Return the node where a fork's branches meet, or END if there is none."""
    branches = _nodes_per_branch(model, fork)
    visits = Counter(name for nodes in branches for name in nodes)
    if len(branches) > 1 and (common := [name for name in visits if visits[name] == len(branches)]):
        return common[0]
    if declared := [name for name in visits if name in model.joins]:
        return max(declared, key=visits.__getitem__)
    if len(branches) == 1:  # A fan_out with no declared join: its items meet after the worker.
        after = model.successors[branches[0][0]] if branches[0] else []
        return after[0] if len(after) == 1 else END
    return next((name for name, count in visits.most_common(1) if count > 1), END)


def _routed_join(model: GraphModel, source: str, fork_joins: Mapping[str, str]) -> str | None:
    """Return the declared join where a router's targets meet, or None if the router is a choice."""
    if not any(isinstance(link, Route) and not link.is_choice for link in model.links_from[source]):
        return None
    join = _meeting_point(model, source) if model.joins else END
    if join not in model.joins:
        return None
    branches = _nodes_per_branch(model, source)
    has_branch = any(join in nodes[1:] for nodes in branches)
    arriving = sum(join in nodes or join in map(fork_joins.get, nodes) for nodes in branches)
    return join if has_branch and arriving >= min(2, len(model.successors[source])) else None


def _fan_out(model: GraphModel, fork: str, join: str) -> FanOut:
    branches = {
        head: tuple(name for name in _branch_nodes(model, fork, head, join) if name != join)
        for head in model.successors[fork]
        if head not in (join, END)
    }
    policy = model.by_name[join].join if join != END else None
    return FanOut(fork, join, branches, policy or Join(), tuple(filter(model.is_standby, branches)))


def _single_branch_fan_outs(
    model: GraphModel, reachable: list[str], found: list[FanOut]
) -> list[FanOut]:
    """Treat `a -> b -> join` as a fan-out, so that a Join applies to a single branch too."""
    in_fan_outs = {name for fan in found for name in (fan.fork, fan.join, *fan.members)}
    joins = {fan.join for fan in found}
    reachable_names = set(reachable)
    singles = []
    for node in model.nodes:
        heads = [name for name in model.predecessors[node.name] if name in reachable_names]
        if node.join is None or node.name in joins or len(heads) != 1 or heads[0] in in_fan_outs:
            continue
        forks = model.predecessors[heads[0]]
        if len(forks) == 1 and all(len(model.successors[n]) == 1 for n in (*forks, *heads)):
            singles.append(_fan_out(model, forks[0], node.name))
    return singles
