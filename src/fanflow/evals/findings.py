"""What an evaluation found, as data for the terminal, the page and JSON."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from fanflow.errors import Problem
from fanflow.evals.options import Option
from fanflow.usage import Usage, as_fields

Interval = tuple[float, float]


@dataclass(frozen=True)
class Standing:
    """How the flow, or one branch, did on all the cases."""

    usage: Usage
    failed: int
    commonest_error: str | None
    score: float | None = None
    interval: Interval | None = None
    wrong: int | None = None
    """The cases that it answered, and did not score 1 on."""
    p50_seconds: float | None = None
    p95_seconds: float | None = None
    worth: float | None = None
    agreement: float | None = None
    """Of the flow, how often all branches agree. Of a branch, its mean with each of the others."""


@dataclass(frozen=True)
class Advice:
    option: Option
    why: str
    steps: Sequence[str]

    @property
    def verdict(self) -> str:
        way, now = self.option.arrangement, ", as the flow is now" * self.option.is_built
        described = {
            "single": f"{way.branches[0]} alone",
            "vote": f"a vote of {listed(way.branches)}",
            "cascade": f"a cascade of {listed(way.branches)}, then {way.arbiter}",
        }
        return f"Recommended: {described[way.kind]}{now}, for {percent(self.option.score)}."


@dataclass(frozen=True)
class Findings:
    cases: int
    flow: Standing
    branches: dict[str, Standing]
    options: dict[Option, Interval] = field(default_factory=dict)
    advice: Advice | None = None
    is_priced: bool = True
    """If not, calls stand for cost."""
    warnings: Sequence[Problem] = ()
    notes: Sequence[str] = ()
    """What was left out, and why."""

    def as_json(self) -> dict[str, Any]:
        advice, flow = self.advice, _standing_fields(self.flow)
        del flow["worth"]
        return {
            "cases": self.cases,
            "flow": flow,
            "branches": {name: _standing_fields(each) for name, each in self.branches.items()},
            "options": [self._option_fields(each) for each in self.options],
            "recommended": advice
            and {**self._option_fields(advice.option), "why": advice.why, "apply": advice.steps},
            "warnings": [{"code": each.code, "message": each.message} for each in self.warnings],
            "notes": self.notes,
        }

    def _option_fields(self, option: Option) -> dict[str, Any]:
        way = option.arrangement
        who = {"kind": way.kind, "branches": way.branches, "arbiter": way.arbiter}
        score = {"score": option.score, "interval": self.options[option]}
        return who | score | as_fields(option.usage)


def _standing_fields(standing: Standing) -> dict[str, Any]:
    fields = {name: each for name, each in vars(standing).items() if name != "usage"}
    return {"score": standing.score, **as_fields(standing.usage), **fields}


def percent(share: float) -> str:
    return f"{share:.1%}"


def points(share: float) -> str:
    shown = f"{share * 100:.1f}".removesuffix(".0")
    return f"{shown} point{'s' * (shown != '1')}"


def listed(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if names[1:] else "".join(names)
