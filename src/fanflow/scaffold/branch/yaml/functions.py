"""The Python that a graph file's branch calls: its function, and its MCP server's constant."""

from collections.abc import Mapping
from contextlib import suppress

from fanflow.graphfile.format.fields import FileNode, GraphFile
from fanflow.scaffold.answers import Answers
from fanflow.scaffold.branch.draft import Draft, Unsure
from fanflow.scaffold.branch.groups import BranchGroup
from fanflow.scaffold.branch.python.definitions import define, drop_constant, drop_function
from fanflow.scaffold.branch.python.read import asked_by
from fanflow.scaffold.branch.python.source import Code, read_source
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
