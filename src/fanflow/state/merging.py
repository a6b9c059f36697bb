"""Tags a branch's answer with its source, reads the tagged answers back, and merges them."""

from collections.abc import Iterable, Mapping
from dataclasses import is_dataclass
from typing import Any, TypeGuard

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from pydantic import BaseModel

from fanflow.graph.results import BranchResult
from fanflow.state.attachments import file_name_of, files_of
from fanflow.state.channels import RESULTS, results_of
from fanflow.state.json_values import as_json, to_jsonable

RESULT_KEYS = ("output_text", "output_data", "files")


def tagged(source: str, reply: object) -> dict[str, Any]:
    """Return the update that passes a branch's answer to the merge.

    `reply` is a call's result, a string, or a pydantic model or dataclass, which becomes
    `output_data`.
    """
    output = as_output(reply)
    tags = {"source": source, "raw_output": output}
    return {"messages": [AIMessage(runtime_output_text(output), additional_kwargs=tags)]}


def branch_results(state: Mapping[str, Any]) -> list[BranchResult]:
    """Return the result of each branch of the latest fan-out: heaviest first, then as declared.

    For a state that did not come from a running graph, the results are read from this run's
    tagged messages.
    """
    if RESULTS in state:
        return sorted(results_of(state[RESULTS]), key=lambda result: -result.weight)
    messages = current_run_messages(state)
    last = {each.additional_kwargs["source"]: each for each in messages if is_tagged(each)}
    return [
        BranchResult(source, text=text_of(message), output=output_of(message))
        for source, message in last.items()
    ]


def merge_results(results: Iterable[BranchResult]) -> dict[str, Any]:
    """Return the update that sets `output` to every branch's answer or error, by source."""
    sections, files = [], []
    data: dict[str, dict[str, Any]] = {"results": {}, "errors": {}}
    for result in results:
        if result.status == "ok":
            data["results"][result.source] = result.output
            files += files_of(result.output)
            sections.append(f"[{result.source}]\n{result.text or display_text(result.output)}")
        elif result.status != "skipped":
            reason = data["errors"][result.source] = result.error or result.status
            sections.append(f"[{result.source}]\n(no answer: {reason})")
    output = {"output_text": "\n\n---\n\n".join(sections), "output_data": data}
    return {"output": output | ({"files": files} if files else {})}


def runtime_output_text(output: object) -> str:
    """Return the text of an output, which may be a dict, a string or None."""
    text = output.get("output_text") if isinstance(output, Mapping) else output
    return "" if text is None else str(text)


def display_text(output: object) -> str:
    """Return an answer for a person or a prompt: its text, else its data, else its file names."""
    result = as_result(as_output(output))
    files = result["files"] if isinstance(result["files"], list) else ()
    names = (file_name_of(each) for each in files if isinstance(each, Mapping))
    return result["output_text"] or "\n".join(f"(file: {name})" for name in names)


def as_result(output: Mapping[str, Any]) -> dict[str, Any]:
    """Return an output with exactly the keys `output_text`, `output_data` and `files`.

    If it has no text, the JSON of its data is used.
    """
    text, data, files = output.get("output_text"), data_of(output), output.get("files")
    if text in (None, ""):
        text = "" if data is None else as_json(data)
    return {"output_text": str(text), "output_data": data, "files": files}


def data_of(output: Mapping[str, Any]) -> Any:
    """Return an output's `output_data`, else a dict of its non-standard keys, else None."""
    if (data := output.get("output_data")) is not None:
        return data
    return {key: output[key] for key in output if key not in RESULT_KEYS} or None


def as_output(reply: object) -> dict[str, Any]:
    """Return a dict, message, pydantic model, dataclass or text as an output dict."""
    if isinstance(reply, Mapping):
        return dict(reply)
    if isinstance(reply, BaseMessage):
        return {"output_text": reply.text}
    if _is_structured(reply):
        return {"output_text": as_json(reply), "output_data": to_jsonable(reply)}
    return {"output_text": runtime_output_text(reply)}


def is_tagged(message: object) -> TypeGuard[AIMessage]:
    """Return whether a message is a branch's answer, which has a `source` tag."""
    return isinstance(message, AIMessage) and "source" in message.additional_kwargs


def output_of(message: AIMessage) -> dict[str, Any]:
    """Return the output dict in a message's tags, or else one that holds its text."""
    raw = message.additional_kwargs.get("raw_output")
    return dict(raw) if isinstance(raw, Mapping) else {"output_text": text_of(message)}


def text_of(message: AIMessage) -> str:
    """Return a message's text, or else the text of the output in its tags."""
    return str(message.text) or runtime_output_text(message.additional_kwargs.get("raw_output"))


def current_run_messages(state: Mapping[str, Any]) -> list[Any]:
    """Return the latest question and the messages after it, or all messages if there is none."""
    messages = list(state.get("messages") or ())
    questions = [index for index, each in enumerate(messages) if isinstance(each, HumanMessage)]
    return messages[max(questions, default=0) :]


def _is_structured(value: object) -> bool:
    """Return whether a value is a pydantic model or a dataclass, or a list that holds one."""
    if isinstance(value, list | tuple):
        return any(map(_is_structured, value))
    return isinstance(value, BaseModel) or (is_dataclass(value) and not isinstance(value, type))
