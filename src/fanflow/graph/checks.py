"""Every check of a graph. A check is a small function from the graph to its problems."""

from collections.abc import Callable, Iterator

from fanflow.errors import Problem
from fanflow.graph import declaration_checks, fan_out_checks, path_checks
from fanflow.graph.model import GraphModel
from fanflow.graph.survey import Survey

CHECKS: tuple[Callable[[Survey], Iterator[Problem]], ...] = (
    declaration_checks.duplicate_nodes,
    declaration_checks.unknown_nodes,
    declaration_checks.invalid_arguments,
    path_checks.no_entry,
    path_checks.unreachable_nodes,
    path_checks.dead_ends,
    path_checks.unbounded_loops,
    fan_out_checks.nested_fan_outs,
    fan_out_checks.shared_joins,
    fan_out_checks.branches_that_meet_early,
    fan_out_checks.branches_that_miss_the_join,
    fan_out_checks.forks_that_are_their_own_branch,
    fan_out_checks.branches_entered_from_outside,
    fan_out_checks.joins_without_a_fan_out,
    fan_out_checks.items_without_a_worker,
    fan_out_checks.side_effects,
    fan_out_checks.output_writes,
)


def check(model: GraphModel) -> list[Problem]:
    """All that is wrong with a graph, less what only follows from another problem."""
    survey = Survey(model)
    return list(dict.fromkeys(problem for each in CHECKS for problem in each(survey)))
