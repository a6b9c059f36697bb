"""Describes runs and their events as JSON for the `flow dev` page."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from fanflow.dev.files import describe_artifacts, describe_file
from fanflow.dev.responses import describe_problem
from fanflow.dev.votes import describe_vote
from fanflow.engine.fan_out.race import CANCELLED_BY_FIRST, CANCELLED_BY_UNTIL
from fanflow.events import BranchEvent, Event, NodeEvent, TimedEvent
from fanflow.graphfile.format.channels import VERDICTS, describe_verdict
from fanflow.runs.run import Message, Run, State
from fanflow.state.attachments import File, file_name_of, files_of, split_files
from fanflow.state.json_values import as_json
from fanflow.state.merging import data_of, runtime_output_text
from fanflow.usage import Usage, total

MAX_WARNINGS_SHOWN = 12
MAX_TITLE_LENGTH = 200
NOTHING_MERGED: object = {"results": {}, "errors": {}}
# The page shows a run's state in the same words as the status of a node or a branch.
STATUSES: dict[State, str] = {
    "submitted": "running",
    "working": "running",
    "cancelling": "stopping",
    "paused": "paused",
    "completed": "ok",
    "failed": "failed",
    "cancelled": "cancelled",
}


@dataclass(frozen=True)
class Caveats:
    """What went wrong in a run that nevertheless completed."""

    summary: str = ""
    warnings: Sequence[str] = ()


def caveats_of(output: Mapping[str, object], events: Sequence[Event]) -> Caveats:
    """Return the failed branches and the warnings of a completed run.

    In a loop only the last pass counts, as a branch that failed earlier may have succeeded in it.
    """
    statuses = {each.source: each.status for each in events if isinstance(each, BranchEvent)}
    failures = sum(status in ("failed", "timeout") for status in statuses.values())
    parts = "items" if all(source.endswith("]") for source in statuses) else "branches"
    warnings = _warnings_in(data_of(output))
    warnings += _nested_failures(events, known=warnings)
    counts = {
        f"{failures} of {len(statuses)} {parts} failed": failures,
        f"{len(warnings)} warning{'s' * (len(warnings) > 1)}": len(warnings),
    }
    if unshown := warnings[MAX_WARNINGS_SHOWN:]:
        warnings[MAX_WARNINGS_SHOWN:] = [f"And {len(unshown)} more."]
    return Caveats(", ".join(words for words, count in counts.items() if count), warnings)


def summarise(run: Run, caveats: Caveats) -> dict[str, Any]:
    """Describe a run for the page's list of runs."""
    request = run.messages[0]
    title = request.text or ", ".join(map(file_name_of, request.files)) or "(only data)"
    return {
        "id": run.id,
        "conversation": run.context_id,
        "messageId": run.messages[2 * run.resume_count].id,
        "holder": run.holder,
        "created": run.created / 1000,
        "status": "warning" if caveats.summary else STATUSES[run.state],
        "title": title[:MAX_TITLE_LENGTH],
    }


def describe_run(run: Run, caveats: Caveats) -> dict[str, Any]:
    """Describe a run in full: its request, its questions and their answers, and how it ended."""
    request, *dialogue = run.messages
    replaced = {message.replaces for message in dialogue}
    return {
        **summarise(run, caveats),
        "revision": run.revision,
        "leg": run.resume_count,
        "caveats": caveats.summary,
        "warnings": caveats.warnings,
        "request": _message(request, run),
        "exchanges": [
            {
                "id": question.id,
                "question": question.text,
                "answer": answer and _message(answer, run),
                "isOutdated": question.id in replaced,
            }
            for question, answer in zip_longest(dialogue[::2], dialogue[1::2])
        ],
        "answer": None if run.output is None else _answer(run.output, run),
        "problem": run.problem and describe_problem(run.problem, as_of=run.created / 10**6),
        "artifacts": describe_artifacts(run),
    }


def describe_usage(run: Run) -> dict[str, Any] | None:
    """Describe a run's usage in total and by node, or return None if it made no call."""
    by_node = [[node, str(usage)] for node, usage in sorted(run.usage.items())]
    return {"run": str(total(run.usage.values())), "nodes": by_node} if by_node else None


def describe_event(timed: TimedEvent, run: Run) -> dict[str, Any]:
    """Describe one of a run's events, with a node's details formatted for display."""
    event = timed.event
    fields = {"type": type(event).__name__, "time": timed.time, "leg": timed.leg, **vars(event)}
    details = dict(fields.pop("details", None) or {})
    if "item" in details and not isinstance(details["item"], str):
        details["item"] = json.dumps(details["item"], ensure_ascii=False)
    if "usage" in details:
        details["usage"] = str(Usage(**details["usage"]))
    if isinstance(event, NodeEvent) and "data" in details:
        text, data = _with_verdicts(event.text, details["data"])
        vote = describe_vote(details.get("vote", data))
        details |= _content(text, data, details["files"], run, details.pop("data_files", ()))
        details["vote"] = vote
    return fields | details


def _nested_failures(events: Sequence[Event], known: Sequence[str]) -> list[str]:
    """Return the failures that show only in a node's data, as in a nested flow or a missing ballot.

    Later nodes pass the same data on, so each failure is attributed to the first node that has it.
    """
    branches = (each for each in events if isinstance(each, BranchEvent))
    shown = {*known, *(_failure_text(each.source, each.error) for each in branches)}
    latest = {each.name: each.details or {} for each in events if isinstance(each, NodeEvent)}
    first_nodes: dict[str, str] = {}
    for name, details in latest.items():
        for failure in _failures_in(details.get("data")):
            first_nodes.setdefault(failure, name)
    return [
        f"In {name}, {failure}" for failure, name in first_nodes.items() if failure not in shown
    ]


def _failures_in(data: object) -> Iterator[str]:
    """Yield the failures and warnings in the data of a merge or a graph file, at any depth.

    Other data is ignored, as the `errors` of an agent may be its findings rather than failures.
    """
    match data:
        case {"errors": dict(errors), "results": dict(results)}:
            answers = [each for each in results.values() if isinstance(each, dict)]
            inner = [failure for each in answers for failure in _failures_in(data_of(each))]
        case {"errors": dict(errors), "verdicts": dict()}:
            inner = _warnings_in(data)
        case _:
            return
    for source, reason in errors.items():
        if reason not in (CANCELLED_BY_UNTIL, CANCELLED_BY_FIRST):
            yield _failure_text(source, reason)
    yield from inner


def _failure_text(source: str, reason: object) -> str:
    return f"{source} failed: {reason}"


def _warnings_in(data: object) -> list[str]:
    match data:
        case {"warnings": list(warnings)}:
            return [each for each in warnings if isinstance(each, str)]
    return []


def _message(message: Message, run: Run) -> dict[str, Any]:
    return _content(message.text, message.data, message.files, run)


def _answer(output: Mapping[str, Any], run: Run) -> dict[str, Any]:
    text, data = runtime_output_text(output), data_of(output)
    if not text and data == NOTHING_MERGED:
        return {"silence": "No branch ran, so there was nothing to merge."}
    return _content(text, data, files_of(output), run) | {"vote": describe_vote(data)}


def _content(
    text: str, data: Any, files: Sequence[File], run: Run, data_files: Sequence[File] = ()
) -> dict[str, Any]:
    """Describe a message or an answer. Data goes as text, as JavaScript rounds large integers."""
    shown, inner = split_files(data)
    return {
        "text": "" if _is_json_of(text, shown) else text,
        "data": None if data is None else as_json(shown),
        "files": [describe_file(file, run) for file in files],
        "dataFiles": [describe_file(e, run) for e in (*data_files, *inner) if e not in files],
    }


def _is_json_of(text: str, data: object) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(data, dict | list) and split_files(json.loads(text))[0] == data
    return False


def _with_verdicts(text: str, written: Any) -> tuple[str, Any]:
    """Return a node's text and data without fanflow's private keys, with any verdict as text."""
    if not (isinstance(written, dict) and any(key.startswith("__fanflow") for key in written)):
        return text, written
    verdicts = "\n\n".join(map(describe_verdict, written.get(VERDICTS, {}).values()))
    own = {key: value for key, value in written.items() if not key.startswith("__fanflow")}
    return text or verdicts, own or None
