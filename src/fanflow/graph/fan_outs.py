"""Finding a graph's fan-outs from its structure: each fork, its branches and its join.

This works on faulty graphs too, and gives the nearest reading, for the checks to judge.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from fanflow.graph.model import END, START, GraphModel, Join, Route
from fanflow.graph.paths import reach


@dataclass(frozen=True)
class FanOut:
    fork: str
    join: str
    """END, where the branches never meet."""
    branches: Mapping[str, tuple[str, ...]]
    """Each branch's first node and all its nodes, in the order declared."""
    policy: Join
    standbys: tuple[str, ...] = ()

    @property
    def members(self) -> list[str]:
        return [name for names in self.branches.values() for name in names]


def find_fan_outs(model: GraphModel) -> list[FanOut]:
    """The fan-outs that START leads to, nearest first."""
    reachable = reach([START], model.successors)
    sure = {name: _meeting_point(model, name) for name in reachable if name in model.forks}
    found: list[FanOut] = []
    enclosing_join: dict[str, str] = {}
    for name in reachable:
        join = sure.get(name) or _routed_join(model, name, sure)
        # Within a branch, a router whose targets meet at that branch's own join is a choice.
        if join and (name in sure or enclosing_join.get(name) != join):
            found.append(_fan_out(model, name, join))
            enclosing_join.update(dict.fromkeys(found[-1].members, join))
    return found + _lone_branches(model, reachable, found)


def _walk(model: GraphModel, fork: str, head: str, join: str = END) -> list[str]:
    """What a branch can reach, as far as the next join or fork."""

    def stop(name: str) -> bool:
        return name in (fork, join) or name in model.forks or (join == END and name in model.joins)

    return [name for name in reach([head], model.successors, stop) if name not in (fork, END)]


def _walks(model: GraphModel, fork: str) -> list[list[str]]:
    return [_walk(model, fork, head) for head in model.successors[fork] if head != END]


def _meeting_point(model: GraphModel, fork: str) -> str:
    walks = _walks(model, fork)
    visits = Counter(name for walk in walks for name in walk)
    if len(walks) > 1 and (common := [name for name in visits if visits[name] == len(walks)]):
        return common[0]
    if declared := [name for name in visits if name in model.joins]:
        return max(declared, key=visits.__getitem__)
    if len(walks) == 1:  # A fan_out with no declared join: its items meet after the worker.
        after = model.successors[walks[0][0]] if walks[0] else []
        return after[0] if len(after) == 1 else END
    return next((name for name, count in visits.most_common(1) if count > 1), END)


def _routed_join(model: GraphModel, source: str, sure: Mapping[str, str]) -> str | None:
    """Where a router's targets meet, if that is a declared join. Otherwise it is a choice."""
    if not any(isinstance(link, Route) and not link.is_choice for link in model.links_from[source]):
        return None
    join = _meeting_point(model, source) if model.joins else END
    if join not in model.joins:
        return None
    walks = _walks(model, source)
    has_branch = any(join in walk[1:] for walk in walks)
    arriving = sum(join in walk or join in map(sure.get, walk) for walk in walks)
    return join if has_branch and arriving >= min(2, len(model.successors[source])) else None


def _fan_out(model: GraphModel, fork: str, join: str) -> FanOut:
    branches = {
        head: tuple(name for name in _walk(model, fork, head, join) if name != join)
        for head in model.successors[fork]
        if head not in (join, END)
    }
    policy = model.by_name[join].join if join != END else None
    return FanOut(fork, join, branches, policy or Join(), tuple(filter(model.is_standby, branches)))


def _lone_branches(model: GraphModel, reachable: list[str], found: list[FanOut]) -> list[FanOut]:
    """`a -> b -> join` is a fan-out of one, so that a Join holds with one branch as with two."""
    taken = {name for fan in found for name in (fan.fork, fan.join, *fan.members)}
    joins = {fan.join for fan in found}
    live = set(reachable)
    lone = []
    for node in model.nodes:
        heads = [name for name in model.predecessors[node.name] if name in live]
        if node.join is None or node.name in joins or len(heads) != 1 or heads[0] in taken:
            continue
        forks = model.predecessors[heads[0]]
        if len(forks) == 1 and all(len(model.successors[n]) == 1 for n in (*forks, *heads)):
            lone.append(_fan_out(model, forks[0], node.name))
    return lone
