"""How good one output is for one case, from 0 to 1."""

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
from fanflow.merges.vote import Vote, comparable
from fanflow.project import catching_user_errors, is_from_an_import, package_of
from fanflow.state.merging import display_text
from fanflow.threads import in_thread

Output = dict[str, Any]

_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,4})?")
_IN_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


def _match(answer: object, expected: object) -> bool:
    return _meaning(answer) == _meaning(expected)


def _exact(answer: object, expected: object) -> bool:
    if not (isinstance(answer, str) and isinstance(expected, str)):
        return _match(answer, expected)
    return normalize("NFC", answer.strip()) == normalize("NFC", expected)


def _contains(answer: object, expected: object) -> bool:
    """A number is not found inside a longer one."""
    text, wanted = comparable(answer_as_text(answer)), comparable(answer_as_text(expected))
    if (number := _number_in(wanted)) is None:
        return wanted in text
    written = re.findall(r"(?:(?<!\w)-)?\d+(?:,\d{3}(?!\d))*(?:\.\d+)?", text)
    return number in map(_number_in, written)


COMPARISONS = {"match": _match, "exact": _exact, "contains": _contains}


@dataclass(frozen=True)
class Scorer:
    """`name` is that of a comparison, unless there is a `function` of the user's."""

    name: str
    function: Callable[[Output, dict[str, Any]], Any] | None = None

    @classmethod
    def named(cls, name: str) -> "Scorer":
        if name in COMPARISONS:
            return cls(name)
        if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", name):
            ways = (
                f"give {', '.join(COMPARISONS)}, or a function as in {package_of()}.scores:is_right"
            )
            hint = did_you_mean(name, COMPARISONS) or ways
            raise UsageError(f'there is no score "{name}"', hint=hint)
        return cls(name, _function_named(name))

    @property
    def vote(self) -> Vote:
        """For the options of a flow that has none: answers agree where they would score alike."""
        return Vote(lambda result: result.text.strip()) if self.name == "exact" else Vote()

    def can_score(self, case: Case) -> bool:
        return bool(self.function) or case.expected is not None

    async def score(self, output: Output, case: Case, vote: Vote | None) -> float | None:
        """None where there is nothing to go by. Raises AgentError if a judge gives no answer."""
        if self.function:
            return await self._judged(self.function, output, case)
        if case.expected is None:
            return None
        return float(COMPARISONS[self.name](answer_of(output, vote), case.expected))

    async def _judged(self, function: Callable[..., Any], output: Output, case: Case) -> float:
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


def answer_of(output: Mapping[str, Any], vote: Vote | None) -> object:
    """A vote's `answer`, as its winner wrote it. Of any other output, its text."""
    data = output.get("output_data")
    if not (vote and isinstance(data, Mapping) and "answer" in data):
        return display_text(output)
    written = [] if vote.key else [output.get("output_text")]
    if isinstance(vote.key, str):  # A graph file has its `state` in place of `results`.
        fields = [each.get("output_data") for each in data.get("results", {}).values()]
        written = [e.get(vote.key) for e in (*fields, data.get("state")) if isinstance(e, Mapping)]
    texts = (each for each in written if isinstance(each, str))
    return next((each for each in texts if comparable(each) == data["answer"]), data["answer"])


def answer_as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _meaning(value: object) -> object:
    """Equal for two ways to write one answer. A cell can hold a list or a dict only as JSON."""
    text = comparable(answer_as_text(value))
    if text.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    number = _number_in(text)
    return text if number is None else number


def _number_in(text: str) -> Decimal | None:
    """A comma is the decimal mark, unless it parts thousands."""
    text = text.replace("−", "-").replace(",", "" if _IN_THOUSANDS.fullmatch(text) else ".")
    return Decimal(text) if _PLAIN_NUMBER.fullmatch(text) else None
