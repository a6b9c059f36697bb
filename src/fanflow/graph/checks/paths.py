"""Checks that every node lies on a bounded way from START to END."""

from collections.abc import Iterable, Iterator

from fanflow.errors import Problem
from fanflow.graph.checks.facts import GraphFacts
from fanflow.graph.model import END, START, quote_node
from fanflow.graph.paths import Neighbours, back_edges, reach


def no_entry(facts: GraphFacts) -> Iterator[Problem]:
    if not _has_entry(facts):
        hint = "add one to each node that should run first"
        yield Problem("NO_ENTRY_NODE", "no edge leaves START", hint, facts.model.at)


def unreachable_nodes(facts: GraphFacts) -> Iterator[Problem]:
    if not _has_entry(facts):
        return
    model = facts.model
    lost = [name for name in model.by_name if name not in facts.reachable]
    forks = {fan.join: quote_node(fan.fork) for fan in facts.fan_outs}
    for name in _origins(lost, model.successors, model.predecessors):
        entered = reach([name], model.successors, stop=facts.reachable.__contains__)
        join = next((each for each in entered if _joins_already(facts, each)), None)
        if join:
            message = f'"{name}" leads to the join "{join}", but no edge leads to it'
            hint = f'add an edge from {forks.get(join, "the fork")} to "{name}"'
            yield Problem("PARALLEL_FAN_OUT_MISSING", message, hint, facts.place(name))
        else:
            message = f'"{name}" cannot be reached from START'
            hint = "add an edge that leads to it, or remove it"
            yield Problem("UNREACHABLE_NODE", message, hint, facts.place(name))


def dead_ends(facts: GraphFacts) -> Iterator[Problem]:
    model = facts.model
    # A branch that stops short of its join has a check of its own.
    in_branches = [name for fan in facts.flat_fan_outs if fan.join != END for name in fan.members]
    ending = set(reach([END, *facts.maybe_left], model.predecessors))
    stuck = [name for name in model.by_name if name in facts.reachable and name not in ending]
    for name in _origins(stuck[::-1], model.predecessors, model.successors):
        if name not in in_branches:
            message = f'there is no way from "{name}" to the end'
            hint = "add an edge from it to the next node, or to the end"
            yield Problem("FINALIZE_UNREACHABLE", message, hint, facts.place(name))


def unbounded_loops(facts: GraphFacts) -> Iterator[Problem]:
    model = facts.model
    if model.max_iterations is None:
        for source, target in back_edges(START, model.successors)[:1]:
            message = f'the edge from "{source}" back to "{target}" makes a loop with no bound'
            hint = "set max_iterations to the most passes that one turn may make"
            yield Problem("UNBOUNDED_CYCLE", message, hint, model.link_between(source, target).at)


def _has_entry(facts: GraphFacts) -> bool:
    return bool(facts.model.successors[START]) or START in facts.maybe_left


def _joins_already(facts: GraphFacts, name: str) -> bool:
    if name == END or name not in facts.reachable:
        return False
    return facts.model.by_name[name].is_join or any(name == fan.join for fan in facts.fan_outs)


def _origins(names: Iterable[str], onward: Neighbours, backward: Neighbours) -> Iterator[str]:
    """The few of these nodes whose fault explains that of all the others."""
    explained: set[str] = set()
    for name in sorted(names, key=lambda name: bool(backward[name])):
        if name not in explained:
            explained.update(reach([name], onward, stop=explained.__contains__))
            yield name
