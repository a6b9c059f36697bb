"""Adding, removing and listing the branches of a graph file, with any Python that they call."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from textwrap import dedent
from typing import Any

from fanflow.errors import FlowError, InvalidGraph
from fanflow.graph.model import quote_node
from fanflow.graphfile.format.document import NULLS, Where
from fanflow.graphfile.format.fields import FileNode, GraphFile
from fanflow.graphfile.format.outline import Outline, ParallelBlock
from fanflow.graphfile.read import read_text
from fanflow.scaffold import code
from fanflow.scaffold.answers import Answers
from fanflow.scaffold.branch.dependencies import add_package, drop_provider
from fanflow.scaffold.branch.draft import Draft
from fanflow.scaffold.branch.groups import (
    BranchGroup,
    check_name,
    check_removal,
    check_standby,
    group_to_add_to,
    group_with,
)
from fanflow.scaffold.branch.python.definitions import define, drop_constant, drop_function
from fanflow.scaffold.branch.python.read import callees_in, model_of_graph_file
from fanflow.scaffold.branch.python.source import Code, read_source
from fanflow.scaffold.branch.yaml.text import Edit, edited, field_of
from fanflow.scaffold.branch_kinds import BranchSpec
from fanflow.scaffold.catalog import VOTE_INSTRUCTIONS, Language, template_like
from fanflow.scaffold.changes import CannotEdit

# Cached, as the copy of the file in `.fanflow.json` is read too, and usually has the same text.
_read_text = lru_cache(maxsize=16)(read_text)


class GraphFileEditor:
    """Edits the branches of one graph file.

    A file that is invalid, before or after an edit, is refused with its validation errors.
    """

    language: Language = "yaml"

    def __init__(self, path: str) -> None:
        self._path = path

    def callees(
        self, draft: Draft, answers: Answers
    ) -> Iterator[tuple[BranchGroup, str, list[str]]]:
        """Yield each branch's group, its name, and what its nodes call."""
        outline, model = self._outline(draft), "the graph's model"
        with suppress(CannotEdit):
            model = model_of_graph_file(draft) or model
        for group in _groups(outline):
            for name, members in group.branches.items():
                nodes = map(outline.nodes.__getitem__, members)
                yield group, name, [_callee_of(node) or model for node in nodes]

    def add(
        self, draft: Draft, answers: Answers, branch: BranchSpec, join: str | None
    ) -> BranchGroup:
        """Add a branch to the draft, and return its group as it was before."""
        outline = self._outline(draft)
        groups = _groups(outline)
        check_name(branch.name, groups, outline.nodes)
        if not groups:
            hint = "declare one under `parallel_groups`, with its branches and its join"
            raise CannotEdit("the graph has no group", hint=hint, at=self._path)
        group = group_to_add_to(groups, join)
        if branch.standby:
            check_standby(group)
        block = outline.blocks[groups.index(group)]
        default = answers.with_default_model("")
        node_of = partial(group.fragments.yaml_node, default=default, package=draft.package)
        edits = list(_additions(outline, block, branch, node_of, group.fragments))
        try:
            self._save(draft, edits, outline.at("parallel_groups", block.index, "branches"))
        except CannotEdit as error:
            steps: dict[str, str] = defaultdict(str)
            for where, lines in ((edit.where[:-1], edit.lines or "") for edit in edits):
                steps[f"To `{field_of(where)}`, at {outline.at(*where)}, add:"] += dedent(lines)
            raise error.with_manual_steps(steps) from None
        if branch.kind.is_code:
            _add_function(draft, group, branch, self._outline(draft).file)
        for requirement in (
            branch.kind.requirements(branch) if branch.callee != default.callee else ()
        ):
            add_package(draft, requirement)
        return group

    def remove(self, draft: Draft, answers: Answers, typed: str) -> str:
        """Remove a branch from the draft, and return its name."""
        outline = self._outline(draft)
        group, name = group_with(_groups(outline), typed)
        check_removal(group, name)
        members = group.branches[name]
        keys = _own_keys(outline.file, members)
        places = list(_places_of(outline.file, members, keys))
        try:
            if len(members) > 1:
                steps = ", ".join(map(quote_node, members))
                raise CannotEdit(f"the branch has several nodes: {steps}", at=outline.place(name))
            self._save(draft, map(Edit, places), outline.place(name))
        except CannotEdit as error:
            lines = dict.fromkeys(
                f"{outline.at(*where)}, in `{field_of(where)}`" for where in places
            )
            step = f"Take out {', '.join(map(quote_node, [*members, *keys]))} at:"
            raise error.with_manual_steps({step: "\n".join(lines)}) from None
        _remove_function(draft, group, outline.nodes[name], outline.file, answers)
        if provider := outline.nodes[name].provider:
            drop_provider(draft, provider)
        for each in (name, *keys):
            draft.note_mentions(each)
        return name

    def _outline(self, draft: Draft) -> Outline:
        return _read_text(draft[self._path], self._path).outline

    def _save(self, draft: Draft, edits: Iterable[Edit], at: str) -> None:
        draft[self._path] = edited(draft[self._path], self._path, tuple(edits))
        try:
            self._outline(draft)
        except InvalidGraph as invalid:  # Its line numbers refer to the unsaved text.
            raise InvalidGraph(replace(each, at=at) for each in invalid.problems) from None


def _add_function(draft: Draft, group: BranchGroup, branch: BranchSpec, file: GraphFile) -> None:
    """Write a branch's function and constant. `file` must already have the branch's node."""
    [node] = [each for each in file.nodes if each.id == branch.name]
    if draft.nodes not in draft:
        draft[draft.nodes] = group.fragments.nodes_module()
    define(draft, draft.config, branch.constant, group.fragments.constant(branch), ())
    lines = group.fragments.yaml_function(branch, _types_written(node, file))
    define(draft, draft.nodes, branch.function, f"\n\n{lines}", ())


def _remove_function(
    draft: Draft, group: BranchGroup, node: FileNode, file: GraphFile, answers: Answers
) -> None:
    """Remove a node's function and constant, if they were generated for it."""
    for branch in answers.branches:
        if branch.name == node.id and node.call == f"{draft.package}.nodes:{branch.function}":
            with suppress(CannotEdit, KeyError):
                source = read_source(draft, draft.nodes)
                function = Code(source, source.definitions[branch.function])
                servers = list(callees_in(draft, function))
                written = group.fragments.yaml_function(branch, _types_written(node, file))
                drop_function(draft, function, branch.function, [written])
                for server in servers:
                    drop_constant(draft, server, group, [group.fragments.constant(branch)])
                if draft[draft.nodes].strip() == group.fragments.nodes_module().strip():
                    del draft[draft.nodes]


def _types_written(node: FileNode, file: GraphFile) -> Mapping[str, str]:
    return {key: file.state_schema[key].type for key in node.writes_state}


def _groups(outline: Outline) -> list[BranchGroup]:
    return [
        BranchGroup(
            template_like("yaml", "parallel"),
            block.group.id,
            block.group.join,
            block.branches,
            standbys=[name for name in block.branches if outline.nodes[name].standby],
            arbiter=block.group.vote.arbiter if block.group.vote else None,
            needs_all=block.group.require == "all" and not block.group.first,
        )
        for block in outline.blocks
    ]


def _callee_of(node: FileNode) -> str | None:
    return node.agent or node.call or ":".join(filter(None, (node.provider, node.model)))


def _additions(
    outline: Outline,
    block: ParallelBlock,
    branch: BranchSpec,
    node_of: Callable[..., str],
    fragments: Any,
) -> Iterator[Edit]:
    """Yield the edits that add a branch to a parallel group."""
    file = outline.file
    members = [name for names in block.branches.values() for name in names]
    first_nodes = [outline.nodes[name] for name in block.branches]
    reads = _common_to([node.reads_state for node in first_nodes])
    writes = [
        key for key in _common_to([h.writes_state for h in first_nodes]) if _accumulates(file, key)
    ]
    if block.group.vote:  # The new branch must vote with the same keys as the others.
        writes = _common_to([node.writes_state for node in first_nodes])
    elif not any(file.state_schema[key].type == "list" for key in writes):
        key = fragments.state_key(branch).strip().partition(":")[0]
        writes = [key, *writes]
        yield from _add_own_key(outline, block, key, fragments.state_key(branch))
    where = ("parallel_groups", block.index, "branches")
    yield Edit((*where, len(block.group.branches) - 1), f"- {branch.name}\n")
    last = max(index for index, node in enumerate(file.nodes) if node.id in members)
    if block.group.vote and not branch.instructions:
        branch = branch.with_instructions(first_nodes[0].prompt or VOTE_INSTRUCTIONS)
    node = node_of(branch, [*map(_scalar, reads)], [*map(_scalar, writes)])
    yield Edit(("nodes", last), node)
    yield from _edges(outline, block, members, branch.name)


def _edges(outline: Outline, block: ParallelBlock, members: list[str], name: str) -> Iterator[Edit]:
    """Yield edits that add edges from each entry of the group to a branch, and on to the join.

    Each goes after the last edge like it.
    """
    edges, join = list(enumerate(outline.file.edges)), block.group.join
    for entry in block.entry_edges:
        alike = [(i, e) for i, e in edges if (e.source, e.route) == entry and e.target in members]
        index, edge = alike[-1]
        yield Edit(("edges", index), _edge(edge.source, name, edge.when))
    last = max(index for index, edge in edges if edge.source in members and edge.target == join)
    yield Edit(("edges", last), _edge(name, join, "true"))


def _add_own_key(outline: Outline, block: ParallelBlock, key: str, line: str) -> Iterator[Edit]:
    """Yield edits that declare a branch's state key, and add it to the nodes that should read it.

    Those are the join, and any node that reads the keys of all the other branches.
    """
    file = outline.file
    if key in file.state_schema:
        hint, at = "choose another name for the branch", outline.at("state_schema", key)
        raise FlowError(f'the state key "{key}" is taken', code="NAME_TAKEN", hint=hint, at=at)
    siblings = [each for names in block.branches.values() for each in _own_keys(file, names)]
    yield Edit(("state_schema", _last(list(file.state_schema), siblings)), line)
    for index, node in enumerate(file.nodes):
        reads = node.reads_state
        if reads and (node.id == block.group.join or (siblings and {*reads} >= {*siblings})):
            after = reads.index(_last(reads, siblings))
            yield Edit(("nodes", index, "reads_state", after), f"- {key}\n")


def _places_of(file: GraphFile, members: Collection[str], keys: Collection[str]) -> Iterator[Where]:
    """Yield every item of the file that must go when these nodes and state keys are removed."""
    yield from (("state_schema", key) for key in keys)
    for index, group in enumerate(file.parallel_groups):
        for number, name in enumerate(group.branches):
            if name in members:
                yield "parallel_groups", index, "branches", number
    for index, node in enumerate(file.nodes):
        stale = [number for number, key in enumerate(node.reads_state) if key in keys]
        if node.id in members:
            yield "nodes", index
        elif stale and len(stale) == len(node.reads_state):
            yield "nodes", index, "reads_state"
        else:
            yield from (("nodes", index, "reads_state", number) for number in stale)
    for index, edge in enumerate(file.edges):
        if edge.source in members or edge.target in members:
            yield "edges", index


def _own_keys(file: GraphFile, members: Collection[str]) -> list[str]:
    """Return the state keys that only these nodes write."""
    ours = {key for node in file.nodes if node.id in members for key in node.writes_state}
    theirs = {key for node in file.nodes if node.id not in members for key in node.writes_state}
    return [key for key in file.state_schema if key in ours - theirs]


def _accumulates(file: GraphFile, key: str) -> bool:
    """Whether a state key is a list or a list's count, which any model or agent can add to."""
    merge = file.state_schema[key].merge
    return merge == "append_list" or (merge == "sum_int" and key.endswith("_count"))


def _common_to(lists: Sequence[Sequence[str]]) -> list[str]:
    return [each for each in lists[0] if all(each in other for other in lists)]


def _last(names: Sequence[str], preferred: Collection[str]) -> str:
    """Return the last of `names` that is in `preferred`, or else the last of all."""
    return ([name for name in names if name in preferred] or names)[-1]


def _edge(source: str, target: str, when: str) -> str:
    condition = "" if when == "true" else f", when: {code.double_quoted(when)}"
    return f"  - {{from: {_scalar(source)}, to: {_scalar(target)}{condition}}}\n"


def _scalar(name: str) -> str:
    is_plain = re.fullmatch(r"\w[\w.-]*", name) and name not in NULLS
    return name if is_plain else code.double_quoted(name)
