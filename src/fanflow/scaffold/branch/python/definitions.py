"""Writing a branch's constant and function, and removing them if the user has not edited them."""

import ast
from collections.abc import Iterable

import libcst as cst

from fanflow.errors import FlowError
from fanflow.providers import PROVIDERS
from fanflow.scaffold.branch import splices
from fanflow.scaffold.branch.dependencies import drop_mcp, drop_provider
from fanflow.scaffold.branch.draft import Draft
from fanflow.scaffold.branch.groups import BranchGroup
from fanflow.scaffold.branch.python.imports import add_import, drop_unused_imports, required_names
from fanflow.scaffold.branch.python.read import provider_and_model_of
from fanflow.scaffold.branch.python.source import (
    Code,
    arguments_to,
    definition,
    read_source,
    string,
    value,
)
from fanflow.scaffold.branch_kinds import MODEL, BranchSpec
from fanflow.scaffold.changes import CannotEdit


def define(draft: Draft, path: str, name: str, lines: str, siblings: Iterable[Code]) -> None:
    """Add a definition and its imports. It goes after its siblings and the names that it uses."""
    if not lines:
        return
    if name in read_source(draft, path).bound:
        hint = "choose another name for the branch, or rename or delete that"
        raise FlowError(f"`{name}` is already defined", code="NAME_TAKEN", hint=hint, at=path)
    needs = required_names(lines, draft.package)
    for each, module in needs.items():
        if module:
            add_import(draft, path, module, each)
        elif each not in read_source(draft, path).bound:
            raise CannotEdit(f"the new code needs `{each}`, which is not defined", at=path)
    source = read_source(draft, path)
    known = {name: found.line for name, found in source.imports.items()} | source.definitions
    after = [known[each.last_name] for each in siblings if each.last_name in source.definitions]
    after = [*(after or source.tree.body), *(known[each] for each in needs if each in known)]
    ends = (source.span(source.docstring_of(each) or each).end for each in after)
    end = max(ends, default=len(source.text))
    draft[path] = splices.add_lines(source.text, end, lines)
    read_source(draft, path)  # Check that the edited file still parses.


def drop_function(draft: Draft, found: Code, name: str, generated: Iterable[str]) -> None:
    """Remove a function if nothing uses it, and it matches one of the `generated` texts."""
    _drop(draft, found, name, is_unedited=any(_is_same_code(found, text) for text in generated))


def drop_constant(draft: Draft, agent: Code, group: BranchGroup, generated: list[str]) -> None:
    """Remove an agent's constant from config.py, with its package, if it is unused and unedited.

    `generated` has the constant's original text, if the record has the branch.
    """
    found = definition(draft, agent)
    if not found or found.source.path != draft.config:
        return
    resolved = value(draft, agent)
    provider, model = provider_and_model_of(draft, resolved) or (None, None)
    if provider in PROVIDERS:
        name = agent.last_name.removesuffix(f"_{MODEL.constant_suffix}").lower()
        is_unedited = _is_same_code(
            found, group.fragments.constant(BranchSpec(name, provider=provider, model=model))
        )
    else:
        is_unedited = string(resolved) is not None
    is_unedited = is_unedited or any(_is_same_code(found, text) for text in generated)
    is_unedited = is_unedited and not found.source.docstring_of(found.node)
    if not _drop(draft, found, agent.last_name, is_unedited=is_unedited):
        return
    if provider in PROVIDERS:
        drop_provider(draft, str(provider))
    if arguments_to("Mcp", resolved) is not None:
        drop_mcp(draft)


def _is_same_code(found: Code, lines: str) -> bool:
    """Whether a definition matches `lines`, apart from layout and quotes.

    An added comment or decorator counts as a difference.
    """
    start = found.source.span(found.node).start
    if isinstance(found.node, cst.FunctionDef):
        above = splices.line_above(found.source.text, start)
        if found.node.decorators or above.startswith("#"):
            return False
    is_commented = found.text.count("#") != lines.count("#")  # A string may hold a # too.
    return not is_commented and ast.dump(ast.parse(found.text)) == ast.dump(ast.parse(lines))


def _drop(draft: Draft, found: Code, name: str, *, is_unedited: bool) -> bool:
    """Remove a definition, or add a note that says why it stays. Return whether it was removed."""
    source, blanks = found.source, 2 if isinstance(found.node, cst.FunctionDef) else 0
    span = source.span(found.node)
    own = range(source.text.count("\n", 0, span.start), source.text.count("\n", 0, span.end) + 1)
    inside = {f"{source.path}:{index + 1}" for index in own}
    users = [at for at in draft.mentions(rf"\b{name}\b") if at not in inside]
    if users or not is_unedited:
        reason = f"{users[0].rpartition(':')[0]} uses it" if users else "you have edited it"
        draft.notes.append(f"kept `{name}` in {source.path}, as {reason}")
        return False
    draft[source.path] = splices.drop_lines(source.text, span, blanks=blanks)
    drop_unused_imports(draft, source)
    read_source(draft, source.path)  # Check that the edited file still parses.
    return True
