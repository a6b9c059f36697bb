"""Adding, removing and listing the branches of a graph file.

The Python that a graph file's branch calls: its function, and its MCP server's constant.
"""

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
from fanflow.graphfile.format.outline import Block, Outline
from fanflow.graphfile.read import read_text
from fanflow.scaffold import code
from fanflow.scaffold.answers import Answers
from fanflow.scaffold.branch.dependencies import add_package, drop_provider
from fanflow.scaffold.branch.draft import Draft, Unsure
from fanflow.scaffold.branch.groups import (
    BranchGroup,
    check_name,
    check_removal,
    check_standby,
    group_to_grow,
    group_with,
)
from fanflow.scaffold.branch.python.definitions import define, drop_constant, drop_function
from fanflow.scaffold.branch.python.read import asked_by, model_of_graph_file
from fanflow.scaffold.branch.python.source import Code, read_source
from fanflow.scaffold.branch.yaml.text import Edit, edited, field_of
from fanflow.scaffold.catalog import SHORT_ANSWER, Language, template_like
from fanflow.scaffold.kinds import BranchSpec


def add_function(draft: Draft, group: BranchGroup, branch: BranchSpec, file: GraphFile) -> None:
    """`file` has the branch's node already."""
    [node] = [each for each in file.nodes if each.id == branch.name]
    if draft.nodes not in draft:
        draft[draft.nodes] = group.parts.nodes_module()
    define(draft, draft.config, branch.constant, group.parts.constant(branch), ())
    lines = group.parts.yaml_function(branch, _types_written(node, file))
    define(draft, draft.nodes, branch.function, f"\n\n{lines}", ())


def remove_function(
    draft: Draft, group: BranchGroup, node: FileNode, file: GraphFile, answers: Answers
) -> None:
    """Only one that was added for it. Any other is the user's own."""
    for branch in answers.branches:
        if branch.name == node.id and node.call == f"{draft.package}.nodes:{branch.function}":
            with suppress(Unsure, KeyError):
                source = read_source(draft, draft.nodes)
                function = Code(source, source.definitions[branch.function])
                servers = list(asked_by(draft, function))
                written = group.parts.yaml_function(branch, _types_written(node, file))
                drop_function(draft, function, branch.function, [written])
                for server in servers:
                    drop_constant(draft, server, group, [group.parts.constant(branch)])
                if draft[draft.nodes].strip() == group.parts.nodes_module().strip():
                    del draft[draft.nodes]


def _types_written(node: FileNode, file: GraphFile) -> Mapping[str, str]:
    return {key: file.state_schema[key].type for key in node.writes_state}


_read_text = lru_cache(maxsize=16)(read_text)  # The record most often has the same text.


class GraphFileEditor:
    """A file with errors, before or after an edit, is refused with the format's own."""

    language: Language = "yaml"

    def __init__(self, path: str) -> None:
        self._path = path

    def callees(
        self, draft: Draft, answers: Answers
    ) -> Iterator[tuple[BranchGroup, str, list[str]]]:
        outline, model = self._outline(draft), "the graph's model"
        with suppress(Unsure):
            model = model_of_graph_file(draft) or model
        for group in _groups(outline):
            for name, members in group.branches.items():
                nodes = map(outline.nodes.__getitem__, members)
                yield group, name, [_callee_of(node) or model for node in nodes]

    def add(
        self, draft: Draft, answers: Answers, branch: BranchSpec, join: str | None
    ) -> BranchGroup:
        outline = self._outline(draft)
        groups = _groups(outline)
        check_name(branch.name, groups, outline.nodes)
        if not groups:
            hint = "declare one under `parallel_groups`, with its branches and its join"
            raise Unsure("the graph has no group", hint=hint, at=self._path)
        group = group_to_grow(groups, join)
        if branch.standby:
            check_standby(group)
        block = outline.blocks[groups.index(group)]
        usual = answers.with_default_model("")
        node_of = partial(group.parts.yaml_node, usual=usual, package=draft.package)
        edits = list(_additions(outline, block, branch, node_of, group.parts))
        try:
            self._save(draft, edits, outline.at("parallel_groups", block.index, "branches"))
        except Unsure as unsure:
            steps: dict[str, str] = defaultdict(str)
            for where, lines in ((edit.where[:-1], edit.lines or "") for edit in edits):
                steps[f"To `{field_of(where)}`, at {outline.at(*where)}, add:"] += dedent(lines)
            raise unsure.by_hand(steps) from None
        if branch.kind.is_code:
            add_function(draft, group, branch, self._outline(draft).file)
        for requirement in (
            branch.kind.requirements(branch) if branch.callee != usual.callee else ()
        ):
            add_package(draft, requirement)
        return group

    def remove(self, draft: Draft, answers: Answers, typed: str) -> str:
        outline = self._outline(draft)
        group, name = group_with(_groups(outline), typed)
        check_removal(group, name)
        members = group.branches[name]
        keys = _own_keys(outline.file, members)
        places = list(_places_of(outline.file, members, keys))
        try:
            if len(members) > 1:
                steps = ", ".join(map(quote_node, members))
                raise Unsure(f"the branch has several nodes: {steps}", at=outline.place(name))
            self._save(draft, map(Edit, places), outline.place(name))
        except Unsure as unsure:
            lines = dict.fromkeys(
                f"{outline.at(*where)}, in `{field_of(where)}`" for where in places
            )
            step = f"Take out {', '.join(map(quote_node, [*members, *keys]))} at:"
            raise unsure.by_hand({step: "\n".join(lines)}) from None
        remove_function(draft, group, outline.nodes[name], outline.file, answers)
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
        except InvalidGraph as invalid:  # Its lines are those of a file that is never written.
            raise InvalidGraph(replace(each, at=at) for each in invalid.problems) from None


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
    outline: Outline, block: Block, branch: BranchSpec, node_of: Callable[..., str], parts: Any
) -> Iterator[Edit]:
    file = outline.file
    members = [name for names in block.branches.values() for name in names]
    heads = [outline.nodes[name] for name in block.branches]
    reads = _in_all([head.reads_state for head in heads])
    writes = [key for key in _in_all([h.writes_state for h in heads]) if _adds_up(file, key)]
    if block.group.vote:  # Its ballot has to be of the same kind as theirs.
        writes = _in_all([head.writes_state for head in heads])
    elif not any(file.state_schema[key].type == "list" for key in writes):
        key = parts.state_key(branch).strip().partition(":")[0]
        writes = [key, *writes]
        yield from _own_key(outline, block, key, parts.state_key(branch))
    where = ("parallel_groups", block.index, "branches")
    yield Edit((*where, len(block.group.branches) - 1), f"- {branch.name}\n")
    last = max(index for index, node in enumerate(file.nodes) if node.id in members)
    if block.group.vote and not branch.instructions:
        branch = branch.told(heads[0].prompt or SHORT_ANSWER)
    node = node_of(branch, [*map(_scalar, reads)], [*map(_scalar, writes)])
    yield Edit(("nodes", last), node)
    yield from _edges(outline, block, members, branch.name)


def _edges(outline: Outline, block: Block, members: list[str], name: str) -> Iterator[Edit]:
    """From each way into the group, and to its join. Each goes after the last of its kind."""
    edges, join = list(enumerate(outline.file.edges)), block.group.join
    for way in block.ways_in:
        alike = [(i, e) for i, e in edges if (e.source, e.route) == way and e.target in members]
        index, edge = alike[-1]
        yield Edit(("edges", index), _edge(edge.source, name, edge.when))
    last = max(index for index, edge in edges if edge.source in members and edge.target == join)
    yield Edit(("edges", last), _edge(name, join, "true"))


def _own_key(outline: Outline, block: Block, key: str, line: str) -> Iterator[Edit]:
    """Declare it, and give it to the join and to whatever reads every other branch's."""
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
    """Those that no other node writes."""
    ours = {key for node in file.nodes if node.id in members for key in node.writes_state}
    theirs = {key for node in file.nodes if node.id not in members for key in node.writes_state}
    return [key for key in file.state_schema if key in ours - theirs]


def _adds_up(file: GraphFile, key: str) -> bool:
    """Whether it is a list or its count, which any model or agent can add to."""
    merge = file.state_schema[key].merge
    return merge == "append_list" or (merge == "sum_int" and key.endswith("_count"))


def _in_all(lists: Sequence[Sequence[str]]) -> list[str]:
    return [each for each in lists[0] if all(each in other for other in lists)]


def _last(names: Sequence[str], preferred: Collection[str]) -> str:
    return ([name for name in names if name in preferred] or names)[-1]


def _edge(source: str, target: str, when: str) -> str:
    condition = "" if when == "true" else f", when: {code.quoted(when)}"
    return f"  - {{from: {_scalar(source)}, to: {_scalar(target)}{condition}}}\n"


def _scalar(name: str) -> str:
    return name if re.fullmatch(r"\w[\w.-]*", name) and name not in NULLS else code.quoted(name)
