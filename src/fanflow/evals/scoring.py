"""Scores one output against one case, from 0 to 1."""

import inspect
import json
import pkgutil
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any
from unicodedata import normalize

import numpy as np

from fanflow.errors import AgentError, FlowError, UsageError, did_you_mean
from fanflow.evals.cases import Case
from fanflow.graph.parameters import is_async
from fanflow.merges.vote import Vote, comparable, original_answer
from fanflow.project import catching_user_errors, is_from_an_import, package_of
from fanflow.state.merging import display_text
from fanflow.threads import in_thread

Output = dict[str, Any]

_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,4})?")
_IN_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


@dataclass(frozen=True)
class Scorer:
    """A way to score outputs: the built-in comparison `name`, or the user's `function`."""

    name: str
    function: Callable[[Output, dict[str, Any]], Any] | None = None

    @classmethod
    def named(cls, name: str) -> "Scorer":
        """Return the scorer for a value of `--score`, or raise a UsageError."""
        if name in COMPARISONS:
            return cls(name)
        if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", name):
            choices = (
                f"give {', '.join(COMPARISONS)}, or a function as in {package_of()}.scores:is_right"
            )
            hint = did_you_mean(name, COMPARISONS) or choices
            raise UsageError(f'there is no score "{name}"', hint=hint)
        return cls(name, _function_named(name))

    @property
    def vote(self) -> Vote:
        """The Vote to assume for a flow that has none: answers agree if they would score alike."""
        return Vote(lambda result: result.text.strip()) if self.name == "exact" else Vote()

    def can_score(self, case: Case) -> bool:
        """Return whether there is a function or an expected answer to score the case by."""
        return bool(self.function) or case.expected is not None

    async def score(self, output: Output, case: Case, vote: Vote | None) -> float | None:
        """Return an output's score, or None if the case cannot be scored.

        Raise AgentError if a model that the scoring function calls gives no answer.
        """
        if self.function:
            return await self._call_function(self.function, output, case)
        if case.expected is None:
            return None
        return float(COMPARISONS[self.name](answer_of(output, vote), case.expected))

    async def _call_function(
        self, function: Callable[..., Any], output: Output, case: Case
    ) -> float:
        try:
            with catching_user_errors():
                call = partial(function, output, case.as_dict())
                score = call() if is_async(function) else await in_thread(call)
                score = await score if inspect.isawaitable(score) else score
        except AgentError:
            raise
        except FlowError as error:
            problem = f"{self.name} failed on the case {case.id}: {error}"
            raise FlowError(problem, code="BAD_SCORE", hint=error.hint, at=error.at) from error
        if isinstance(score, Real | Decimal | np.bool_) and 0 <= float(score) <= 1:
            return float(score)
        problem = f"{self.name} gave {score!r:.60} for the case {case.id}"
        raise FlowError(problem, code="BAD_SCORE", hint="return a number from 0 to 1, or a bool")


def answer_of(output: Mapping[str, Any], vote: Vote | None) -> object:
    """Return what is scored in an output: the answer of its vote if it has one, or its text."""
    answer = original_answer(vote, output) if vote else None
    return display_text(output) if answer is None else answer


def answer_as_text(value: object) -> str:
    """Return a text as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _function_named(name: str) -> Callable[..., Any]:
    hint = "name a module of the project, and in it a function of (output, case)"
    with catching_user_errors():
        try:
            function: Callable[..., Any] = pkgutil.resolve_name(name)
            inspect.signature(function).bind("output", "case")
        except (ModuleNotFoundError, AttributeError, TypeError) as error:
            if is_from_an_import(error):
                raise
            raise UsageError(f"cannot score with {name}: {error}", hint=hint) from None
    return function


def _match(answer: object, expected: object) -> bool:
    return _canonical(answer) == _canonical(expected)


def _exact(answer: object, expected: object) -> bool:
    if not (isinstance(answer, str) and isinstance(expected, str)):
        return _match(answer, expected)
    return normalize("NFC", answer.strip()) == normalize("NFC", expected)


def _contains(answer: object, expected: object) -> bool:
    """Return whether the answer contains the expected text.

    An expected number is not matched inside a longer one, so 12 is not found in 120.
    """
    text, wanted = comparable(answer_as_text(answer)), comparable(answer_as_text(expected))
    if (number := _parse_number(wanted)) is None:
        return wanted in text
    numbers = re.findall(r"(?:(?<!\w)-)?\d+(?:,\d{3}(?!\d))*(?:\.\d+)?", text)
    return number in map(_parse_number, numbers)


def _canonical(value: object) -> object:
    """Return a value that is equal for all the ways to write one answer.

    JSON is parsed, as that is the only way for a CSV cell to hold a list or an object.
    """
    text = comparable(answer_as_text(value))
    if text.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    number = _parse_number(text)
    return text if number is None else number


def _parse_number(text: str) -> Decimal | None:
    """Parse a number, or return None. A comma is a decimal mark, unless it separates thousands."""
    text = text.replace("−", "-").replace(",", "" if _IN_THOUSANDS.fullmatch(text) else ".")
    return Decimal(text) if _PLAIN_NUMBER.fullmatch(text) else None


COMPARISONS = {"match": _match, "exact": _exact, "contains": _contains}
