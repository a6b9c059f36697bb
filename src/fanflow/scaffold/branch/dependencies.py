"""A branch's packages among the dependencies in pyproject.toml.

The variable that holds a branch's key, among those of .env.example.
"""

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from fanflow.providers import DEFAULT_PROVIDER, PROVIDERS
from fanflow.scaffold.branch import splices
from fanflow.scaffold.branch.draft import ENV_EXAMPLE, PYPROJECT, Draft, Unsure
from fanflow.scaffold.kinds import MCP_REQUIREMENT, BranchSpec

_OPENING = re.compile(r"""^[ \t]*(project\.)?["']?dependencies["']?[ \t]*=[ \t]*\[""", re.M)
_ITEM = re.compile(r"""(?:[\s,]|#.*\n)*("(?:\\.|[^"\\])*"|'[^']*')""")


def add_package(draft: Draft, requirement: str) -> None:
    present = _dependencies(draft[PYPROJECT]) if PYPROJECT in draft else []
    names, name = [_name(each) for each in present], _name(requirement)
    if name in names:
        return
    # Where a new project has it: after fanflow, among the others that we add, in order.
    ours = {"fanflow", "mcp", *(_name(each.requirement) for each in PROVIDERS.values())}
    earlier = [i for i, each in enumerate(names, 1) if each in ours and each < name]
    index = max(earlier, default=len(names))
    for items in _places(draft, present):
        text = splices.add_item(draft[PYPROJECT], items, index, f'"{requirement}"')
        if _keep(draft, text, [*present[:index], requirement, *present[index:]]):
            return
    draft.notes.append(f"add {requirement} to the project's dependencies")


def drop_provider(draft: Draft, provider: str) -> None:
    """Unless other code names it, computes its provider, or gets this one by default."""
    if draft.mentions(rf"""(?i){provider}|\bprovider\s*=\s*[^\s"']"""):
        return
    some_give_none = len(draft.mentions(r"\bAgent\(")) > len(draft.mentions(r"\bprovider\s*="))
    if not (provider == DEFAULT_PROVIDER and some_give_none):
        _drop_package(draft, PROVIDERS[provider].requirement)


def drop_mcp(draft: Draft) -> None:
    before = draft.as_text(PYPROJECT)
    if not draft.mentions(r"\bMcp\(|^\s*(from|import) mcp\b"):
        _drop_package(draft, MCP_REQUIREMENT)
    if draft.as_text(PYPROJECT) != before:
        draft.notes.append(f"to go on serving /mcp, run `uv add '{MCP_REQUIREMENT}'`")


def _drop_package(draft: Draft, requirement: str) -> None:
    """Only the very line that `add_package` writes."""
    present = _dependencies(draft[PYPROJECT]) if PYPROJECT in draft else []
    if requirement in present:
        index = present.index(requirement)
        for items in _places(draft, present):
            text = splices.drop_item(draft[PYPROJECT], items, index)
            if _keep(draft, text, present[:index] + present[index + 1 :]):
                return


def _keep(draft: Draft, text: str, expected: list[str]) -> bool:
    """Other tables have `dependencies` too, so only the result shows if this was the list."""
    with suppress(Unsure):
        if _dependencies(text) == expected:
            draft[PYPROJECT] = text
            return True
    return False


def _places(draft: Draft, present: list[str]) -> Iterator[list[splices.Span]]:
    text = draft[PYPROJECT] if present else ""
    for opening in _OPENING.finditer(text):
        items, position = [], opening.end()
        while item := _ITEM.match(text, position):
            items.append(splices.Span(*item.span(1)))
            position = item.end()
        if len(items) == len(present):
            yield items


def _dependencies(text: str) -> list[str]:
    try:
        match tomllib.loads(text):
            case {"project": {"dependencies": [*listed]}}:
                return [str(each) for each in listed]
    except tomllib.TOMLDecodeError as error:
        raise Unsure(f"the file is not valid TOML: {error}", at=PYPROJECT) from None
    return []


def _name(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()


def add_variable(draft: Draft, branch: BranchSpec, parts: Any) -> None:
    if branch.key_env and ENV_EXAMPLE in draft:
        text = draft[ENV_EXAMPLE]
        if not re.search(rf"\b{branch.key_env} *=", text):
            end = len(text.rstrip())
            draft[ENV_EXAMPLE] = splices.add_lines(text, end, parts.variable(branch.key_env))


def drop_variable(draft: Draft, branch: BranchSpec, parts: Any) -> None:
    """Only the very lines that `add_variable` writes, and only once no code names it."""
    if branch.key_env and ENV_EXAMPLE in draft and not draft.mentions(rf"\b{branch.key_env}\b"):
        lines = r"\r?\n".join(map(re.escape, parts.variable(branch.key_env).split("\n")))
        draft[ENV_EXAMPLE] = re.sub(lines, "", draft[ENV_EXAMPLE], count=1)
