"""Lists the edits and commands that change a flow into a recommended arrangement."""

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
from fanflow.merges.vote import Vote
from fanflow.project import format_location, package_of

TESTS = "tests/test_flow.py"
REMOVE = "uv run flow branch remove {} --yes"
MIN_BRANCHES = 2  # `flow branch remove` does not go below this.
MAX_COMMANDS = 2  # More removals than this are printed as one shell loop.


def steps_to(target: Arrangement, flow: FlowUnderTest, scorer: Scorer) -> Iterator[str]:
    """Yield the edits and commands that turn the flow into `target`, in an order that works.

    They give no line numbers, as each step moves the lines.
    """
    assert flow.fan
    change = _Change(target, flow, flow.fan, scorer)
    return change.in_python() if change.graph_file.endswith(".py") else change.in_a_graph_file()


@dataclass(frozen=True)
class _Change:
    target: Arrangement
    flow: FlowUnderTest
    fan: FanOut
    scorer: Scorer

    @property
    def graph_file(self) -> str:
        return _file_of(self.flow.model.by_name[self.fan.join].at)

    @property
    def config_file(self) -> str:
        return f"{package_of()}/config.py"

    def in_python(self) -> Iterator[str]:
        if self._changes_vote:  # This goes first, as a vote's arbiter cannot be removed.
            where = self.config_file if self._vote_name.startswith("config.") else "its file"
            yield f"in {where}, set: VOTE = {self._vote_call()}"
        if not self.flow.vote:
            yield from self._new_merge()
        yield from self._removals('delete the lines that name "{}"')
        if self.flow.route:
            fork = "START" if self.fan.fork == START else _quoted(self.fan.fork)
            edges = "".join(f".edge({fork}, {_quoted(name)})" for name in self._kept)
            yield f"in {self.graph_file}, put in place of the conditional_edge: {edges}"
        if self._changes_join:
            yield from self._new_join()
        yield from self._standbys("standby=True")
        old_kind = self.flow.vote and ("cascade" if self.flow.vote.arbiter else "vote")
        if old_kind != self.target.kind and Path(TESTS).is_file():
            yield f"in {TESTS}, rewrite the tests that describe the old merge"

    def in_a_graph_file(self) -> Iterator[str]:
        if self._changes_vote or self._changes_join or not self.flow.vote:
            vote = json.dumps(self._vote_fields or True, ensure_ascii=False)
            yield f"in {self.graph_file}, give the group, in place of its other rules: vote: {vote}"
        yield from self._standbys("standby: true")
        yield from self._removals('delete the group, and the node "{}" with its edges')

    @property
    def _kept(self) -> list[str]:
        return [name for name in self.fan.branches if name in self.target.members]

    @property
    def _changes_vote(self) -> bool:
        vote = self.flow.vote
        return bool(vote and (vote.arbiter != self.target.arbiter or vote.agree or vote.otherwise))

    @property
    def _changes_join(self) -> bool:
        policy, vote = self.fan.policy, self.flow.vote
        if self.target.kind == "single":
            return bool(policy.hedge)
        has_until = vote and policy.until == vote.decided
        return not (has_until and policy.require in (0, 1) and not policy.hedge)

    @property
    def _vote_name(self) -> str:
        constant = getattr(sys.modules.get(f"{package_of()}.config"), "VOTE", None)
        return "config.VOTE" if self.flow.vote in (None, constant) else "VOTE"

    def _vote_call(self) -> str:
        fields = {
            name: "..." if callable(each) else json.dumps(each, ensure_ascii=False)
            for name, each in self._vote_fields.items()
        }
        if not self.flow.vote and self.scorer.vote.key:
            fields = {"key": "lambda result: result.text.strip()", **fields}
        return f"Vote({', '.join(f'{name}={each}' for name, each in fields.items())})"

    @property
    def _vote_fields(self) -> dict[str, object]:
        """The options of the target's Vote. It reads ballots as the flow's own does."""
        vote = self.flow.vote or Vote()
        fields = {"key": vote.key, "arbiter": self.target.arbiter, "choices": vote.choices}
        return {name: each for name, each in fields.items() if each}

    def _new_merge(self) -> Iterator[str]:
        merge = self.flow.model.by_name[self.fan.join].action
        where, name = self.graph_file, f'the node "{self.fan.join}"'
        if inspect.isfunction(merge) and merge.__name__.isidentifier():
            where, name = (
                _file_of(format_location(merge.__code__.co_filename, None)),
                merge.__name__,
            )
        answer = '{"output": branch_results(state)[0].output}'
        if self.target.kind != "single":
            answer = "config.VOTE.merge(branch_results(state))"
            yield f"in {self.config_file}, add: from fanflow import Vote"
            yield f"in {self.config_file}, add: VOTE = {self._vote_call()}"
        yield f"in {where}, make the body of {name}: return {answer}"

    def _new_join(self) -> Iterator[str]:
        policy, arguments = self.fan.policy, ["require=1"]
        if self.target.kind != "single":
            arguments.append(f"until={self._vote_name}.decided")
            if self._vote_name != "VOTE" and "import config" not in _source_of(self.graph_file):
                yield f"in {self.graph_file}, add: from {package_of()} import config"
        kept = {"timeout": policy.timeout, "max_concurrency": policy.max_concurrency}
        arguments += [f"{name}={each}" for name, each in kept.items() if each]
        yield f'in {self.graph_file}, give "{self.fan.join}": join=Join({", ".join(arguments)})'

    def _standbys(self, flag: str) -> Iterator[str]:
        for name in self._kept:
            if (name == self.target.arbiter) != (name in self.fan.standbys):
                give, remove = f'give "{name}": {flag}', f'remove {flag} from "{name}"'
                yield f"in {self.graph_file}, {give if name == self.target.arbiter else remove}"

    def _removals(self, manual_step: str) -> Iterator[str]:
        # Standbys are removed first, so that the fan-out is never left with only standbys.
        dropped = [name for name in self.fan.branches if name not in self.target.members]
        dropped.sort(key=lambda name: name not in self.fan.standbys)
        names = dropped[: len(self.fan.branches) - MIN_BRANCHES]
        if len(names) > MAX_COMMANDS:
            yield f"run: for b in {shlex.join(names)}; do {REMOVE.format('$b')}; done"
        else:
            yield from (f"run: {REMOVE.format(shlex.quote(name))}" for name in names)
        for name in dropped[len(names) :]:
            yield f"in {self.graph_file}, {manual_step.format(name)}"


def _file_of(at: str | None) -> str:
    return (at or "").rpartition(":")[0]


def _source_of(file: str) -> str:
    return Path(file).read_text(encoding="utf-8", errors="replace")


def _quoted(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)
