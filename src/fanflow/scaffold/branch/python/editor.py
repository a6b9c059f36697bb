"""Adding and removing a branch of a Python graph: its constant, its function and its edges."""

import re

import libcst as cst

from fanflow.errors import FlowError
from fanflow.scaffold.answers import Answers
from fanflow.scaffold.branch import manual_steps
from fanflow.scaffold.branch.dependencies import add_package
from fanflow.scaffold.branch.draft import Draft
from fanflow.scaffold.branch.groups import (
    BranchGroup,
    check_name,
    check_removal,
    check_standby,
    group_to_add_to,
    group_with,
    normalised_name,
)
from fanflow.scaffold.branch.python.builder_calls import BuilderCalls
from fanflow.scaffold.branch.python.definitions import define, drop_constant, drop_function
from fanflow.scaffold.branch.python.imports import drop_unused_imports
from fanflow.scaffold.branch.python.read import callees_of_nodes, groups_of, readable_builder
from fanflow.scaffold.branch.python.source import Code, definition
from fanflow.scaffold.branch.python.wiring import unwire, wire
from fanflow.scaffold.branch_kinds import KINDS, BranchSpec
from fanflow.scaffold.changes import CannotEdit


def add(draft: Draft, answers: Answers, branch: BranchSpec, join: str | None) -> BranchGroup:
    """Add a branch to the draft, and return its group as it was before."""
    group = manual_steps.likely_group(draft, answers, join)
    try:
        group = _choose_group(draft, answers, branch.name, join)
        if branch.standby:
            check_standby(group)
        _add_to(draft, group, branch)
    except CannotEdit as error:
        check_name(branch.name, [group], ())
        raise error.with_manual_steps(
            manual_steps.steps_to_add(draft.unedited(), group, branch)
        ) from None
    return group


def remove(draft: Draft, answers: Answers, typed: str) -> str:
    """Remove a branch from the draft, and return its name. Edited or shared code is kept."""
    group = manual_steps.likely_group(draft, answers, None)
    name = typed if typed in draft.searchable_text(draft.graph) else normalised_name(typed)
    try:
        group, name = group_with(groups_of(draft, readable_builder(draft), answers.manifest), typed)
        check_removal(group, name)
        _check_min_branches(group)
        _remove_from(draft, group, name, answers)
    except CannotEdit as error:
        steps = manual_steps.steps_to_remove(draft.unedited(), group, name)
        raise (error.with_manual_steps(steps) if steps else error) from None
    draft.note_mentions(name)
    return name


def _choose_group(draft: Draft, answers: Answers, name: str, join: str | None) -> BranchGroup:
    builder = readable_builder(draft)
    groups = groups_of(draft, builder, answers.manifest)
    check_name(name, groups, builder.nodes)
    if not groups:
        raise CannotEdit(
            "the graph has neither a fan-out nor an agent to follow", at=builder.model.at
        )
    group = group_to_add_to(groups, join)
    if len(group.branches) >= (limit := group.template.max_branches):
        message = f"there are {len(group.branches)} branches here, and the limit is {limit}"
        hint = "remove one first, or put a second fan-out after this one"
        raise FlowError(message, code="BRANCH_LIMIT", hint=hint)
    return group


def _add_to(draft: Draft, group: BranchGroup, branch: BranchSpec) -> None:
    builder = BuilderCalls(draft)
    _check_state(draft, builder)
    functions = [builder.nodes[name].args["fn"] for name in group.members]
    constants = callees_of_nodes(draft, builder, *group.members)
    define(draft, draft.config, branch.constant, group.fragments.constant(branch), constants)
    define(
        draft, draft.nodes, branch.function, f"\n\n{group.fragments.function(branch)}", functions
    )
    wire(draft, group, branch)
    for requirement in branch.kind.requirements(branch):
        add_package(draft, requirement)
    if group.join in builder.nodes:
        _note_names_in_join(draft, builder.nodes[group.join].args["fn"], group, branch.name)


def _check_state(draft: Draft, builder: BuilderCalls) -> None:
    match builder.state and definition(draft, builder.state):
        case Code(_, cst.ClassDef(bases=[cst.Arg(cst.Name("TypedDict"))])) as state:
            if not re.search(r"\bmessages\s*:", state.text):
                raise CannotEdit("the state has no `messages` for a branch to write", at=state.at)


def _note_names_in_join(draft: Draft, join: Code, group: BranchGroup, name: str) -> None:
    """Add a note if the join's function names branches, and so may ignore a new one."""
    function = definition(draft, join) or join
    if any(re.search(rf"""["']{re.escape(each)}["']""", function.text) for each in group.branches):
        draft.notes.append(f'{function.at} takes branches by name: check that it takes "{name}"')


def _check_min_branches(group: BranchGroup) -> None:
    if len(group.branches) <= (limit := group.template.min_branches):
        message = f"this flow needs at least {limit} branch{'es' * (limit > 1)}"
        raise FlowError(message, code="BRANCH_LIMIT", hint="add its replacement first")


def _remove_from(draft: Draft, group: BranchGroup, name: str, answers: Answers) -> None:
    builder = BuilderCalls(draft)
    function, agents = builder.nodes[name].args["fn"], callees_of_nodes(draft, builder, name)
    unwire(draft, group, name)
    drop_unused_imports(draft, builder.source)
    recorded = [each for each in answers.branches if each.name == name]
    if found := definition(draft, function):
        # The node may have been renamed since its function was generated.
        original_name = function.last_name.removesuffix("_node")
        candidates = [*recorded, *(kind.parse(original_name, kind.example) for kind in KINDS)]
        drop_function(draft, found, function.last_name, map(group.fragments.function, candidates))
    for agent in agents:
        drop_constant(draft, agent, group, [group.fragments.constant(each) for each in recorded])
