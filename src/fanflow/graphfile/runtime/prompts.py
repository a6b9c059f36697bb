"""The prompts that a graph file's nodes send to their models and agents.

Recorded replies are looked up by their prompts, so a change of wording invalidates them.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fanflow.engine.fan_out.race import CANCELLED_BY_UNTIL
from fanflow.graphfile.format.channels import ADVICE
from fanflow.graphfile.format.fields import Defaults, FileNode, GraphFile
from fanflow.graphfile.runtime.answer_schema import AnswerSchema, value_as_text
from fanflow.state.attachments import Attachments, attachments
from fanflow.state.merging import branch_results, display_text
from fanflow.state.reading import UPSTREAM_HEADING, extract_query, latest_answer


def agent_prompt(node: FileNode, state: Mapping[str, Any]) -> str:
    """Return the prompt of an `agent` node. It has no default task, as agents have their own."""
    return _paragraphs(node.prompt, extract_query(state), *_context(node, state))


def model_prompt(task: str, node: FileNode, schema: AnswerSchema, state: Mapping[str, Any]) -> str:
    """Return the prompt of an `llm` or `judge` node: task, request, context and answer format."""
    request = f"The request:\n{extract_query(state)}"
    keys = json.dumps(schema.json_schema()["properties"], ensure_ascii=False)
    as_json = f"Give your final answer as a JSON object with these keys:\n{keys}"
    return _paragraphs(task, request, *_context(node, state), as_json if schema.fields else None)


def attached_for(node: FileNode, defaults: Defaults, state: Mapping[str, Any]) -> Attachments:
    """Return the request's files and data if the node has `attachments` on, or else none."""
    is_enabled = defaults.attachments if node.attachments is None else node.attachments
    return attachments(state if is_enabled else {})


def step_task(node: FileNode, file: GraphFile) -> str:
    """Return the task of an `llm` node: its `prompt`, or a default."""
    about = f"The workflow: {file.description}" if file.description else None
    role = f'You are the step "{node.id}" of a workflow. Do that part of the work on the request.'
    return node.prompt or _paragraphs(role, about)


def judge_task(node: FileNode, file: GraphFile, routes: Sequence[str]) -> str:
    """Return the task of a `judge` node: its `prompt` or a default, and how to give a verdict."""
    return _paragraphs(
        node.prompt or "Judge how well the work below answers the request.",
        "Give your reason, your suggestions for improving it, and a score from 0 to 1. "
        f"A score of {file.defaults.pass_threshold:g} or more passes. "
        f"Then choose the route: {' or '.join(routes)}.",
    )


def missing_branches(state: Mapping[str, Any]) -> dict[str, str]:
    """Return the reason that each branch of the latest group gave no answer, by branch.

    Branches that were skipped or not needed are left out.
    """
    missing = (r for r in branch_results(state) if r.status not in ("ok", "skipped"))
    return {
        each.source: each.error or each.status
        for each in missing
        if each.error != CANCELLED_BY_UNTIL
    }


def _context(node: FileNode, state: Mapping[str, Any]) -> Iterator[str]:
    if node.reads_state:
        yield from (f"{key}:\n{value_as_text(state.get(key))}" for key in node.reads_state)
        if missing := [f"{source}: {why}" for source, why in missing_branches(state).items()]:
            yield f"These branches gave no answer:\n{value_as_text(missing)}"
    elif upstream := display_text(latest_answer(state)):
        yield f"{UPSTREAM_HEADING}\n{upstream}"
    if advice := state[ADVICE].get(node.id):
        yield f"The judge suggests:\n{value_as_text(advice)}"


def _paragraphs(*parts: str | None) -> str:
    return "\n\n".join(part.strip() for part in parts if part)
