"""A run as its caller sees it: a request goes into the state, and an answer comes out of it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from langchain_core.messages import HumanMessage
from langgraph.types import Interrupt

from fanflow.errors import FlowError, did_you_mean
from fanflow.log import log
from fanflow.state.channels import LATEST, RESULTS
from fanflow.state.plain import as_json
from fanflow.state.reading import latest_answer

ANSWER_KEYS = (LATEST, RESULTS)  # What `answer_in` reads beside the user's keys.


class InvalidInput(FlowError):
    """A served flow was sent data that its `inputs` do not allow."""

    code = "INVALID_INPUT"


def input_of(
    keys: Collection[str],
    text: str,
    data: Any,
    files: Sequence[Mapping[str, str]],
    inputs: Collection[str] | None,
) -> dict[str, Any]:
    """The input for a state with these keys. With `inputs` or no `messages`, data sets any of them.

    A server has already held its caller to `inputs`, with `check_inputs`.
    """
    metadata = {"data": {} if data is None else data, "files": files}
    request: dict[str, Any] = {"metadata": metadata} if "metadata" in keys else {}
    if "messages" in keys:
        request["messages"] = [HumanMessage(text)]
        if inputs is None:
            return request
    given = data if isinstance(data, Mapping) else {}
    for key in () if "metadata" in keys else given.keys() - set(keys):
        hint = did_you_mean(str(key), keys) or f"it has {', '.join(keys)}"
        log.warning("the state has no key %r for the request's data; %s", key, hint)
    return {key: given[key] for key in keys if key in given} | request


def check_inputs(data: Any, inputs: Collection[str]) -> None:
    """Refuse data with any other key. The error does not say whether the state has that key."""
    allowed = f"this flow's inputs are: {', '.join(inputs) or 'none'}"
    if not isinstance(data, Mapping | None):
        raise InvalidInput(f"the data must be one JSON object; {allowed}")
    for key, value in (data or {}).items():
        if key not in inputs:
            raise InvalidInput(f"the data may not set {key[:80]!r}; {allowed}")
        # LangGraph reads either form as an order to bypass the key's reducer.
        if isinstance(value, Mapping) and "__overwrite__" in (*value, value.get("type")):
            raise InvalidInput(f"the data may not use __overwrite__, as it does in {key!r}")


def question_in(pause: Interrupt) -> str:
    return pause.value if isinstance(pause.value, str) else as_json(pause.value)


def answer_in(state: Mapping[str, Any]) -> dict[str, Any]:
    """The `output`, or else the latest answer, or else the rest of the state as data."""
    output = state.get("output")
    if not output and (latest := latest_answer(state)):
        return latest
    if isinstance(output, str):
        return {"output_text": output}
    if isinstance(output, Mapping) and output:
        return dict(output)
    ours = ("messages", "metadata", "output", *ANSWER_KEYS)
    rest = {key: value for key, value in state.items() if key not in ours}
    data = rest if output in (None, {}) else output
    return {"output_text": ""} if data == {} else {"output_text": "", "output_data": data}
