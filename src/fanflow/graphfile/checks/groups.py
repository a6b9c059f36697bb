"""Checks of a file's groups, and that its edges agree with them."""

from collections.abc import Iterator
from itertools import islice

from fanflow.errors import Problem, did_you_mean
from fanflow.graph.checks.fan_outs import NESTED
from fanflow.graphfile.format.document import INVALID_FILE
from fanflow.graphfile.format.fields import FINALIZE, Group
from fanflow.graphfile.format.hints import join_quoted
from fanflow.graphfile.format.outline import Block, Outline, WayIn

ENDS_EARLY = "PARALLEL_FINALIZE_BEFORE_JOIN"
FLATTEN = "put the groups in a row, or make one wider group"


def branch_counts(outline: Outline) -> Iterator[Problem]:
    most = outline.file.defaults.max_parallel_branches
    for index, group in enumerate(outline.file.parallel_groups):
        count, at = len(group.branches), outline.at("parallel_groups", index, "branches")
        if count > most:
            message = f'group "{group.id}" has {count} branches, and the limit is {most}'
            hint = "split it into groups in a row"
            yield Problem("PARALLEL_BRANCH_LIMIT_EXCEEDED", message, hint, at)
        elif count < 2:
            message = f'group "{group.id}" has {"one branch" if count else "no branches"}'
            hint = "give it two or more, or drop the group and use plain edges"
            yield Problem("PARALLEL_TOO_FEW_BRANCHES", message, hint, at)


def missing_schema(outline: Outline) -> Iterator[Problem]:
    if outline.file.lacks_schema:
        message = "the graph has parallel groups, but no state_schema"
        hint = (
            "declare each key that a branch writes, as in notes: {type: list, merge: append_list}"
        )
        yield Problem("PARALLEL_STATE_SCHEMA_MISSING", message, hint, outline.at("parallel_groups"))


def silent_branches(outline: Outline) -> Iterator[Problem]:
    for block in outline.blocks:
        for head, names in () if block.group.vote else block.branches.items():
            if not any(outline.nodes[name].writes_state for name in names):
                message = f'the branch "{head}" has no writes_state, so the state loses its work'
                hint = "list the state keys that it writes"
                yield Problem("PARALLEL_METADATA_DROPPED", message, hint, outline.place(head))


def unfit_votes(outline: Outline) -> Iterator[Problem]:
    for block in outline.blocks:
        group, at = block.group, outline.at("parallel_groups", block.index, "vote")
        if group.vote and group.first:
            message = f'group "{group.id}" has both `vote` and `first`'
            yield Problem(INVALID_FILE, message, "keep one of them", at)
        key, voters = group.vote and group.vote.key, outline.voters(block)
        for head in (head for head, node in voters.items() if not node):
            message = f'the branch "{head}" only judges, and so casts no ballot'
            yield Problem(INVALID_FILE, message, "make it an llm node", outline.place(head))
        asked = [node for node in voters.values() if node and (node.writes_state or not node.agent)]
        if key and (silent := [node.id for node in asked if key not in node.writes_state]):
            message = f'the vote is on "{key}", which is not written by {join_quoted(silent)}'
            fix = "add it to the writes_state of each branch's last node"
            hint = did_you_mean(key, outline.file.state_schema.keys() - {key}) or fix
            yield Problem("UNKNOWN_STATE_KEY", message, hint, at)


def lost_writes(outline: Outline) -> Iterator[Problem]:
    schema = outline.file.state_schema
    for block in outline.blocks:
        writers: dict[str, dict[str, str]] = {}
        voters = {node.id for node in outline.voters(block).values() if node}
        for head, names in block.branches.items():
            for name in names if _is_whole(outline, block, names) else [head]:
                for key in filter(schema.__contains__, outline.nodes[name].writes_state):
                    writers.setdefault(key, {})[head] = name
        for key, heads in writers.items():
            is_voted = schema[key].merge == "last_write" and voters.issuperset(heads.values())
            if (
                len(set(heads.values())) > 1
                and schema[key].merge.endswith("_write")
                and not is_voted
            ):
                yield Problem(
                    "PARALLEL_NONDETERMINISTIC_MERGE",
                    f'the branches {join_quoted(heads)} write "{key}", and {schema[key].merge} '
                    "keeps only one value",
                    "give each branch its own key, or use a merge that combines them",
                    outline.at("state_schema", key),
                    "warning",
                )


def tangled_groups(outline: Outline) -> Iterator[Problem]:
    by_join: dict[str, Group] = {}
    by_id: dict[str, Group] = {}
    for index, group in enumerate(outline.file.parallel_groups):
        at = outline.at("parallel_groups", index)
        if by_id.setdefault(group.id, group) is not group:
            yield Problem(
                INVALID_FILE, f'there are two groups named "{group.id}"', "rename one", at
            )
        if group.join in group.branches:
            message = f'"{group.join}" is both a branch and the join of group "{group.id}"'
            yield Problem(INVALID_FILE, message, "take it out of the branches", at)
        if inner := [name for name in group.branches if name in outline.inner_groups]:
            message = f'group "{group.id}" has the group {join_quoted(inner)} as a branch'
            yield Problem(NESTED, message, FLATTEN, at)
        if group.id in outline.inner_groups:
            continue
        if (twin := by_join.setdefault(group.join, group)) is not group:
            message = f'the groups {join_quoted([twin.id, group.id])} share the join "{group.join}"'
            hint = "give each a join of its own, or make them one group"
            yield Problem("PARALLEL_JOIN_MULTIPLE", message, hint, at)


def groups_side_by_side(outline: Outline) -> Iterator[Problem]:
    """Those that share their join too have that problem instead."""
    first: dict[WayIn, Group] = {}
    for block in _flat(outline):
        for way in block.ways_in:
            if (twin := first.setdefault(way, block.group)).join != block.group.join:
                message = (
                    f'the groups {join_quoted([twin.id, block.group.id])} both start at "{way[0]}"'
                )
                yield Problem(NESTED, message, FLATTEN, outline.at("parallel_groups", block.index))
                break


def missing_fan_outs(outline: Outline) -> Iterator[Problem]:
    for block in _flat(outline):
        for head in block.branches:
            present = {(edge.source, edge.route) for edge in outline.edges_to[head]}
            fork, route = next((way for way in block.ways_in if way not in present), (None, None))
            if fork and head not in outline.maybe_entered:
                message = f'no edge leads from "{fork}" to "{head}", a branch of "{block.group.id}"'
                when = f", when: judge.route == {route}" if route else ""
                hint = f"add the edge {{from: {fork}, to: {head}{when}}}"
                yield Problem("PARALLEL_FAN_OUT_MISSING", message, hint, outline.place(head))


def missing_fan_ins(outline: Outline) -> Iterator[Problem]:
    for block in _flat(outline):
        join = block.group.join
        for head, names in block.branches.items() if outline.is_known(join) else ():
            if not _is_whole(outline, block, names):
                message = f'the branch "{head}" can reach the end without passing its join "{join}"'
                hint = f'lead it to "{join}", and to nothing after the join'
                yield Problem(ENDS_EARLY, message, hint, outline.place(head))
            elif (last := outline.stops_short(block, names)) and last not in outline.maybe_left:
                message = f'the branch "{head}" has no way to its join "{join}"'
                hint = f"add the edge {{from: {last}, to: {join}}}"
                yield Problem("PARALLEL_FAN_IN_MISSING", message, hint, outline.place(last))


def early_meetings(outline: Outline) -> Iterator[Problem]:
    for block in _flat(outline):
        owners: dict[str, str] = {}
        meetings = (
            (owners[name], head, name)
            for head, names in block.branches.items()
            for name in names
            if owners.setdefault(name, head) != head
        )
        for one, other, name in islice(meetings, 1):
            join = block.group.join
            message = f'the branches {join_quoted([one, other])} meet at "{name}", before "{join}"'
            hint = f'lead each to "{join}" by itself, or correct the join of "{block.group.id}"'
            yield Problem(NESTED, message, hint, outline.at("parallel_groups", block.index, "join"))


def bypasses(outline: Outline) -> Iterator[Problem]:
    """Each edge that leaves a fork starts a branch, whether or not the group lists it."""
    for block in _flat(outline):
        join, forks = block.group.join, {fork for fork, route in block.ways_in if not route}
        ending = outline.ending_without({join, *forks})
        for index, edge in (each for fork in forks for each in outline.edges_from[fork].items()):
            if edge.target in ending:
                message = (
                    f'the edge from "{edge.source}" to "{edge.target}" can reach the end '
                    f'without passing "{join}", the join of "{block.group.id}"'
                )
                hint = f'drop it, or lead it to "{join}"'
                yield Problem(ENDS_EARLY, message, hint, outline.at("edges", index))


def _flat(outline: Outline) -> Iterator[Block]:
    """Less the groups of a nesting, whose edges must be drawn afresh anyway."""
    for block in outline.blocks:
        if outline.inner_groups.isdisjoint([block.group.id, *block.group.branches]):
            yield block


def _is_whole(outline: Outline, block: Block, names: list[str]) -> bool:
    """Whether a branch stays on this side of its join."""
    ends = any(FINALIZE in outline.successors[name] for name in names)
    return block.group.join == FINALIZE or not ends
