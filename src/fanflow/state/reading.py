"""Reading the question and the latest answer from a state."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage

from fanflow.state.attachments import File, files_of
from fanflow.state.channels import ANSWERS, ITEM, LATEST, RESULTS
from fanflow.state.merging import (
    as_output,
    branch_results,
    display_text,
    is_tagged,
    merge_results,
    output_of,
    runtime_output_text,
    text_of,
    this_run,
)
from fanflow.state.plain import as_json

UPSTREAM_HEADING = "The answer so far:"


def extract_query(state: Mapping[str, Any]) -> str:
    """This run's question."""
    said = this_run(state)
    return str(said[0].text) if said and isinstance(said[0], HumanMessage) else ""


def extract_latest_text(state: Mapping[str, Any]) -> str:
    """The text of this run's latest answer, or "" if there is none yet."""
    return runtime_output_text(latest_answer(state))


def extract_latest_output_data(state: Mapping[str, Any]) -> Any:
    """The `output_data` of this run's latest answer, or {} if it has none."""
    return latest_answer(state).get("output_data", {})


def extract_latest_files(state: Mapping[str, Any]) -> list[File]:
    """The files of this run's latest answer."""
    return files_of(latest_answer(state))


def build_agent_context(state: Mapping[str, Any]) -> str:
    """The text to send to an agent: the question, then the latest answer if there is one.

    In the worker of a `fan_out`, the question is the item.
    """
    question = item_text(state[ITEM]) if ITEM in state else extract_query(state)
    upstream = display_text(latest_answer(state))
    return f"{question}\n\n{UPSTREAM_HEADING}\n{upstream}" if upstream else question


def item_text(item: object) -> str:
    return item if isinstance(item, str) else as_json(item)


def latest_answer(state: Mapping[str, Any]) -> dict[str, Any]:
    """In a branch this is never a sibling's answer, and at a join it is all of them, merged."""
    latest = state.get(LATEST, "output" if state.get("output") else "messages")
    if isinstance(latest, dict):
        return latest
    if latest == RESULTS:
        return as_output(merge_results(branch_results(state))["output"])
    if latest == "output":
        return as_output(state.get("output"))
    answers = [message for message in this_run(state) if isinstance(message, AIMessage)]
    return {**output_of(answers[-1]), "output_text": text_of(answers[-1])} if answers else {}


def earlier_runs(state: Mapping[str, Any]) -> list[HumanMessage | AIMessage]:
    """The conversation before this run: each question, and what the flow answered to it.

    A run that did not reach its end is left out, with whatever its nodes had said.
    """
    messages, answers = list(state.get("messages") or ()), state.get(ANSWERS, {})
    history: list[HumanMessage | AIMessage] = []
    answer = ""
    for message in messages[: len(messages) - len(this_run(state))]:
        if isinstance(message, HumanMessage):
            answer = answers.get(message.id, "")
            if answer is not None:
                history += [message, AIMessage(answer)] if answer else [message]
        elif (
            answer == ""
            and isinstance(message, AIMessage)
            and message.text
            and not is_tagged(message)
        ):
            history.append(AIMessage(message.text))
    return history
