"""Pausing for a person's approval.

A paused step runs again from its top. So each pause is a step of its own, and no work is repeated.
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


def refusal(question: str) -> str | None:
    """Ask until the answer starts with yes or no. Gives a no, as it was worded."""
    asked = f"{question} (yes/no)"
    while True:
        answer = str(interrupt(asked)).strip()
        word = re.split(r"\W", answer.lower(), maxsplit=1)[0]
        if word in YES or word in NO:
            return answer if word in NO else None
        asked = f"Please answer yes or no.\n{question} (yes/no)"


def asks_before(node: FileNode) -> bool:
    """A node with no model has no plan to show, so in plan mode it asks before it starts."""
    return node.interrupt_before or (node.runner.mode == "plan" and not node.uses_model)


def may_ask_after(node: FileNode) -> bool:
    return node.interrupt_after or (node.runner.mode == "plan" and node.uses_model)


def with_pauses(work: Node, node: FileNode, state: type[Any]) -> Node:
    """The node, with its timeout and its retries kept for its work alone."""
    before = [Node(f"before {node.id}", partial(_before, work))] if asks_before(node) else []
    after = [Node(f"after {node.id}", partial(_after, work))] if may_ask_after(node) else []
    if not (before or after):
        return work
    steps = (*before, replace(work, kind="business", join=None, standby=False), *after)
    names = [START, *(step.name for step in steps), END]
    model = GraphModel(steps, tuple(Edge(*pair) for pair in pairwise(names)))
    return replace(work, action=compile_graph(model, state), timeout=None, retries=0)


async def _before(node: Node, state: Mapping[str, Any]) -> None:
    _require(node, f'Run "{node.name}"?')


async def _after(node: Node, state: Mapping[str, Any]) -> dict[str, Any]:
    if (made := state[UNAPPROVED].get(node.name)) is not None:
        _require(node, f'"{node.name}" has finished:\n\n{made}\n\nGo on?')
    return {UNAPPROVED: {node.name: None}}


def _require(node: Node, question: str) -> None:
    if answer := refusal(question):
        message = f'"{node.name}" was not approved: {answer}'
        hint = "send the request again to start over"
        raise FlowError(message, code="NOT_APPROVED", hint=hint, at=node.at)
