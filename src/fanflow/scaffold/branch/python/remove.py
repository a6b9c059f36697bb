"""Removing a branch from a Python graph. Code that the user wrote or still uses is kept."""

from fanflow.errors import FlowError
from fanflow.scaffold.answers import Answers
from fanflow.scaffold.branch import by_hand
from fanflow.scaffold.branch.draft import Draft, Unsure
from fanflow.scaffold.branch.groups import BranchGroup, check_removal, group_with, normalised
from fanflow.scaffold.branch.python.builder_calls import BuilderCalls
from fanflow.scaffold.branch.python.definitions import drop_constant, drop_function
from fanflow.scaffold.branch.python.imports import drop_unused_imports
from fanflow.scaffold.branch.python.read import (
    asked,
    groups_of,
    readable_builder,
)
from fanflow.scaffold.branch.python.source import definition
from fanflow.scaffold.branch.python.wiring import unwire
from fanflow.scaffold.kinds import KINDS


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
