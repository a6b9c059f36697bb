"""The edits and commands that turn a flow into an option, in an order in which each one works."""

import inspect
import json
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fanflow.evals.flow_under_test import FlowUnderTest
from fanflow.evals.score_matrix import Arrangement
from fanflow.evals.scoring import Scorer
from fanflow.graph.fan_outs import FanOut
from fanflow.graph.model import START
from fanflow.project import format_location, package_of

TESTS = "tests/test_flow.py"
REMOVE = "uv run flow branch remove {} --yes"
MIN_BRANCHES = 2  # That `flow branch remove` leaves.
MAX_COMMANDS = 2


def steps_to(way: Arrangement, subject: FlowUnderTest, scorer: Scorer) -> Iterator[str]:
    """They name no line's number, as each step moves the lines."""
    assert subject.fan
    change = _Change(way, subject, subject.fan, scorer)
    return change.in_python() if change.graph.endswith(".py") else change.in_a_graph_file()


@dataclass(frozen=True)
class _Change:
    way: Arrangement
    subject: FlowUnderTest
    fan: FanOut
    scorer: Scorer

    @property
    def graph(self) -> str:
        return _file_of(self.subject.model.by_name[self.fan.join].at)

    @property
    def config(self) -> str:
        return f"{package_of()}/config.py"

    def in_python(self) -> Iterator[str]:
        if self._changes_arbiter:  # First, as an arbiter cannot be removed.
            where = self.config if self._vote_name.startswith("config.") else "its file"
            yield f"in {where}, set: VOTE = {self._vote_call()}"
        if not self.subject.vote:
            yield from self._new_merge()
        yield from self._removals('delete the lines that name "{}"')
        if self.subject.route:
            fork = "START" if self.fan.fork == START else _text(self.fan.fork)
            edges = "".join(f".edge({fork}, {_text(name)})" for name in self._kept)
            yield f"in {self.graph}, put in place of the conditional_edge: {edges}"
        if self._changes_join:
            yield from self._new_join()
        yield from self._standbys("standby=True")
        was = self.subject.vote and ("cascade" if self.subject.vote.arbiter else "vote")
        if was != self.way.kind and Path(TESTS).is_file():
            yield f"in {TESTS}, rewrite the tests that describe the old merge"

    def in_a_graph_file(self) -> Iterator[str]:
        if self._changes_arbiter or self._changes_join or not self.subject.vote:
            key = self.subject.vote and self.subject.vote.key
            fields = {k: v for k, v in (("key", key), ("arbiter", self.way.arbiter)) if v}
            vote = json.dumps(fields or True, ensure_ascii=False)
            yield f"in {self.graph}, give the group, in place of its other rules: vote: {vote}"
        yield from self._standbys("standby: true")
        yield from self._removals('delete the group, and the node "{}" with its edges')

    @property
    def _kept(self) -> list[str]:
        return [name for name in self.fan.branches if name in self.way.members]

    @property
    def _changes_arbiter(self) -> bool:
        return bool(self.subject.vote and self.subject.vote.arbiter != self.way.arbiter)

    @property
    def _changes_join(self) -> bool:
        policy, vote = self.fan.policy, self.subject.vote
        if self.way.kind == "single":
            return bool(policy.hedge)
        has_until = vote and policy.until == vote.decided
        return not (has_until and policy.require in (0, 1) and not policy.hedge)

    @property
    def _vote_name(self) -> str:
        constant = getattr(sys.modules.get(f"{package_of()}.config"), "VOTE", None)
        return "config.VOTE" if self.subject.vote in (None, constant) else "VOTE"

    def _vote_call(self) -> str:
        if self.subject.vote:
            key = self.subject.vote.key
            written = key and (_text(key) if isinstance(key, str) else "...")
        else:
            written = "lambda result: result.text.strip()" if self.scorer.vote.key else None
        fields = {"key": written, "arbiter": self.way.arbiter and _text(self.way.arbiter)}
        return f"Vote({', '.join(f'{name}={each}' for name, each in fields.items() if each)})"

    def _new_merge(self) -> Iterator[str]:
        merge = self.subject.model.by_name[self.fan.join].action
        where, name = self.graph, f'the node "{self.fan.join}"'
        if inspect.isfunction(merge) and merge.__name__.isidentifier():
            where, name = (
                _file_of(format_location(merge.__code__.co_filename, None)),
                merge.__name__,
            )
        answer = '{"output": branch_results(state)[0].output}'
        if self.way.kind != "single":
            answer = "config.VOTE.merge(branch_results(state))"
            yield f"in {self.config}, add: from fanflow import Vote"
            yield f"in {self.config}, add: VOTE = {self._vote_call()}"
        yield f"in {where}, make the body of {name}: return {answer}"

    def _new_join(self) -> Iterator[str]:
        policy, arguments = self.fan.policy, ["require=1"]
        if self.way.kind != "single":
            arguments.append(f"until={self._vote_name}.decided")
            if self._vote_name != "VOTE" and "import config" not in _source_of(self.graph):
                yield f"in {self.graph}, add: from {package_of()} import config"
        kept = {"timeout": policy.timeout, "max_concurrency": policy.max_concurrency}
        arguments += [f"{name}={each}" for name, each in kept.items() if each]
        yield f'in {self.graph}, give "{self.fan.join}": join=Join({", ".join(arguments)})'

    def _standbys(self, flag: str) -> Iterator[str]:
        for name in self._kept:
            if (name == self.way.arbiter) != (name in self.fan.standbys):
                give, remove = f'give "{name}": {flag}', f'remove {flag} from "{name}"'
                yield f"in {self.graph}, {give if name == self.way.arbiter else remove}"

    def _removals(self, by_hand: str) -> Iterator[str]:
        # Standbys first, or a fan-out might be left with nothing else.
        dropped = [name for name in self.fan.branches if name not in self.way.members]
        dropped.sort(key=lambda name: name not in self.fan.standbys)
        names = dropped[: len(self.fan.branches) - MIN_BRANCHES]
        if len(names) > MAX_COMMANDS:
            yield f"run: for b in {shlex.join(names)}; do {REMOVE.format('$b')}; done"
        else:
            yield from (f"run: {REMOVE.format(shlex.quote(name))}" for name in names)
        for name in dropped[len(names) :]:
            yield f"in {self.graph}, {by_hand.format(name)}"


def _file_of(at: str | None) -> str:
    return (at or "").rpartition(":")[0]


def _source_of(file: str) -> str:
    return Path(file).read_text(encoding="utf-8", errors="replace")


def _text(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)
