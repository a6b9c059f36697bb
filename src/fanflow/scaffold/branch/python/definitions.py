"""Writing a branch's constant and function, and dropping them if they are as they were written."""

import ast
from collections.abc import Iterable

import libcst as cst

from fanflow.errors import FlowError
from fanflow.providers import PROVIDERS
from fanflow.scaffold.branch import splices
from fanflow.scaffold.branch.dependencies import drop_mcp, drop_provider
from fanflow.scaffold.branch.draft import Draft, Unsure
from fanflow.scaffold.branch.groups import BranchGroup
from fanflow.scaffold.branch.python.imports import add_import, drop_unused_imports, needs_of
from fanflow.scaffold.branch.python.read import provider_and_model_of
from fanflow.scaffold.branch.python.source import (
    Code,
    arguments_to,
    definition,
    read_source,
    string,
    value,
)
from fanflow.scaffold.kinds import MODEL, BranchSpec


def define(draft: Draft, path: str, name: str, lines: str, siblings: Iterable[Code]) -> None:
    """After the last of its siblings, and after all that it needs."""
    if not lines:
        return
    if name in read_source(draft, path).bound:
        hint = "choose another name for the branch, or rename or delete that"
        raise FlowError(f"`{name}` is already defined", code="NAME_TAKEN", hint=hint, at=path)
    needs = needs_of(lines, draft.package)
    for each, module in needs.items():
        if module:
            add_import(draft, path, module, each)
        elif each not in read_source(draft, path).bound:
            raise Unsure(f"the new code needs `{each}`, which is not defined", at=path)
    source = read_source(draft, path)
    known = {name: found.line for name, found in source.imports.items()} | source.definitions
    after = [known[each.last_name] for each in siblings if each.last_name in source.definitions]
    after = [*(after or source.tree.body), *(known[each] for each in needs if each in known)]
    ends = (source.span(source.docstring_of(each) or each).end for each in after)
    end = max(ends, default=len(source.text))
    draft[path] = splices.add_lines(source.text, end, lines)
    read_source(draft, path)  # It must still be Python.


def drop_function(draft: Draft, found: Code, name: str, written: Iterable[str]) -> None:
    """`written` has each text that it may have been given."""
    _drop(draft, found, name, is_ours=any(_same(found, text) for text in written))


def drop_constant(draft: Draft, agent: Code, group: BranchGroup, written: list[str]) -> None:
    """`written` has its text as it was first written, if the record knows that."""
    found = definition(draft, agent)
    if not found or found.source.path != draft.config:
        return
    meant = value(draft, agent)
    provider, model = provider_and_model_of(draft, meant) or (None, None)
    if provider in PROVIDERS:
        name = agent.last_name.removesuffix(f"_{MODEL.constant_suffix}").lower()
        is_ours = _same(
            found, group.parts.constant(BranchSpec(name, provider=provider, model=model))
        )
    else:
        is_ours = string(meant) is not None
    is_ours = is_ours or any(_same(found, text) for text in written)
    is_ours = is_ours and not found.source.docstring_of(found.node)
    if not _drop(draft, found, agent.last_name, is_ours=is_ours):
        return
    if provider in PROVIDERS:
        drop_provider(draft, str(provider))
    if arguments_to("Mcp", meant) is not None:
        drop_mcp(draft)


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
