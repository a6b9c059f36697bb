"""A run as its caller sees it: a request goes into the state, and an answer comes out of it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from langchain_core.messages import HumanMessage
from langgraph.types import Interrupt

from fanflow.errors import did_you_mean
from fanflow.log import log
from fanflow.state.channels import LATEST, RESULTS
from fanflow.state.plain import as_json
from fanflow.state.reading import latest_answer

ANSWER_KEYS = (LATEST, RESULTS)  # What `answer_in` reads beside the user's keys.


def input_of(
    keys: Collection[str], text: str, data: Any, files: Sequence[Mapping[str, str]]
) -> dict[str, Any]:
    """For a state with these keys. With no `messages`, it takes them from the data."""
    metadata = {"data": {} if data is None else data, "files": files}
    attached = {"metadata": metadata} if "metadata" in keys else {}
    if "messages" in keys:
        return {"messages": [HumanMessage(text)], **attached}
    given = data if isinstance(data, Mapping) else {}
    for key in () if attached else given.keys() - set(keys):
        hint = did_you_mean(str(key), keys) or f"it has {', '.join(keys)}"
        log.warning("the state has no key %r for the request's data; %s", key, hint)
    return {key: given[key] for key in keys if key in given} | attached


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
