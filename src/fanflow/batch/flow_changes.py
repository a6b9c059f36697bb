"""Notices that a flow has changed since its batch began, so that answers are not mixed unasked."""

import ast
from collections.abc import Collection, Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Literal

from fanflow.attempt import Attempt
from fanflow.batch.results_file import hash_of_file
from fanflow.batch.store import BatchStore
from fanflow.calls.models.agent import Agent, defined_agents
from fanflow.calls.recording.fingerprint import fingerprint
from fanflow.calls.request import Request
from fanflow.errors import FlowError
from fanflow.merges.vote_result import list_names
from fanflow.project import package_of

IfChanged = Literal["redo", "keep"]

MODELS = "its models"


def check_flow(store: BatchStore, if_changed: IfChanged | None, ignored: Collection[Path]) -> None:
    """Record the loaded flow as the batch's. If it has changed, do as `if_changed` says, or raise.

    A flow is the files of the project's package, less the `ignored`, and its models' settings.
    """
    now, before = dict(_hashed_parts(ignored)), store.fact("flow") or {}
    changed = sorted({name for name, _ in now.items() ^ before.items()})
    if changed and store.has_answers():
        if not if_changed:
            raise FlowError(
                f"the flow has changed since this batch last ran: {list_names(changed)}",
                code="FLOW_CHANGED",
                hint="add `--if-changed redo` to run every row again, "
                "or `--if-changed keep` to run only those that have no answer",
            )
        if if_changed == "redo":
            store.forget_results()
    store.remember("flow", now)


def _hashed_parts(ignored: Collection[Path]) -> Iterator[tuple[str, str]]:
    for path in Path(package_of()).rglob("*"):
        is_hidden = any(part.startswith((".", "__pycache__")) for part in path.parts)
        if path.is_file() and not is_hidden and path.resolve() not in ignored:
            with suppress(OSError):
                yield path.as_posix(), _hash_of_source(path)
    # A model's name or instructions may come from the environment, or from any other file.
    yield MODELS, " ".join(sorted(set(map(_hash_of_agent, list(defined_agents)))))


def _hash_of_source(path: Path) -> str:
    """Return a file's hash. That of Python code leaves out its comments and layout."""
    if path.suffix == ".py":
        with suppress(SyntaxError, ValueError):
            return sha256(ast.unparse(ast.parse(path.read_bytes())).encode()).hexdigest()
    return hash_of_file(path)


def _hash_of_agent(agent: Agent) -> str:
    request = Request(
        callee=agent, messages=[], data=agent.instructions, timeout=None, timeout_hint=""
    )
    return fingerprint(request, Attempt(node=""))
