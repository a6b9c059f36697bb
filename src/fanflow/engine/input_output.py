"""Converts a caller's request to a graph's input, and the graph's final state to an answer."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from langchain_core.messages import HumanMessage
from langgraph.types import Interrupt

from fanflow.errors import FlowError, did_you_mean
from fanflow.log import log
from fanflow.state.channels import LATEST_ANSWER, RESULTS
from fanflow.state.chat import Chat
from fanflow.state.json_values import as_json
from fanflow.state.reading import latest_answer

ANSWER_KEYS = (LATEST_ANSWER, RESULTS)  # The runtime channels that `answer_in` reads.


class InvalidInput(FlowError):
    """A served flow was sent data that its `inputs` do not allow."""

    code = "INVALID_INPUT"


def graph_input_of(
    keys: Collection[str],
    text: str,
    data: Any,
    files: Sequence[Mapping[str, str]],
    inputs: Collection[str] | None,
    *,
    chat: Chat | None = None,
) -> dict[str, Any]:
    """Return a request as the input of a graph whose state has these `keys`.

    The `chat` and the text go in `messages`, and the data and files in `metadata`. If the graph
    declares `inputs` or has no `messages`, the data also sets the state's keys. It is not limited
    to `inputs` here: a server does that first, with `check_inputs`.
    """
    metadata = {"data": {} if data is None else data, "files": files}
    request: dict[str, Any] = {"metadata": metadata} if "metadata" in keys else {}
    if "messages" in keys:
        request["messages"] = [*(chat.messages() if chat else ()), HumanMessage(text)]
        if inputs is None:
            return request
    given = data if isinstance(data, Mapping) else {}
    for key in () if "metadata" in keys else given.keys() - set(keys):
        hint = did_you_mean(str(key), keys) or f"it has {', '.join(keys)}"
        log.warning("the state has no key %r for the request's data; %s", key, hint)
    return {key: given[key] for key in keys if key in given} | request


def check_inputs(data: Any, inputs: Collection[str]) -> None:
    """Raise InvalidInput if a request's data sets a key outside `inputs`, or bypasses a reducer.

    The error does not reveal whether the state has that key.
    """
    allowed = f"this flow's inputs are: {', '.join(inputs) or 'none'}"
    if not isinstance(data, Mapping | None):
        raise InvalidInput(f"the data must be one JSON object; {allowed}")
    for key, value in (data or {}).items():
        if key not in inputs:
            raise InvalidInput(f"the data may not set {key[:80]!r}; {allowed}")
        # LangGraph skips the reducer for both {"__overwrite__": …} and {"type": "__overwrite__"}.
        if isinstance(value, Mapping) and "__overwrite__" in (*value, value.get("type")):
            raise InvalidInput(f"the data may not use __overwrite__, as it does in {key!r}")


def question_in(pause: Interrupt) -> str:
    """Return a pause's question as text, or as JSON if it is not a string."""
    return pause.value if isinstance(pause.value, str) else as_json(pause.value)


def answer_in(state: Mapping[str, Any]) -> dict[str, Any]:
    """Return a run's answer: `output`, else the latest answer, else the other keys as data."""
    output = state.get("output")
    if not output and (latest := latest_answer(state)):
        return latest
    if isinstance(output, str):
        return {"output_text": output}
    if isinstance(output, Mapping) and output:
        return dict(output)
    excluded = ("messages", "metadata", "output", *ANSWER_KEYS)
    rest = {key: value for key, value in state.items() if key not in excluded}
    data = rest if output in (None, {}) else output
    return {"output_text": ""} if data == {} else {"output_text": "", "output_data": data}
