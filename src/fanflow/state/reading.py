"""Reads the question, the latest answer and the conversation's history from a state."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage

from fanflow.state.attachments import File, files_of
from fanflow.state.channels import EARLIER_ANSWERS, ITEM, LATEST_ANSWER, RESULTS
from fanflow.state.json_values import as_json
from fanflow.state.merging import (
    as_output,
    branch_results,
    current_run_messages,
    display_text,
    is_tagged,
    merge_results,
    output_of,
    runtime_output_text,
    text_of,
)

UPSTREAM_HEADING = "The answer so far:"


def extract_query(state: Mapping[str, Any]) -> str:
    """Return the text of this run's question, or an empty string if it has none."""
    messages = current_run_messages(state)
    return str(messages[0].text) if messages and isinstance(messages[0], HumanMessage) else ""


def extract_latest_text(state: Mapping[str, Any]) -> str:
    """Return the text of this run's latest answer, or an empty string if there is none yet."""
    return runtime_output_text(latest_answer(state))


def extract_latest_output_data(state: Mapping[str, Any]) -> Any:
    """Return the `output_data` of this run's latest answer, or {} if it has none."""
    return latest_answer(state).get("output_data", {})


def extract_latest_files(state: Mapping[str, Any]) -> list[File]:
    """Return the files of this run's latest answer."""
    return files_of(latest_answer(state))


def build_agent_context(state: Mapping[str, Any]) -> str:
    """Return the text to send to an agent: the question, then the latest answer if there is one.

    In the worker of a `fan_out`, the question is the item.
    """
    question = item_text(state[ITEM]) if ITEM in state else extract_query(state)
    upstream = display_text(latest_answer(state))
    return f"{question}\n\n{UPSTREAM_HEADING}\n{upstream}" if upstream else question


def item_text(item: object) -> str:
    """Return an item of a `fan_out` as text, or as JSON if it is not a string."""
    return item if isinstance(item, str) else as_json(item)


def latest_answer(state: Mapping[str, Any]) -> dict[str, Any]:
    """Return this run's latest answer as an output dict, or {} if there is none yet.

    In a branch it is never a sibling's answer. At a join it is all the branches' answers, merged.
    """
    latest = state.get(LATEST_ANSWER, "output" if state.get("output") else "messages")
    if isinstance(latest, dict):
        return latest
    if latest == RESULTS:
        return as_output(merge_results(branch_results(state))["output"])
    if latest == "output":
        return as_output(state.get("output"))
    answers = [message for message in current_run_messages(state) if isinstance(message, AIMessage)]
    return {**output_of(answers[-1]), "output_text": text_of(answers[-1])} if answers else {}


def conversation_history(state: Mapping[str, Any]) -> list[HumanMessage | AIMessage]:
    """Return the conversation before this run: each question, and the flow's answer to it.

    A run that did not finish is left out, along with any messages that its nodes added.
    """
    messages, answers = list(state.get("messages") or ()), state.get(EARLIER_ANSWERS, {})
    history: list[HumanMessage | AIMessage] = []
    answer = ""  # Empty if the answer is in untagged messages, and None for an unfinished run.
    for message in messages[: len(messages) - len(current_run_messages(state))]:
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
