"""The variable that holds a branch's key, among those of .env.example."""

import re
from typing import Any

from fanflow.scaffold.branch import splices
from fanflow.scaffold.branch.draft import ENV_EXAMPLE, Draft
from fanflow.scaffold.kinds import BranchSpec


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
