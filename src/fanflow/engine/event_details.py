"""What a watcher who wants details is told of a node."""

import json
from collections.abc import Mapping
from typing import Any

from fanflow.engine.schema import answers_in
from fanflow.events import Details
from fanflow.graph.model import Node
from fanflow.state.attachments import files_of
from fanflow.state.channels import BranchRecord, Write
from fanflow.state.merging import data_of, output_of
from fanflow.state.plain import to_jsonable
from fanflow.usage import Usage, as_fields

MAX_DATA_LENGTH = 200_000  # Characters of JSON. Events are kept for as long as their run is.


def at_start(node: Node, branch: BranchRecord | None = None) -> Details:
    details = Details(kind=node.kind)
    if branch:
        details["branch"] = branch["source"]
    if branch and "item" in branch:
        details["item"] = _storable(branch["item"])
    return details


def at_end(writes: list[Write], usage: Usage) -> Details:
    output, answers = dict(writes).get("output"), answers_in(writes)
    if isinstance(output, Mapping):
        return _of_answer({"output_data": data_of(output)}, usage)  # The run itself has its files.
    return _of_answer(output_of(answers[-1]) if answers else _as_answer(writes), usage)


def at_branch_end(writes: list[Write], branch: BranchRecord) -> Details:
    answer = {} if branch["error"] else branch["output"] or _as_answer(writes)
    return _of_answer(answer, Usage(**branch.get("usage", {})))


def _as_answer(writes: list[Write]) -> dict[str, Any]:
    rest = {key: value for key, value in writes if key not in ("messages", "output")}
    return {"output_data": rest or None}


def _of_answer(answer: Mapping[str, Any], usage: Usage) -> Details:
    details = Details(data=_storable(data_of(answer)), files=files_of(answer))
    if usage.calls:
        details["usage"] = as_fields(usage)
    return details


def _storable(value: object) -> Any:
    """No run fails over what is only shown."""
    try:
        size = len(json.dumps(data := to_jsonable(value), ensure_ascii=False))
    except Exception:
        return f"(a {type(value).__name__} that JSON cannot hold)"
    return data if size <= MAX_DATA_LENGTH else f"({size:,} characters, too many to keep)"
