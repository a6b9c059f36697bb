"""Removing a branch from a Python graph. Code that the user wrote or still uses is kept."""

import ast

import libcst as cst

from fanflow.errors import FlowError
from fanflow.providers import PROVIDERS
from fanflow.scaffold.answers import Answers
from fanflow.scaffold.branch import by_hand, splices
from fanflow.scaffold.branch.draft import CONFIG, GRAPH, Draft, Unsure
from fanflow.scaffold.branch.groups import BranchGroup, check_removal, group_with, normalised
from fanflow.scaffold.branch.packages import drop_provider
from fanflow.scaffold.branch.python.builder_calls import BuilderCalls
from fanflow.scaffold.branch.python.imports import drop_unused_imports
from fanflow.scaffold.branch.python.read import (
    asked,
    groups_of,
    model_of,
    readable_builder,
)
from fanflow.scaffold.branch.python.source import Code, definition, read_source, string, value
from fanflow.scaffold.branch.python.wiring import unwire
from fanflow.scaffold.kinds import KINDS, MODEL, BranchSpec


def remove(draft: Draft, answers: Answers, typed: str) -> str:
    """Gives the branch's name."""
    group = by_hand.likely_group(draft, answers, None)
    name = typed if typed in draft.as_text(GRAPH) else normalised(typed)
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
    if found := definition(draft, function):
        first = function.last_name.removesuffix("_node")  # The node may have been renamed since.
        made = [kind.parse(first, kind.example) for kind in KINDS]
        texts = (
            group.parts.function(each, attaches) for each in made for attaches in (True, False)
        )
        is_ours = any(_same(found, text) for text in texts)
        _drop(draft, found, function.last_name, is_ours=is_ours)
    written = [group.parts.constant(each) for each in answers.branches if each.name == name]
    for agent in agents:
        _drop_constant(draft, agent, group, written)


def _drop_constant(draft: Draft, agent: Code, group: BranchGroup, written: list[str]) -> None:
    """`written` has its text as it was first written, if the record knows that."""
    found = definition(draft, agent)
    if not found or found.source.path != CONFIG:
        return
    meant = value(draft, agent)
    provider, model = model_of(draft, meant) or (None, None)
    if provider in PROVIDERS:
        name = agent.last_name.removesuffix(f"_{MODEL.constant_suffix}").lower()
        is_ours = _same(
            found, group.parts.constant(BranchSpec(name, provider=provider, model=model))
        )
    else:
        is_ours = string(meant) is not None
    is_ours = is_ours or any(_same(found, text) for text in written)
    is_ours = is_ours and not found.source.docstring_of(found.node)
    if _drop(draft, found, agent.last_name, is_ours=is_ours) and provider in PROVIDERS:
        drop_provider(draft, str(provider))


def _same(found: Code, lines: str) -> bool:
    """Layout and quotes aside. A comment or a decorator is an edit."""
    start = found.source.span(found.node).start
    if isinstance(found.node, cst.FunctionDef):
        above = splices.line_above(found.source.text, start)
        if found.node.decorators or above.startswith("#"):
            return False
    is_commented = found.text.count("#") != lines.count("#")  # A string may hold one too.
    return not is_commented and ast.dump(ast.parse(found.text)) == ast.dump(ast.parse(lines))


def _drop(draft: Draft, found: Code, name: str, *, is_ours: bool) -> bool:
    """Drop a definition, or say why it stays."""
    source, blanks = found.source, 2 if isinstance(found.node, cst.FunctionDef) else 0
    span = source.span(found.node)
    own = range(source.text.count("\n", 0, span.start), source.text.count("\n", 0, span.end) + 1)
    inside = {f"{source.path}:{index + 1}" for index in own}
    users = [at for at in draft.mentions(rf"\b{name}\b") if at not in inside]
    if users or not is_ours:
        reason = f"{users[0].rpartition(':')[0]} uses it" if users else "you have edited it"
        draft.notes.append(f"kept `{name}` in {source.path}, as {reason}")
        return False
    draft[source.path] = splices.drop_lines(source.text, span, blanks=blanks)
    drop_unused_imports(draft, source)
    read_source(draft, source.path)  # It must still be Python.
    return True
