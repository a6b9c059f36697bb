"""Runs every check on a graph. A check is a small function from the graph to its problems."""

from collections.abc import Callable, Iterator

from fanflow.errors import Problem
from fanflow.graph.checks import declarations, fan_outs, paths, standbys
from fanflow.graph.checks.facts import GraphFacts
from fanflow.graph.model import GraphModel

CHECKS: tuple[Callable[[GraphFacts], Iterator[Problem]], ...] = (
    declarations.duplicate_nodes,
    declarations.unknown_nodes,
    declarations.invalid_arguments,
    declarations.invalid_inputs,
    paths.no_entry,
    paths.unreachable_nodes,
    paths.dead_ends,
    paths.unbounded_loops,
    fan_outs.nested_fan_outs,
    fan_outs.shared_joins,
    fan_outs.branches_that_meet_early,
    fan_outs.branches_that_miss_the_join,
    fan_outs.forks_that_are_their_own_branch,
    fan_outs.branches_entered_from_outside,
    fan_outs.joins_without_a_fan_out,
    fan_outs.items_without_a_worker,
    fan_outs.side_effects,
    fan_outs.output_writes,
    standbys.misplaced_standbys,
    standbys.standbys_that_every_run_needs,
    standbys.races_in_lockstep,
    standbys.hedges_without_a_standby,
    standbys.unknown_arbiters,
)


def check(model: GraphModel) -> list[Problem]:
    """Return all of a graph's problems, except those that are only a consequence of another."""
    facts = GraphFacts(model)
    return list(dict.fromkeys(problem for each in CHECKS for problem in each(facts)))


def errors_among(problems: list[Problem]) -> list[Problem]:
    """Return the problems that are errors, leaving out warnings."""
    return [problem for problem in problems if problem.severity == "error"]
