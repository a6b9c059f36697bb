"""Why a run that completed is not simply done."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from fanflow.engine.fan_out.endings import NOT_NEEDED, OUTRUN
from fanflow.events import BranchEvent, Event, NodeEvent
from fanflow.state.merging import data_of

MOST_WARNINGS_SHOWN = 12


@dataclass(frozen=True)
class Caveats:
    summary: str = ""
    warnings: Sequence[str] = ()


def caveats_of(output: Mapping[str, object], events: Sequence[Event]) -> Caveats:
    """Only the last pass of a loop counts, as it may have mended a branch."""
    statuses = {each.source: each.status for each in events if isinstance(each, BranchEvent)}
    failures = sum(status in ("failed", "timeout") for status in statuses.values())
    parts = "items" if all(source.endswith("]") for source in statuses) else "branches"
    warnings = _warnings_in(data_of(output))
    warnings += _inside_nodes(events, known=warnings)
    counts = {
        f"{failures} of {len(statuses)} {parts} failed": failures,
        f"{len(warnings)} warning{'s' * (len(warnings) > 1)}": len(warnings),
    }
    if unshown := warnings[MOST_WARNINGS_SHOWN:]:
        warnings[MOST_WARNINGS_SHOWN:] = [f"And {len(unshown)} more."]
    return Caveats(", ".join(words for words, count in counts.items() if count), warnings)


def _inside_nodes(events: Sequence[Event], known: Sequence[str]) -> list[str]:
    """What only a node's answer tells: of a flow that it ran or called, or of a missing ballot.

    Later nodes hand an answer on, so each fault is put to the first that told of it.
    """
    branches = (each for each in events if isinstance(each, BranchEvent))
    shown = {*known, *(_failure(each.source, each.error) for each in branches)}
    latest = {each.name: each.details or {} for each in events if isinstance(each, NodeEvent)}
    tellers: dict[str, str] = {}
    for name, details in latest.items():
        for fault in _faults_in(details.get("data")):
            tellers.setdefault(fault, name)
    return [f"In {name}, {fault}" for fault, name in tellers.items() if fault not in shown]


def _faults_in(data: object) -> Iterator[str]:
    """Only in the data of a merge or a graph file. An agent's own `errors` may be its findings."""
    match data:
        case {"errors": dict(errors), "results": dict(results)}:
            answers = [each for each in results.values() if isinstance(each, dict)]
            inner = [fault for each in answers for fault in _faults_in(data_of(each))]
        case {"errors": dict(errors), "verdicts": dict()}:
            inner = _warnings_in(data)
        case _:
            return
    for source, reason in errors.items():
        if reason not in (NOT_NEEDED, OUTRUN):
            yield _failure(source, reason)
    yield from inner


def _failure(source: str, reason: object) -> str:
    return f"{source} failed: {reason}"


def _warnings_in(data: object) -> list[str]:
    match data:
        case {"warnings": list(warnings)}:
            return [each for each in warnings if isinstance(each, str)]
    return []
