"""Checks that every node is on a path from START to END, and that every loop is bounded."""

from collections.abc import Iterable, Iterator

from fanflow.errors import Problem
from fanflow.graph.checks.facts import GraphFacts
from fanflow.graph.model import END, START, quote_node
from fanflow.graph.paths import Neighbours, back_edges, reach


def no_entry(facts: GraphFacts) -> Iterator[Problem]:
    """Report a graph in which no edge leaves START."""
    if not _has_entry(facts):
        hint = "add one to each node that should run first"
        yield Problem("NO_ENTRY_NODE", "no edge leaves START", hint, facts.model.at)


def unreachable_nodes(facts: GraphFacts) -> Iterator[Problem]:
    """Report nodes that cannot be reached from START."""
    if not _has_entry(facts):
        return
    model = facts.model
    unreachable = [name for name in model.by_name if name not in facts.reachable]
    forks = {fan.join: quote_node(fan.fork) for fan in facts.fan_outs}
    for name in _root_causes(unreachable, model.successors, model.predecessors):
        entered = reach([name], model.successors, stop=facts.reachable.__contains__)
        join = next((each for each in entered if _is_reachable_join(facts, each)), None)
        if join:
            message = f'"{name}" leads to the join "{join}", but no edge leads to it'
            hint = f'add an edge from {forks.get(join, "the fork")} to "{name}"'
            yield Problem("PARALLEL_FAN_OUT_MISSING", message, hint, facts.place(name))
        else:
            message = f'"{name}" cannot be reached from START'
            hint = "add an edge that leads to it, or remove it"
            yield Problem("UNREACHABLE_NODE", message, hint, facts.place(name))


def dead_ends(facts: GraphFacts) -> Iterator[Problem]:
    """Report nodes that have no path to END."""
    model = facts.model
    # A branch that never reaches its join is reported by `branches_that_miss_the_join`.
    in_branches = [name for fan in facts.flat_fan_outs if fan.join != END for name in fan.members]
    reaches_end = set(reach([END, *facts.may_gain_outgoing], model.predecessors))
    stuck = [name for name in model.by_name if name in facts.reachable and name not in reaches_end]
    for name in _root_causes(stuck[::-1], model.predecessors, model.successors):
        if name not in in_branches:
            message = f'there is no path from "{name}" to the end'
            hint = "add an edge from it to the next node, or to the end"
            yield Problem("FINALIZE_UNREACHABLE", message, hint, facts.place(name))


def unbounded_loops(facts: GraphFacts) -> Iterator[Problem]:
    """Report the first loop of a graph that has no `max_iterations`."""
    model = facts.model
    if model.max_iterations is None:
        for source, target in back_edges(START, model.successors)[:1]:
            message = f'the edge from "{source}" back to "{target}" makes a loop with no bound'
            hint = "set max_iterations to the most passes through the loop that one run may make"
            yield Problem("UNBOUNDED_CYCLE", message, hint, model.link_between(source, target).at)


def _has_entry(facts: GraphFacts) -> bool:
    return bool(facts.model.successors[START]) or START in facts.may_gain_outgoing


def _is_reachable_join(facts: GraphFacts, name: str) -> bool:
    if name == END or name not in facts.reachable:
        return False
    return facts.model.by_name[name].is_join or any(name == fan.join for fan in facts.fan_outs)


def _root_causes(names: Iterable[str], forward: Neighbours, backward: Neighbours) -> Iterator[str]:
    """Yield the faulty nodes to report, skipping any that `forward` reaches from an earlier one."""
    explained: set[str] = set()
    for name in sorted(names, key=lambda name: bool(backward[name])):
        if name not in explained:
            explained.update(reach([name], forward, stop=explained.__contains__))
            yield name
