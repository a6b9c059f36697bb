"""Checks of a graph file's parallel groups, and that its edges agree with them."""

from collections.abc import Iterator
from itertools import islice

from fanflow.errors import Problem, did_you_mean
from fanflow.graph.checks.fan_outs import NESTED
from fanflow.graphfile.format.document import INVALID_FILE
from fanflow.graphfile.format.fields import FINALIZE, Group
from fanflow.graphfile.format.hints import join_quoted
from fanflow.graphfile.format.outline import EdgeOrigin, Outline, ParallelBlock

ENDS_EARLY = "PARALLEL_FINALIZE_BEFORE_JOIN"
FLATTEN_HINT = "put the groups in a row, or make one wider group"


def branch_counts(outline: Outline) -> Iterator[Problem]:
    """Report groups that have too many branches, or fewer than two."""
    limit = outline.file.defaults.max_parallel_branches
    for index, group in enumerate(outline.file.parallel_groups):
        count, at = len(group.branches), outline.at("parallel_groups", index, "branches")
        if count > limit:
            message = f'group "{group.id}" has {count} branches, and the limit is {limit}'
            hint = "split it into groups in a row"
            yield Problem("PARALLEL_BRANCH_LIMIT_EXCEEDED", message, hint, at)
        elif count < 2:
            message = f'group "{group.id}" has {"one branch" if count else "no branches"}'
            hint = "give it two or more, or drop the group and use plain edges"
            yield Problem("PARALLEL_TOO_FEW_BRANCHES", message, hint, at)


def missing_schema(outline: Outline) -> Iterator[Problem]:
    """Report a file whose groups need a `state_schema` that it does not have."""
    if outline.file.lacks_schema:
        message = "the graph has parallel groups, but no state_schema"
        hint = (
            "declare each key that a branch writes, as in notes: {type: list, merge: append_list}"
        )
        yield Problem("PARALLEL_STATE_SCHEMA_MISSING", message, hint, outline.at("parallel_groups"))


def branches_without_writes(outline: Outline) -> Iterator[Problem]:
    """Report branches that write no state key, except in a group that votes."""
    for block in outline.blocks:
        for head, names in () if block.group.vote else block.branches.items():
            if not any(outline.nodes[name].writes_state for name in names):
                message = f'the branch "{head}" has no writes_state, so its work is not kept'
                hint = "list the state keys that it writes"
                yield Problem("PARALLEL_METADATA_DROPPED", message, hint, outline.place(head))


def invalid_votes(outline: Outline) -> Iterator[Problem]:
    """Report votes that are combined with `first`, or in which a branch can cast no ballot."""
    for block in outline.blocks:
        group, at = block.group, outline.at("parallel_groups", block.index, "vote")
        if group.vote and group.first:
            message = f'group "{group.id}" has both `vote` and `first`'
            yield Problem(INVALID_FILE, message, "keep one of them", at)
        voters = outline.voters(block)
        for head in (head for head, node in voters.items() if not node):
            message = f'the branch "{head}" has only judge nodes, so it casts no ballot'
            yield Problem(INVALID_FILE, message, "make it an llm node", outline.place(head))
        # An agent node with no `writes_state` is exempt: the key may be in its reply's data.
        typed = [node for node in voters.values() if node and (node.writes_state or not node.agent)]
        for key in group.vote.voted_keys if group.vote else ():
            if not (lacking := [node.id for node in typed if key not in node.writes_state]):
                continue
            message = f'the vote is on "{key}", which is not written by {join_quoted(lacking)}'
            fix = "add it to the writes_state of each branch's last node"
            hint = did_you_mean(key, outline.file.state_schema.keys() - {key}) or fix
            yield Problem("UNKNOWN_STATE_KEY", message, hint, at)


def lost_writes(outline: Outline) -> Iterator[Problem]:
    """Warn where several branches write a key whose merge keeps only one value."""
    schema = outline.file.state_schema
    for block in outline.blocks:
        writers: dict[str, dict[str, str]] = {}
        voters = {node.id for node in outline.voters(block).values() if node}
        for head, names in block.branches.items():
            for name in names if _stays_before_join(outline, block, names) else [head]:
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


def conflicting_groups(outline: Outline) -> Iterator[Problem]:
    """Report groups that share an id or a join, are nested, or list their join as a branch."""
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
            yield Problem(NESTED, message, FLATTEN_HINT, at)
        if group.id in outline.inner_groups:
            continue
        if (earlier := by_join.setdefault(group.join, group)) is not group:
            both = join_quoted([earlier.id, group.id])
            message = f'the groups {both} share the join "{group.join}"'
            hint = "give each a join of its own, or make them one group"
            yield Problem("PARALLEL_JOIN_MULTIPLE", message, hint, at)


def shared_forks(outline: Outline) -> Iterator[Problem]:
    """Report groups that start at the same node.

    Groups that also share their join are left to `conflicting_groups`.
    """
    first: dict[EdgeOrigin, Group] = {}
    for block in _unnested_blocks(outline):
        for fork, route in block.entry_edges:
            if (earlier := first.setdefault((fork, route), block.group)).join != block.group.join:
                both = join_quoted([earlier.id, block.group.id])
                message = f'the groups {both} both start at "{fork}"'
                at = outline.at("parallel_groups", block.index)
                yield Problem(NESTED, message, FLATTEN_HINT, at)
                break


def missing_fan_outs(outline: Outline) -> Iterator[Problem]:
    """Report branches that lack an edge from their group's fork."""
    for block in _unnested_blocks(outline):
        for head in block.branches:
            present = {(edge.source, edge.route) for edge in outline.edges_to[head]}
            fork, route = next(
                (each for each in block.entry_edges if each not in present), (None, None)
            )
            if fork and head not in outline.may_gain_incoming:
                message = f'no edge leads from "{fork}" to "{head}", a branch of "{block.group.id}"'
                when = f", when: judge.route == {route}" if route else ""
                hint = f"add the edge {{from: {fork}, to: {head}{when}}}"
                yield Problem("PARALLEL_FAN_OUT_MISSING", message, hint, outline.place(head))


def missing_fan_ins(outline: Outline) -> Iterator[Problem]:
    """Report branches that have no path to their join, or that can end without passing it."""
    for block in _unnested_blocks(outline):
        join = block.group.join
        for head, names in block.branches.items() if outline.is_known(join) else ():
            last = outline.dead_end_of(block, names)
            if not _stays_before_join(outline, block, names):
                message = f'the branch "{head}" can reach the end without passing its join "{join}"'
                hint = f'lead it to "{join}", and to nothing after the join'
                yield Problem(ENDS_EARLY, message, hint, outline.place(head))
            elif last and last not in outline.may_gain_outgoing:
                message = f'the branch "{head}" has no path to its join "{join}"'
                hint = f"add the edge {{from: {last}, to: {join}}}"
                yield Problem("PARALLEL_FAN_IN_MISSING", message, hint, outline.place(last))


def branches_that_meet_early(outline: Outline) -> Iterator[Problem]:
    """Report the first two branches of each group that share a node before the join."""
    for block in _unnested_blocks(outline):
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
            hint = f'lead each to "{join}" separately, or correct the join of "{block.group.id}"'
            yield Problem(NESTED, message, hint, outline.at("parallel_groups", block.index, "join"))


def edges_that_bypass_the_join(outline: Outline) -> Iterator[Problem]:
    """Report edges from a group's fork that can reach the end without passing its join.

    Every edge that leaves a fork starts a branch, whether or not the group lists it.
    """
    for block in _unnested_blocks(outline):
        join, forks = block.group.join, {fork for fork, route in block.entry_edges if not route}
        reaches_end = outline.reaches_end_without({join, *forks})
        for index, edge in (each for fork in forks for each in outline.edges_from[fork].items()):
            if edge.target in reaches_end:
                message = (
                    f'the edge from "{edge.source}" to "{edge.target}" can reach the end '
                    f'without passing "{join}", the join of "{block.group.id}"'
                )
                hint = f'drop it, or lead it to "{join}"'
                yield Problem(ENDS_EARLY, message, hint, outline.at("edges", index))


def _unnested_blocks(outline: Outline) -> Iterator[ParallelBlock]:
    """Yield the groups that are not part of a nesting, whose edges need rewriting anyway."""
    for block in outline.blocks:
        if outline.inner_groups.isdisjoint([block.group.id, *block.group.branches]):
            yield block


def _stays_before_join(outline: Outline, block: ParallelBlock, names: list[str]) -> bool:
    """Return whether a branch is unable to reach `finalize` except through its join."""
    ends = any(FINALIZE in outline.successors[name] for name in names)
    return block.group.join == FINALIZE or not ends
