"""Adding a branch to a Python graph: its constant, its function and its wiring."""

import re

import libcst as cst

from fanflow.errors import FlowError
from fanflow.scaffold.answers import Answers
from fanflow.scaffold.branch import by_hand
from fanflow.scaffold.branch.dependencies import add_package
from fanflow.scaffold.branch.draft import Draft, Unsure
from fanflow.scaffold.branch.groups import BranchGroup, check_name, check_standby, group_to_grow
from fanflow.scaffold.branch.python.builder_calls import BuilderCalls
from fanflow.scaffold.branch.python.definitions import define
from fanflow.scaffold.branch.python.read import asked, groups_of, readable_builder
from fanflow.scaffold.branch.python.source import Code, definition
from fanflow.scaffold.branch.python.wiring import wire
from fanflow.scaffold.kinds import BranchSpec


def add(draft: Draft, answers: Answers, branch: BranchSpec, join: str | None) -> BranchGroup:
    """Gives the group as it was before."""
    group = by_hand.likely_group(draft, answers, join)
    try:
        group = _choose(draft, answers, branch.name, join)
        if branch.standby:
            check_standby(group)
        _add_to(draft, group, branch)
    except Unsure as unsure:
        check_name(branch.name, [group], ())
        raise unsure.by_hand(by_hand.adding(draft.afresh(), group, branch)) from None
    return group


def _choose(draft: Draft, answers: Answers, name: str, join: str | None) -> BranchGroup:
    builder = readable_builder(draft)
    groups = groups_of(draft, builder, answers.manifest)
    check_name(name, groups, builder.nodes)
    if not groups:
        raise Unsure("the graph has neither a fan-out nor an agent to follow", at=builder.model.at)
    group = group_to_grow(groups, join)
    if len(group.branches) >= (most := group.template.most):
        message = f"there are {len(group.branches)} branches here, and the limit is {most}"
        hint = "remove one first, or put a second fan-out after this one"
        raise FlowError(message, code="BRANCH_LIMIT", hint=hint)
    return group


def _add_to(draft: Draft, group: BranchGroup, branch: BranchSpec) -> None:
    builder = BuilderCalls(draft)
    _check_state(draft, builder)
    functions = [builder.nodes[name].args["fn"] for name in group.members]
    constants = asked(draft, builder, *group.members)
    define(draft, draft.config, branch.constant, group.parts.constant(branch), constants)
    define(draft, draft.nodes, branch.function, f"\n\n{group.parts.function(branch)}", functions)
    wire(draft, group, branch)
    for requirement in branch.kind.requirements(branch):
        add_package(draft, requirement)
    if group.join in builder.nodes:
        _note_picky_join(draft, builder.nodes[group.join].args["fn"], group, branch.name)


def _check_state(draft: Draft, builder: BuilderCalls) -> None:
    match builder.state and definition(draft, builder.state):
        case Code(_, cst.ClassDef(bases=[cst.Arg(cst.Name("TypedDict"))])) as state:
            if not re.search(r"\bmessages\s*:", state.text):
                raise Unsure("the state has no `messages` for a branch to write", at=state.at)


def _note_picky_join(draft: Draft, join: Code, group: BranchGroup, name: str) -> None:
    function = definition(draft, join) or join
    if any(re.search(rf"""["']{re.escape(each)}["']""", function.text) for each in group.branches):
        draft.notes.append(f'{function.at} takes branches by name: check that it takes "{name}"')
