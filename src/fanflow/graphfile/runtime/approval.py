"""Pauses a node of a graph file for a person's approval.

A paused step runs again from its start when it resumes. Each pause is therefore a separate step, so
that no work is repeated.

A resumed run compares each question with the stored one, so their wording must not change.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

from langgraph.types import interrupt

from fanflow.engine.compile import compile_graph
from fanflow.errors import FlowError
from fanflow.graph.model import END, START, Edge, GraphModel, Node
from fanflow.graphfile.format.channels import UNAPPROVED
from fanflow.graphfile.format.fields import FileNode

YES = {"y", "yes", "ok", "okay", "approve", "approved", "true"}
NO = {"n", "no", "deny", "denied", "reject", "rejected", "false"}


def ask_approval(question: str) -> str | None:
    """Pause until the answer starts with yes or no. Return None for a yes, or the text of a no."""
    prompt = f"{question} (yes/no)"
    while True:
        answer = str(interrupt(prompt)).strip()
        word = re.split(r"\W", answer.lower(), maxsplit=1)[0]
        if word in YES or word in NO:
            return answer if word in NO else None
        prompt = f"Please answer yes or no.\n{question} (yes/no)"


def may_ask_after(node: FileNode) -> bool:
    """Return whether a node may ask for approval of its answer."""
    return node.interrupt_after or (node.runner.mode == "plan" and node.uses_model)


def with_pauses(work: Node, node: FileNode, state: type[Any]) -> Node:
    """Wrap `work` in a subgraph with the approval steps that `node` needs, if it needs any.

    The timeout and retries apply only to the work, not to the pauses.
    """
    before = [Node(f"before {node.id}", partial(_before, work))] if _asks_before(node) else []
    after = [Node(f"after {node.id}", partial(_after, work))] if may_ask_after(node) else []
    if not (before or after):
        return work
    steps = (*before, replace(work, kind="business", join=None, standby=False), *after)
    names = [START, *(step.name for step in steps), END]
    model = GraphModel(steps, tuple(Edge(*pair) for pair in pairwise(names)))
    return replace(work, action=compile_graph(model, state), timeout=None, retries=0)


def _asks_before(node: FileNode) -> bool:
    """Return whether a node asks for approval before it starts.

    In plan mode a node with no model does so, because it has no plan to show.
    """
    return node.interrupt_before or (node.runner.mode == "plan" and not node.uses_model)


async def _before(node: Node, state: Mapping[str, Any]) -> None:
    _require_approval(node, f'Run "{node.name}"?')


async def _after(node: Node, state: Mapping[str, Any]) -> dict[str, Any]:
    if (answer := state[UNAPPROVED].get(node.name)) is not None:
        _require_approval(node, f'"{node.name}" has finished:\n\n{answer}\n\nGo on?')
    return {UNAPPROVED: {node.name: None}}


def _require_approval(node: Node, question: str) -> None:
    if refusal := ask_approval(question):
        message = f'"{node.name}" was not approved: {refusal}'
        hint = "send the request again to start over"
        raise FlowError(message, code="NOT_APPROVED", hint=hint, at=node.at)
