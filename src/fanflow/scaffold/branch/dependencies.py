"""What a branch needs outside the code: packages in pyproject.toml, and a line in .env.example."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fanflow.providers import DEFAULT_PROVIDER, PROVIDERS
from fanflow.scaffold.branch import splices
from fanflow.scaffold.branch.draft import ENV_EXAMPLE, Draft
from fanflow.scaffold.branch_kinds import MCP_REQUIREMENT, BranchSpec
from fanflow.scaffold.changes import CannotEdit
from fanflow.scaffold.pyproject import PYPROJECT, edited, list_at, parse, requirement_name

_DEPENDENCIES = ("project", "dependencies")


def add_package(draft: Draft, requirement: str) -> None:
    """Add a requirement unless its package is listed. If that fails, leave the user a note."""
    names = [requirement_name(each) for each in _dependencies(draft)]
    if (name := requirement_name(requirement)) in names:
        return
    # Put it where a new project has it: after fanflow, sorted among the packages that we add.
    ours = {"fanflow", "mcp", *(requirement_name(each.requirement) for each in PROVIDERS.values())}
    earlier = [i for i, each in enumerate(names, 1) if each in ours and each < name]
    index = max(earlier, default=len(names))
    _edit_dependencies(draft, lambda items: items.insert(index, requirement))
    if requirement not in _dependencies(draft):
        draft.notes.append(f"add {requirement} to the project's dependencies")


def drop_provider(draft: Draft, provider: str) -> None:
    """Remove a provider's package, unless other code may still use the provider.

    Code may do so if it names the provider, computes its `provider=`, or relies on the default.
    """
    if draft.mentions(rf"""(?i){provider}|\bprovider\s*=\s*[^\s"']"""):
        return
    some_use_default = len(draft.mentions(r"\bAgent\(")) > len(draft.mentions(r"\bprovider\s*="))
    if not (provider == DEFAULT_PROVIDER and some_use_default):
        _drop_package(draft, PROVIDERS[provider].requirement)


def drop_mcp(draft: Draft) -> None:
    """Remove the `mcp` package, unless other code uses it."""
    before = draft.searchable_text(PYPROJECT)
    if not draft.mentions(r"\bMcp\(|^\s*(from|import) mcp\b"):
        _drop_package(draft, MCP_REQUIREMENT)
    if draft.searchable_text(PYPROJECT) != before:
        draft.notes.append(f"to go on serving /mcp, run `uv add '{MCP_REQUIREMENT}'`")


def add_variable(draft: Draft, branch: BranchSpec, fragments: Any) -> None:
    """Add the variable that holds a branch's key to .env.example, unless it is there."""
    if branch.key_env and ENV_EXAMPLE in draft:
        text = draft[ENV_EXAMPLE]
        if not re.search(rf"\b{branch.key_env} *=", text):
            end = len(text.rstrip())
            draft[ENV_EXAMPLE] = splices.add_lines(text, end, fragments.variable(branch.key_env))


def drop_variable(draft: Draft, branch: BranchSpec, fragments: Any) -> None:
    """Remove the exact lines that `add_variable` writes, unless code still names the variable."""
    if branch.key_env and ENV_EXAMPLE in draft and not draft.mentions(rf"\b{branch.key_env}\b"):
        lines = r"\r?\n".join(map(re.escape, fragments.variable(branch.key_env).split("\n")))
        draft[ENV_EXAMPLE] = re.sub(lines, "", draft[ENV_EXAMPLE], count=1)


def _drop_package(draft: Draft, requirement: str) -> None:
    """Remove a requirement only if it is exactly as `add_package` writes it."""
    if requirement in (present := _dependencies(draft)):
        _edit_dependencies(draft, lambda items: items.pop(present.index(requirement)))


def _dependencies(draft: Draft) -> list[str]:
    data = parse(draft[PYPROJECT].encode()) if PYPROJECT in draft else {}
    return [str(each) for each in list_at(data, *_DEPENDENCIES)]


def _edit_dependencies(draft: Draft, edit: Callable[[list[str]], object]) -> None:
    """Apply `edit` to the list of dependencies, if there is one and it can be edited."""
    with suppress(CannotEdit):
        content = draft[PYPROJECT].encode()
        draft[PYPROJECT] = edited(content, lambda d: edit(list_at(d, *_DEPENDENCIES))).decode()
