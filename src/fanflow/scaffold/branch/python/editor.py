"""Adding a branch to a Python graph: its constant, its function and its wiring.

Removing a branch from a Python graph. Code that the user wrote or still uses is kept.
"""

import re

import libcst as cst

from fanflow.errors import FlowError
from fanflow.scaffold.answers import Answers
from fanflow.scaffold.branch import by_hand
from fanflow.scaffold.branch.dependencies import add_package
from fanflow.scaffold.branch.draft import Draft, Unsure
from fanflow.scaffold.branch.groups import (
    BranchGroup,
    check_name,
    check_removal,
    check_standby,
    group_to_grow,
    group_with,
    normalised,
)
from fanflow.scaffold.branch.python.builder_calls import BuilderCalls
from fanflow.scaffold.branch.python.definitions import define, drop_constant, drop_function
from fanflow.scaffold.branch.python.imports import drop_unused_imports
from fanflow.scaffold.branch.python.read import asked, groups_of, readable_builder
from fanflow.scaffold.branch.python.source import Code, definition
from fanflow.scaffold.branch.python.wiring import unwire, wire
from fanflow.scaffold.kinds import KINDS, BranchSpec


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


def remove(draft: Draft, answers: Answers, typed: str) -> str:
    """Gives the branch's name."""
    group = by_hand.likely_group(draft, answers, None)
    name = typed if typed in draft.as_text(draft.graph) else normalised(typed)
    try:
        group, name = group_with(groups_of(draft, readable_builder(draft), answers.manifest), typed)
        check_removal(group, name)
        _check_enough(group)
        _remove_from(draft, group, name, answers)
    except Unsure as unsure:
        steps = by_hand.removing(draft.afresh(), group, name)
        raise (unsure.by_hand(steps) if steps else unsure) from None
    draft.note_mentions(name)
    return name


def _check_enough(group: BranchGroup) -> None:
    if len(group.branches) <= (fewest := group.template.fewest):
        message = f"this flow needs at least {fewest} branch{'es' * (fewest > 1)}"
        raise FlowError(message, code="BRANCH_LIMIT", hint="add its replacement first")


def _remove_from(draft: Draft, group: BranchGroup, name: str, answers: Answers) -> None:
    builder = BuilderCalls(draft)
    function, agents = builder.nodes[name].args["fn"], asked(draft, builder, name)
    unwire(draft, group, name)
    drop_unused_imports(draft, builder.source)
    recorded = [each for each in answers.branches if each.name == name]
    if found := definition(draft, function):
        first = function.last_name.removesuffix("_node")  # The node may have been renamed since.
        made = [*recorded, *(kind.parse(first, kind.example) for kind in KINDS)]
        texts = (
            group.parts.function(each, attaches) for each in made for attaches in (True, False)
        )
        drop_function(draft, found, function.last_name, texts)
    for agent in agents:
        drop_constant(draft, agent, group, [group.parts.constant(each) for each in recorded])
