"""Checks of a file's graph as a whole: its names, its entry, and all that Python graphs get."""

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

# What the shared checks would say again, and not in the file's own words.
SAID_HERE = {"NO_ENTRY_NODE", "UNKNOWN_NODE"}
# What a misspelt or forgotten name can look like.
MISSING_EDGES = {
    "FINALIZE_UNREACHABLE",
    "MULTIPLE_ENTRY_NODES",
    "PARALLEL_FAN_IN_MISSING",
    "PARALLEL_FAN_OUT_MISSING",
    "UNREACHABLE_NODE",
}
# The shared checks find fan-outs from the edges, so they misread a group that is faulty.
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


def shape(outline: Outline) -> Iterator[Problem]:
    """A later check's problems are left out where an earlier one's may well be their cause."""
    if FINALIZE in outline.nodes:
        return  # Until it is renamed, there is no telling which edges lead to the end.
    causes = [*nodes.route_coverage(outline), *groups.tangled_groups(outline)]
    causes = causes or list(groups.groups_side_by_side(outline))
    names = [*_unknown_names(outline), *nodes.ambiguous_routes(outline)]
    links = [*groups.missing_fan_outs(outline), *groups.missing_fan_ins(outline)]
    links = links or list(_loops_with_no_judge(outline))
    if not (causes or names or links):
        links = [*groups.early_meetings(outline), *groups.bypasses(outline)]
    entries = list(_entries(outline))
    is_short = any(len(group.branches) < 2 for group in outline.file.parallel_groups)
    is_unguessed = not all(stray.meant for stray in outline.strays)

    hidden = MISSING_EDGES if is_unguessed else set()
    yield from (*causes, *names, *_without(hidden, links))
    hidden = MISSING_EDGES if causes or is_short else hidden
    yield from _without(hidden, entries)
    if causes or names or links or entries or is_short:
        hidden = hidden | INFERRED_FAN_OUTS
    if names or entries:
        hidden = hidden | {"UNREACHABLE_NODE"}
    hidden = hidden | {each.code for each in links if each.code == UNBOUNDED}
    yield from _without(hidden | SAID_HERE, check(to_graph_model(outline)))


def _without(codes: set[str], problems: list[Problem]) -> Iterator[Problem]:
    return (problem for problem in problems if problem.code not in codes)


def _unknown_names(outline: Outline) -> Iterator[Problem]:
    for stray in outline.strays:
        section, index, field, *_ = stray.where
        if section == "edges":
            subject = f"an edge {'starts at' if field == 'from' else 'leads to'}"
        else:
            group = outline.file.parallel_groups[int(index)]
            subject = f'group "{group.id}" has the {"join" if field == "join" else "branch"}'
        fault = "and there is no such node"
        hint = f'did you mean "{stray.meant}"?' if stray.meant else "declare it under `nodes`"
        if stray.name == FINALIZE:
            fault, hint = "which is the end", "name a node instead"
        elif field == "from" and stray.name.lower() == "start":
            hint = "drop the edge: the entry is the node that no edge leads to"
        message = f'{subject} "{stray.name}", {fault}'
        yield Problem("UNKNOWN_NODE", message, hint, outline.at(*stray.where))


def _loops_with_no_judge(outline: Outline) -> Iterator[Problem]:
    """Those with no way out at all are left to the shared checks."""
    steps = [name for name, node in outline.nodes.items() if node.kind != "judge"]
    always: dict[str, list[str]] = {name: [] for name in outline.names}
    for name in filter(outline.ending.__contains__, steps):
        edges = outline.edges_from[name].values()
        always[name] = [each.target for each in edges if not each.route and each.target in always]
    for source, target in back_edges(START, {START: steps, **always})[:1]:
        index = next(i for i, edge in outline.edges_from[source].items() if edge.target == target)
        message = f'the edge from "{source}" back to "{target}" makes a loop that nothing ends'
        hint = "lead the loop through a judge, and set max_iterations"
        yield Problem(UNBOUNDED, message, hint, outline.at("edges", index))


def _entries(outline: Outline) -> Iterator[Problem]:
    heads = [names[0] for names in outline.entries if outline.maybe_entered.isdisjoint(names)]
    if not outline.nodes:
        yield Problem(INVALID_FILE, "the graph has no nodes", "declare one", outline.at("nodes"))
    elif not outline.entries and not outline.strays:
        message = "an edge leads to every node, so none is the entry"
        hint = "the entry has no incoming edge: if a loop goes back to it, put a node before it"
        yield Problem("NO_ENTRY_NODE", message, hint, outline.at("edges"))
    elif len(heads) > 1:
        message = f"no edge leads to {join_quoted(heads)}, and there can be only one entry"
        hint = "add the edge that is missing, or make them the branches of one group"
        yield Problem("MULTIPLE_ENTRY_NODES", message, hint, outline.place(heads[1]))
