"""Builds the Details of a node's events, which the `flow dev` page shows."""

import json
from collections.abc import Mapping
from typing import Any

from fanflow.engine.schema import answers_in
from fanflow.events import Details
from fanflow.graph.model import Node
from fanflow.merges.vote_result import VoteResult
from fanflow.state.attachments import files_of, split_files
from fanflow.state.channels import BranchRecord, Write
from fanflow.state.json_values import to_jsonable
from fanflow.state.merging import data_of, output_of
from fanflow.usage import Usage, as_fields

MAX_DATA_LENGTH = 200_000  # In characters of JSON. Events are stored for as long as their run.


def start_details(
    node: Node, branch: BranchRecord | None = None, arbiter: str | None = None
) -> Details:
    """Return the details of a node that is starting."""
    details = Details(kind=node.kind)
    if branch:
        details |= Details(branch=branch["source"], weight=branch["weight"])
    if arbiter:
        details["arbiter"] = arbiter
    if branch and "item" in branch:
        item, _ = split_files(_as_json_types(branch["item"]))
        details["item"] = _within_limit(item)
    return details


def end_details(writes: list[Write], usage: Usage) -> Details:
    """Return the details of a node outside any branch that has finished."""
    output, answers = dict(writes).get("output"), answers_in(writes)
    if isinstance(output, Mapping):
        # The files of `output` are left out, as they are stored with the run.
        return _answer_details({"output_data": data_of(output)}, usage) | Details(data_files=[])
    return _answer_details(output_of(answers[-1]) if answers else _writes_as_answer(writes), usage)


def branch_end_details(writes: list[Write], branch: BranchRecord) -> Details:
    """Return the details of a node in a branch that has ended, given the branch's new record."""
    answer = {} if branch["error"] else branch["output"] or _writes_as_answer(writes)
    return _answer_details(answer, Usage(**branch.get("usage", {})))


def _writes_as_answer(writes: list[Write]) -> dict[str, Any]:
    """Return a node's writes as data, to show for a node that gave no answer."""
    rest = {key: value for key, value in writes if key not in ("messages", "output")}
    return {"output_data": rest or None}


def _answer_details(answer: Mapping[str, Any], usage: Usage) -> Details:
    data, data_files = split_files(_as_json_types(data_of(answer)))
    details = Details(data=_within_limit(data), files=files_of(answer))
    if data_files := [each for each in data_files if each not in details["files"]]:
        details["data_files"] = data_files
    if details["data"] is not data and (vote := VoteResult.read(data)):
        details["vote"] = vote.as_data()
    if usage.calls:
        details["usage"] = as_fields(usage)
    return details


def _as_json_types(value: object) -> Any:
    """Return a value in JSON types, or a placeholder: details must never make a run fail."""
    try:
        return json.loads(json.dumps(to_jsonable(value)))  # A huge integer fails only as text.
    except Exception:
        return f"(a {type(value).__name__} that JSON cannot hold)"


def _within_limit(data: object) -> object:
    size = len(json.dumps(data, ensure_ascii=False))
    return data if size <= MAX_DATA_LENGTH else f"({size:,} characters, too many to keep)"
