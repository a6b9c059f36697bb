"""Adding and removing a branch's node and edges in the builder chain of graph.py."""

import re
from textwrap import dedent, indent

import libcst as cst

from fanflow.graph.model import END, START, Edge, label, quote_node
from fanflow.graph.paths import reach
from fanflow.scaffold import code
from fanflow.scaffold.branch import splices
from fanflow.scaffold.branch.draft import Draft
from fanflow.scaffold.branch.groups import BranchGroup
from fanflow.scaffold.branch.python.builder_calls import BuilderCall, BuilderCalls
from fanflow.scaffold.branch.python.imports import add_import
from fanflow.scaffold.branch.python.source import Code, assigned_in
from fanflow.scaffold.branch_kinds import BranchSpec
from fanflow.scaffold.changes import CannotEdit

_Edges = set[tuple[str, str]]


def wire(draft: Draft, group: BranchGroup, branch: BranchSpec) -> None:
    """Add a branch's node, and its edges from the group's fork and to its join."""
    builder = BuilderCalls(draft)
    if "nodes" in assigned_in(builder.source.syntax):
        raise CannotEdit(
            f"`nodes` is a variable here, and not the module {draft.nodes}", at=draft.graph
        )
    expected = builder.edges | {(group.fork, branch.name), (branch.name, group.join)}
    last = [call for name, call in builder.nodes.items() if name in group.members][-1]
    _add_call(draft, last, group.fragments.node(branch))
    if group.template.grows == "sequence":
        _add_step(draft, group, branch.name)
        expected.remove((group.fork, group.join))
    else:
        _link_from_fork(draft, group, branch)
        _link_to_join(draft, group, branch.name)
    add_import(draft, draft.graph, draft.package, "nodes")
    _check_edges(draft, expected)


def unwire(draft: Draft, group: BranchGroup, name: str) -> None:
    """Remove a branch's node and its edges. In a sequence, its neighbours are linked instead."""
    builder = BuilderCalls(draft)
    if len(group.branches[name]) > 1:
        steps = ", ".join(map(quote_node, group.branches[name]))
        raise CannotEdit(
            f"the branch has several nodes: {steps}", at=builder.model.by_name[name].at
        )
    expected = {edge for edge in builder.edges if name not in edge}
    if group.template.grows == "sequence":
        expected |= _bypass_step(draft, name)
    while calls := _edges_of(BuilderCalls(draft), name):
        _drop_name(draft, calls[0], name)
    _drop_call(draft, BuilderCalls(draft).nodes[name])
    _check_edges(draft, expected)


def _check_edges(draft: Draft, expected: _Edges) -> None:
    """Refuse an edit unless the graph, parsed again, has exactly the expected edges.

    Editing a list that two calls share, for example, changes more than was meant.
    """
    for source, target in sorted(BuilderCalls(draft).checked().edges ^ expected):
        edge = f"the edge from {quote_node(source)} to {quote_node(target)}"
        raise CannotEdit(f"the edit would also change {edge}", at=draft.graph)


def _link_from_fork(draft: Draft, group: BranchGroup, branch: BranchSpec) -> None:
    calls = BuilderCalls(draft).calls_between(group.fork, None)
    if group.template.grows == "route":
        _add_target(draft, calls[-1], group, branch)
        return
    last = [call for call in calls if isinstance(call.links[0], Edge)][-1]
    if group.template.grows == "items":
        _add_call(
            draft,
            last,
            group.fragments.fan_out(group.fork, _one_line(last.args["items"]), branch.name),
        )
    else:
        _add_call(draft, last, group.fragments.edge(group.fork, branch.name))
    if group.fork == START:
        add_import(draft, draft.graph, "fanflow", label(START))


def _link_to_join(draft: Draft, group: BranchGroup, name: str) -> None:
    builder = BuilderCalls(draft)
    if (name, group.join) not in builder.edges:  # The join may share the router's list.
        calls = [call for each in group.members for call in builder.calls_between(each, group.join)]
        _add_call(
            draft, max(calls, key=lambda call: call.span), group.fragments.edge(name, group.join)
        )
    if group.join == END:
        add_import(draft, draft.graph, "fanflow", label(END))


def _one_line(expression: Code) -> str:
    if "\n" in expression.text:
        raise CannotEdit(
            "this argument takes several lines, so it cannot be copied", at=expression.at
        )
    return expression.text


def _add_target(draft: Draft, call: BuilderCall, group: BranchGroup, branch: BranchSpec) -> None:
    name_list, item = call.name_list, code.python(branch.name)
    if not name_list:
        raise CannotEdit("the router's targets are not a list", at=call.links[0].at)
    source = name_list.code.source
    if name_list.are_keys:
        if not all(isinstance(each.value, cst.List) for each in name_list.items):
            raise CannotEdit("the routes are not all lists of words", at=name_list.code.at)
        item = group.fragments.route(branch).strip().removesuffix(",")
        note = f'list the words that send a question to "{branch.name}" in {source.path}'
        if branch.standby:
            note = (
                f'"{branch.name}" has no route words, so the router picks it with any other branch'
            )
    else:
        item = f"{item}: {item}" if isinstance(name_list.code.node, cst.Dict) else item
        note = f'"{branch.name}" runs only when the router returns it ({call.args["router"].at})'
    draft[source.path] = splices.add_item(source.text, name_list.spans, len(name_list.items), item)
    draft.notes.append(note)


def _add_step(draft: Draft, group: BranchGroup, name: str) -> None:
    builder = BuilderCalls(draft)
    model, call = builder.model, _only_edge_from(builder, group.fork)
    is_last = {*reach([group.fork], model.predecessors)} >= {*group.branches}
    if not is_last or group.join == END or model.by_name[group.join].is_join:
        message = "there is no fan-out, nor one row of agents with a node of your own after it"
        raise CannotEdit(message, at=model.at)
    target = call.args["target"]
    _add_call(draft, call, code.wrapped(8, ".edge(", [code.python(name), _one_line(target)]))
    _replace(draft, target, code.python(name))


def _bypass_step(draft: Draft, name: str) -> _Edges:
    """Redirect the edges into a step to the node after it, and return the new edges."""
    builder = BuilderCalls(draft)
    after = _one_line(_only_edge_from(builder, name).args["target"])
    for call in reversed(builder.calls_between(None, name)):
        if "target" not in call.args:
            raise CannotEdit(f'a router leads to "{name}"', at=call.links[0].at)
        _replace(draft, call.args["target"], after)
    return {
        (source, builder.model.successors[name][0]) for source in builder.model.predecessors[name]
    }


def _only_edge_from(builder: BuilderCalls, name: str) -> BuilderCall:
    match builder.calls_between(name, None):
        case [BuilderCall(links=[Edge(items=None)]) as call]:
            return call
    raise CannotEdit(
        f'"{name}" has no single edge of its own to the next node', at=builder.source.path
    )


def _edges_of(builder: BuilderCalls, name: str) -> list[BuilderCall]:
    return builder.calls_between(name, None) + builder.calls_between(None, name)


def _drop_name(draft: Draft, call: BuilderCall, name: str) -> None:
    name_list = call.name_list
    if name_list and name in name_list.names and len(name_list.names) > 1:
        source = name_list.code.source
        draft[source.path] = splices.drop_item(
            source.text, name_list.spans, name_list.names.index(name)
        )
    else:
        _drop_call(draft, call)


def _replace(draft: Draft, old: Code, new: str) -> None:
    draft[draft.graph] = splices.splice(draft[draft.graph], *old.source.span(old.node), new)


def _add_call(draft: Draft, after: BuilderCall, lines: str) -> None:
    """Add a call at the first line break after `after`, or inline if the chain has none."""
    text = draft[draft.graph]
    ends = (call.span.end for call in BuilderCalls(draft).calls if call.span >= after.span)
    if end := next((end for end in ends if splices.ends_line(text, end)), None):
        dots = re.findall(r"^[ \t]*(?=\.\w)", text[: after.span.end], re.M)
        draft[draft.graph] = splices.add_lines(
            text, end, indent(dedent(lines), dots[-1]) if dots else lines
        )
    else:
        draft[draft.graph] = splices.splice(text, after.span.end, after.span.end, lines.strip())


def _drop_call(draft: Draft, call: BuilderCall) -> None:
    text = draft[draft.graph]
    alone = splices.stands_alone(text, call.span)
    draft[draft.graph] = (
        splices.drop_lines(text, call.span) if alone else splices.splice(text, *call.span)
    )
