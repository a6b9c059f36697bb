"""Checks of the fan-outs that decide: their standbys, their hedge and their arbiter."""

from collections.abc import Iterator
from dataclasses import replace

from fanflow.errors import Problem, did_you_mean
from fanflow.graph.checks.facts import GraphFacts
from fanflow.graph.fan_outs import FanOut
from fanflow.graph.model import Edge, arbiter_of, quote_node

MISPLACED = "STANDBY_MISPLACED"
ONE_NODE = "make its steps one node: in Python, a chain(…) or a built graph"


def misplaced_standbys(facts: GraphFacts) -> Iterator[Problem]:
    model = facts.model
    if facts.strays or not facts.reachable.issuperset(model.by_name):
        return  # Mending that may well make it a branch.
    heads = {head for fan in facts.fan_outs for head in fan.branches}
    for node in model.nodes:
        if node.standby and node.name not in heads:
            message = f'"{node.name}" is a standby, but not the first node of a branch'
            yield Problem(MISPLACED, message, "move `standby` to such a node, or drop it", node.at)
    for fan in _with_standbys(facts):
        if any(isinstance(link, Edge) and link.items for link in model.links_from[fan.fork]):
            message = f'the standby "{fan.standbys[0]}" is in a fan-out over items'
            hint = "for a fallback on each item, make the worker a built graph that has the standby"
            yield Problem(MISPLACED, message, hint, facts.place(fan.standbys[0]))


def standbys_that_every_run_needs(facts: GraphFacts) -> Iterator[Problem]:
    for fan in _with_standbys(facts):
        if fan.policy.require == "all" and not fan.policy.first:
            message = (
                f'"{fan.standbys[0]}" is a standby, but {quote_node(fan.join)} needs every branch'
            )
            hint = "give the join `first`, a vote, or a number to `require`"
            yield Problem("STANDBY_REQUIRED", message, hint, facts.place(fan.standbys[0]))


def races_in_lockstep(facts: GraphFacts) -> Iterator[Problem]:
    """A branch's second step waits for the first step of every other."""
    for fan in facts.flat_fan_outs:
        is_race = fan.standbys or ((fan.policy.first or fan.policy.until) and len(fan.branches) > 1)
        for head, names in fan.branches.items() if is_race else ():
            if len(names) > 1 or head in facts.model.successors[head]:
                message = (
                    f'the branch "{head}" has several steps, which wait for the other branches'
                )
                problem = Problem("RACE_IN_LOCKSTEP", message, ONE_NODE, facts.place(head))
                yield problem if fan.standbys else replace(problem, severity="warning")


def hedges_without_a_standby(facts: GraphFacts) -> Iterator[Problem]:
    for fan in facts.flat_fan_outs:
        if fan.policy.hedge and not fan.standbys:
            message = f"{quote_node(fan.join)} has a hedge, and no standby for it to start"
            hint = "make a branch a standby, or drop the hedge"
            yield Problem("HEDGE_UNUSED", message, hint, facts.place(fan.join), "warning")


def unknown_arbiters(facts: GraphFacts) -> Iterator[Problem]:
    for fan in facts.flat_fan_outs:
        arbiter = arbiter_of(fan.policy)
        if arbiter is not None and arbiter.partition("[")[0] not in fan.branches:
            message = f'the arbiter "{arbiter}" is not a branch of {quote_node(fan.join)}'
            hint = did_you_mean(arbiter, fan.branches) or f"choose from {', '.join(fan.branches)}"
            yield Problem("UNKNOWN_ARBITER", message, hint, facts.place(fan.join))


def _with_standbys(facts: GraphFacts) -> Iterator[FanOut]:
    return (fan for fan in facts.flat_fan_outs if fan.standbys)
