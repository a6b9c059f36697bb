"""The exceptions that fanflow raises. Each gives the problem, the place and the next step."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal


@dataclass(frozen=True)
class Problem:
    """One error or warning, as data. `at` is its location, as `file:line`."""

    code: str
    message: str
    hint: str | None = None
    at: str | None = None
    severity: Literal["error", "warning"] = "error"

    def __str__(self) -> str:
        lines = [f"{self.severity} {self.code}: {self.message}"]
        if self.at:
            lines.append(f"  at {self.at}")
        if self.hint:
            lines.append(f"  help: {self.hint}")
        return "\n".join(lines)


class FlowError(Exception):
    """The base class of fanflow's errors.

    The message never holds a secret, so it may be shown to a remote caller.
    """

    code = "FLOW_ERROR"

    def __init__(
        self,
        message: str,
        *,
        code: str | None = None,
        hint: str | None = None,
        at: str | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code or self.code
        self.hint = hint
        self.at = at
        for note in filter(None, (at and f"  at {at}", hint and f"  help: {hint}")):
            self.add_note(note)  # Shown in tracebacks, when fanflow is used as a library.

    @property
    def problems(self) -> tuple[Problem, ...]:
        """The error as a tuple of Problems, for display."""
        return (Problem(self.code, str(self), self.hint, self.at),)


class UsageError(FlowError):
    """A command was given invalid arguments. It exits with status 2."""

    code = "USAGE"


class WiringError(FlowError):
    """A mistake in a graph that is found only at run time. Retries and joins never absorb it."""


class StorageError(FlowError):
    """The database is down, full or locked. The operation may succeed later."""

    code = "DATABASE_UNAVAILABLE"


class InvalidGraph(FlowError):
    """A graph failed its checks. `problems` lists everything that is wrong with it."""

    code = "INVALID_GRAPH"

    def __init__(self, problems: Iterable[Problem]) -> None:
        self._problems = tuple(problems)
        super().__init__("\n".join(map(str, self._problems)))

    @property
    def problems(self) -> tuple[Problem, ...]:
        return self._problems


class JoinFailed(FlowError):
    """Too few branches succeeded. `errors` gives the reason for each one that did not."""

    code = "JOIN_FAILED"

    def __init__(
        self,
        message: str,
        *,
        errors: Mapping[str, str] | None = None,
        hint: str | None = None,
        at: str | None = None,
    ) -> None:
        super().__init__(message, hint=hint, at=at)
        self.errors = dict(errors or {})


class AgentError(FlowError):
    """An agent, a model or a registry could not be reached, or did not answer."""

    code = "AGENT_ERROR"
    node: str | None = None
    """The node that failed, unless it is in a fan-out. The message names only the callee's host."""


class AgentTimeout(AgentError):
    """An agent or a model did not answer in time."""

    code = "AGENT_TIMEOUT"


class InputRequired(AgentError):
    """An agent asked a question. To answer, pass its `task_id` and `context_id` to `call_agent`."""

    code = "INPUT_REQUIRED"
    may_be_accepted = True  # Keeps the node from being retried, even when a fake raises this.

    def __init__(
        self,
        message: str,
        *,
        question: str = "",
        task_id: str | None = None,
        context_id: str | None = None,
        hint: str | None = None,
    ) -> None:
        super().__init__(message, hint=hint)
        self.question = question
        self.task_id = task_id
        self.context_id = context_id


# Tracebacks should name these classes by the path from which users import them.
for _public in (FlowError, InvalidGraph, JoinFailed, AgentError, AgentTimeout, InputRequired):
    _public.__module__ = "fanflow"


def closest_match(word: str, known: Iterable[str]) -> str | None:
    """Return the known word that is most similar to `word`, or None if none is close."""
    return next(iter(get_close_matches(word, known, n=1)), None)


def did_you_mean(word: str, known: Iterable[str]) -> str | None:
    """Return a hint that suggests the closest known word, or None if none is close."""
    near = closest_match(word, known)
    return near and f'did you mean "{near}"?'
