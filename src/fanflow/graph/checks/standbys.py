"""Checks of fan-outs that may not need every branch: their standbys, hedge and arbiter."""

from collections.abc import Iterator
from dataclasses import replace

from fanflow.errors import Problem, did_you_mean
from fanflow.graph.checks.facts import GraphFacts
from fanflow.graph.fan_outs import FanOut
from fanflow.graph.model import Edge, arbiter_of, quote_node

MISPLACED = "STANDBY_MISPLACED"
ONE_NODE_HINT = "make its steps one node: in Python, a chain(…) or a built graph"


def misplaced_standbys(facts: GraphFacts) -> Iterator[Problem]:
    """Report standbys that do not start a branch, or that are in a fan-out over items."""
    model = facts.model
    if facts.unknown_endpoints or not facts.reachable.issuperset(model.by_name):
        return  # The graph has other errors, and fixing them may put the standby in a branch.
    heads = {head for fan in facts.fan_outs for head in fan.branches}
    for node in model.nodes:
        if node.standby and node.name not in heads:
            message = f'"{node.name}" is a standby, but not the first node of a branch'
            hint = "move `standby` to the first node of a branch, or drop it"
            yield Problem(MISPLACED, message, hint, node.at)
    for fan in _with_standbys(facts):
        if any(isinstance(link, Edge) and link.items for link in model.links_from[fan.fork]):
            message = f'the standby "{fan.standbys[0]}" is in a fan-out over items'
            hint = "for a fallback on each item, make the worker a built graph that has the standby"
            yield Problem(MISPLACED, message, hint, facts.place(fan.standbys[0]))


def standbys_that_every_run_needs(facts: GraphFacts) -> Iterator[Problem]:
    """Report standbys whose join requires every branch, so that they would always run."""
    for fan in _with_standbys(facts):
        if fan.policy.require == "all" and not fan.policy.first:
            message = (
                f'"{fan.standbys[0]}" is a standby, but {quote_node(fan.join)} needs every branch'
            )
            hint = "give the join `first`, a vote, or a number to `require`"
            yield Problem("STANDBY_REQUIRED", message, hint, facts.place(fan.standbys[0]))


def races_in_lockstep(facts: GraphFacts) -> Iterator[Problem]:
    """Report branches of several steps in a fan-out whose branches race.

    Branches advance in lockstep: a branch's second step waits for the first step of every other.
    """
    for fan in facts.flat_fan_outs:
        is_race = fan.standbys or ((fan.policy.first or fan.policy.until) and len(fan.branches) > 1)
        for head, names in fan.branches.items() if is_race else ():
            if len(names) > 1 or head in facts.model.successors[head]:
                message = (
                    f'the branch "{head}" has several steps, which wait for the other branches'
                )
                problem = Problem("RACE_IN_LOCKSTEP", message, ONE_NODE_HINT, facts.place(head))
                yield problem if fan.standbys else replace(problem, severity="warning")


def hedges_without_a_standby(facts: GraphFacts) -> Iterator[Problem]:
    """Warn of joins that have a `hedge`, but no standby to start."""
    for fan in facts.flat_fan_outs:
        if fan.policy.hedge and not fan.standbys:
            message = f"{quote_node(fan.join)} has a hedge, and no standby for it to start"
            hint = "make a branch a standby, or drop the hedge"
            yield Problem("HEDGE_UNUSED", message, hint, facts.place(fan.join), "warning")


def unknown_arbiters(facts: GraphFacts) -> Iterator[Problem]:
    """Report votes whose arbiter is not one of the join's branches."""
    for fan in facts.flat_fan_outs:
        arbiter = arbiter_of(fan.policy)
        if arbiter is not None and arbiter.partition("[")[0] not in fan.branches:
            message = f'the arbiter "{arbiter}" is not a branch of {quote_node(fan.join)}'
            hint = did_you_mean(arbiter, fan.branches) or f"choose from {', '.join(fan.branches)}"
            yield Problem("UNKNOWN_ARBITER", message, hint, facts.place(fan.join))


def _with_standbys(facts: GraphFacts) -> Iterator[FanOut]:
    return (fan for fan in facts.flat_fan_outs if fan.standbys)
