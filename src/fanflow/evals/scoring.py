"""Scores one output against one case, from 0 to 1."""

import inspect
import pkgutil
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from fanflow.errors import AgentError, FlowError, UsageError, did_you_mean
from fanflow.evals.cases import Case
from fanflow.evals.comparisons import COMPARISONS, field_grades, grade, match
from fanflow.evals.judge import PREFIX, Judge
from fanflow.graph.parameters import is_async
from fanflow.merges.ballots import Path
from fanflow.merges.vote import Vote, original_answer
from fanflow.project import catching_user_errors, is_from_an_import, package_of
from fanflow.providers import PROVIDERS
from fanflow.state.merging import display_text
from fanflow.threads import in_thread

Output = dict[str, Any]


@dataclass(frozen=True)
class Scorer:
    """A way to score outputs: the built-in comparison `name`, a `judge`, or a `function`."""

    name: str
    function: Callable[[Output, dict[str, Any]], Any] | None = None
    judge: Judge | None = None
    reference: str | None = None
    """The branch whose answer is the expected one. Any other then scores 1 or 0."""

    @classmethod
    def named(cls, name: str) -> "Scorer":
        """Return the scorer for a value of `--score`, or raise a UsageError."""
        if name in COMPARISONS:
            return cls(name)
        is_function = re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", name)
        # A module may be named judge too.
        if f"{name}:".startswith(PREFIX) and (not is_function or name[len(PREFIX) :] in PROVIDERS):
            return cls(name, judge=Judge(name))
        if not is_function:
            choices = f"give {', '.join(COMPARISONS)}, judge:PROVIDER:MODEL, "
            choices += f"or a function as in {package_of()}.scores:is_right"
            hint = did_you_mean(name, COMPARISONS) or choices
            raise UsageError(f'there is no score "{name}"', hint=hint)
        return cls(name, _function_named(name))

    @property
    def needs_expected(self) -> bool:
        """Whether it compares with an expected answer. A function does if its code names one."""
        with suppress(OSError, TypeError):
            return not self.function or "expected" in inspect.getsource(self.function)
        return False

    def can_score(self, case: Case) -> bool:
        """Return whether there is a function or an expected answer to score the case by."""
        return case.expected is not None or bool(self.function and not self.reference)

    async def score(self, output: Output, answer: object, case: Case) -> float | None:
        """Score an output, given its `answer_of`. Return None if the case cannot be scored.

        Raise AgentError if a model that scores it gives no answer.
        """
        if not self.can_score(case):
            return None
        if not self.reference:
            return await self._grade(output, answer, case)
        return float(answer == case.expected or await self._grade(output, answer, case) == 1)

    async def _grade(self, output: Output, answer: object, case: Case) -> float:
        if self.function:
            return await self._call_function(self.function, output, case)
        compare = COMPARISONS.get(self.name, match)
        score = grade(compare, answer, case.expected, lists_answers=not self.reference)
        if case.plain and compare(answer, case.plain):
            score = 1
        return float(await self.judge.is_right(answer, case)) if self.judge and score < 1 else score

    def fields(self, answer: object, case: Case) -> dict[Path, bool]:
        """Return whether each field is right, or nothing if the case is not scored by field."""
        if not (compare := COMPARISONS.get(self.name)):
            return {}
        return field_grades(compare, answer, case.expected)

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
