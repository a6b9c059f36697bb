"""Checks of a graph file's overall structure: its names, entry, groups and loops.

They include the shared checks in `graph/checks/`, which graphs built in Python also get.
"""

from collections.abc import Iterator

from fanflow.errors import Problem
from fanflow.graph.checks.all import check
from fanflow.graph.model import START
from fanflow.graph.paths import back_edges
from fanflow.graphfile.checks import groups, nodes
from fanflow.graphfile.format.document import INVALID_FILE
from fanflow.graphfile.format.fields import FINALIZE
from fanflow.graphfile.format.hints import join_quoted
from fanflow.graphfile.format.outline import Outline
from fanflow.graphfile.format.to_graph import to_graph_model

UNBOUNDED = "UNBOUNDED_CYCLE"

# Codes that this module reports in the file's own terms, which the shared checks would repeat.
REPORTED_HERE = {"NO_ENTRY_NODE", "UNKNOWN_NODE"}
# Codes that a misspelt or omitted name can cause.
MISSING_EDGES = {
    "FINALIZE_UNREACHABLE",
    "MULTIPLE_ENTRY_NODES",
    "PARALLEL_FAN_IN_MISSING",
    "PARALLEL_FAN_OUT_MISSING",
    "UNREACHABLE_NODE",
}
# Codes that are unreliable if a group is invalid, as the shared checks infer fan-outs from edges.
INFERRED_FAN_OUTS = {
    "PARALLEL_FAN_IN_MISSING",
    "PARALLEL_FAN_OUT_MISSING",
    "PARALLEL_FINALIZE_BEFORE_JOIN",
    "PARALLEL_JOIN_MULTIPLE",
    "PARALLEL_NESTED_GROUP_FORBIDDEN",
    "RACE_IN_LOCKSTEP",
    "STANDBY_MISPLACED",
    "STANDBY_REQUIRED",
    "UNKNOWN_ARBITER",
}


def check_shape(outline: Outline) -> Iterator[Problem]:
    """Run the structural checks, omitting problems that an earlier problem probably caused."""
    if FINALIZE in outline.nodes:
        return  # Until that node is renamed, it is unclear which edges lead to the end.
    causes = [*nodes.route_coverage(outline), *groups.conflicting_groups(outline)]
    causes = causes or list(groups.shared_forks(outline))
    names = [*_unknown_names(outline), *nodes.ambiguous_routes(outline)]
    links = [*groups.missing_fan_outs(outline), *groups.missing_fan_ins(outline)]
    links = links or list(_loops_with_no_judge(outline))
    if not (causes or names or links):
        links = [
            *groups.branches_that_meet_early(outline),
            *groups.edges_that_bypass_the_join(outline),
        ]
    entries = list(_entry_problems(outline))
    has_small_group = any(len(group.branches) < 2 for group in outline.file.parallel_groups)
    lacks_suggestion = not all(unknown.suggestion for unknown in outline.unknown_names)

    suppressed = MISSING_EDGES if lacks_suggestion else set()
    yield from (*causes, *names, *_without(suppressed, links))
    suppressed = MISSING_EDGES if causes or has_small_group else suppressed
    yield from _without(suppressed, entries)
    if causes or names or links or entries or has_small_group:
        suppressed = suppressed | INFERRED_FAN_OUTS
    if names or entries:
        suppressed = suppressed | {"UNREACHABLE_NODE"}
    suppressed = suppressed | {each.code for each in links if each.code == UNBOUNDED}
    yield from _without(suppressed | REPORTED_HERE, check(to_graph_model(outline)))


def _without(codes: set[str], problems: list[Problem]) -> Iterator[Problem]:
    return (problem for problem in problems if problem.code not in codes)


def _unknown_names(outline: Outline) -> Iterator[Problem]:
    for unknown in outline.unknown_names:
        section, index, field, *_ = unknown.where
        if section == "edges":
            subject = f"an edge {'starts at' if field == 'from' else 'leads to'}"
        else:
            group = outline.file.parallel_groups[int(index)]
            subject = f'group "{group.id}" has the {"join" if field == "join" else "branch"}'
        fault = "and there is no such node"
        suggestion = unknown.suggestion
        hint = f'did you mean "{suggestion}"?' if suggestion else "declare it under `nodes`"
        if unknown.name == FINALIZE:
            fault, hint = "which is the end", "name a node instead"
        elif field == "from" and unknown.name.lower() == "start":
            hint = "drop the edge: the entry is the node that no edge leads to"
        message = f'{subject} "{unknown.name}", {fault}'
        yield Problem("UNKNOWN_NODE", message, hint, outline.at(*unknown.where))


def _loops_with_no_judge(outline: Outline) -> Iterator[Problem]:
    """Report the first loop of unconditional edges.

    A loop with no path to the end at all is left to the shared checks.
    """
    steps = [name for name, node in outline.nodes.items() if node.kind != "judge"]
    unconditional: dict[str, list[str]] = {name: [] for name in outline.names}
    for name in filter(outline.reaches_end.__contains__, steps):
        edges = outline.edges_from[name].values()
        unconditional[name] = [
            each.target for each in edges if not each.route and each.target in unconditional
        ]
    for source, target in back_edges(START, {START: steps, **unconditional})[:1]:
        index = next(i for i, edge in outline.edges_from[source].items() if edge.target == target)
        message = f'the edge from "{source}" back to "{target}" makes a loop that never ends'
        hint = "lead the loop through a judge, and set max_iterations"
        yield Problem(UNBOUNDED, message, hint, outline.at("edges", index))


def _entry_problems(outline: Outline) -> Iterator[Problem]:
    heads = [names[0] for names in outline.entries if outline.may_gain_incoming.isdisjoint(names)]
    if not outline.nodes:
        yield Problem(INVALID_FILE, "the graph has no nodes", "declare one", outline.at("nodes"))
    elif not outline.entries and not outline.unknown_names:
        message = "an edge leads to every node, so none is the entry"
        hint = "the entry has no incoming edge: if a loop goes back to it, put a node before it"
        yield Problem("NO_ENTRY_NODE", message, hint, outline.at("edges"))
    elif len(heads) > 1:
        message = f"no edge leads to {join_quoted(heads)}, and there can be only one entry"
        hint = "add the edge that is missing, or make them the branches of one group"
        yield Problem("MULTIPLE_ENTRY_NODES", message, hint, outline.place(heads[1]))
