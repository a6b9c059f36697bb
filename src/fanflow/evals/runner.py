"""Running the cases, a few at a time, so that a stop loses no reply and the next run goes on.

One case: the flow is rehearsed on it, and its answer and each branch's are scored.

What is kept of each case, once it has been run and scored.
"""

import asyncio
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from fanflow.attempt import Attempt, current_attempt, skip_side_effects
from fanflow.calls.a2a.contexts import MemoryNotes
from fanflow.calls.recording.file import Recording
from fanflow.calls.recording.transport import Recorder
from fanflow.calls.send import intercept
from fanflow.engine.flow_graph import FlowGraph, graph_model_of, inputs_of, schema_of
from fanflow.engine.input_output import ANSWER_KEYS, answer_in, input_of, question_in
from fanflow.errors import AgentError, FlowError, JoinFailed
from fanflow.evals.cases import Case
from fanflow.evals.costs import OUTSIDE, Budget, CaseCosts, FanOutResult, current_ledger
from fanflow.evals.flow_under_test import FlowUnderTest
from fanflow.evals.scoring import Output, Scorer, answer_as_text, answer_of
from fanflow.evals.simulate import PAUSED, EvalCompiler, Remerge
from fanflow.events import Watcher
from fanflow.graph.results import BranchResult
from fanflow.merges.vote import Vote
from fanflow.project import location_of
from fanflow.state.channels import results_of
from fanflow.usage import NO_USAGE, Usage, total

ABSTAINS = -1


@dataclass(frozen=True, slots=True)
class Outcome:
    """How the flow, or one branch, did. A failure scores 0, if there are scores."""

    usage: Usage = NO_USAGE
    seconds: float = 0
    score: float | None = None
    answer: str = ""
    error: str | None = None
    ballot: int = ABSTAINS
    """The same number for the branches that agree."""


@dataclass(frozen=True, slots=True)
class CaseResult:
    case: Case
    flow: Outcome
    branches: Mapping[str, Outcome]
    """Those that the case reached."""
    shared: Usage = NO_USAGE
    """That of the nodes that any arrangement of the compared branches would keep."""
    is_asked_after: bool = False
    """Whether a node after their join made a call."""
    without: Mapping[str, float | None] = field(default_factory=dict)
    """By branch, the flow's score without it, where running only the merge again can tell."""
    left_out: frozenset[str] = frozenset()
    """The nodes with side effects that it reached."""
    replayed_tools: frozenset[str] = frozenset()
    """The function tools whose results came from the recording."""
    missed: int = 0
    """The requests that had no recorded reply, and were not sent."""


MAX_SHOWN_LENGTH = 400


class CaseEvaluator:
    """`artifacts` is a folder for the files that the flow writes."""

    def __init__(
        self, graph: FlowGraph, scorer: Scorer, recording: Recording, purse: Budget, artifacts: Path
    ) -> None:
        self.subject = subject = FlowUnderTest(graph_model_of(graph))
        self._graph, self._schema = EvalCompiler.again(graph), schema_of(graph)
        self._scorer, self._recording, self._purse = scorer, recording, purse
        self._artifacts = artifacts
        self._vote = subject.vote or scorer.vote
        merges_again = subject.fan and not subject.only_votes and subject.may_merge_again
        self._remerge = Remerge(subject.merge, self._schema) if merges_again else None

    async def measure(self, case: Case, *, may_ask: bool) -> CaseResult:
        # With notes, a relayed question pauses the flow, as it does under `flow run`.
        current_attempt.set(Attempt(node="", notes=MemoryNotes()))
        with self._ledger(may_ask=may_ask) as ledger:
            skip_side_effects.set(ledger.left_out.add)
            flow, account = await self._outcome(case), ledger.accounts[OUTSIDE]
            flow = replace(flow, usage=account.usage, seconds=account.seconds)
            measured = CaseResult(case, flow, self._uncompared(ledger), shared=flow.usage)
            if ledger.meetings and ledger.meetings[-1].fan == self.subject.fan:
                measured = await self._with_branches(measured, ledger)
        return replace(
            measured,
            missed=len(ledger.recorder.missed),
            left_out=frozenset(ledger.left_out),
            replayed_tools=frozenset(ledger.replayed_tools),
        )

    @contextmanager
    def _ledger(self, *, may_ask: bool) -> Iterator[CaseCosts]:
        recorder = Recorder(self._recording, may_ask, hint="run it without --offline")
        token = current_ledger.set(ledger := CaseCosts(recorder, self._purse))
        try:
            yield ledger
        finally:
            current_ledger.reset(token)

    async def _run(self, case: Case) -> Output:
        text, data = (case.input, None) if isinstance(case.input, str) else ("", case.input)
        thread = f"eval-{uuid.uuid4()}"  # Never stored. An agent's context comes from it.
        state = await self._graph.ainvoke(
            input_of(self._schema.channels, text, data, [], inputs_of(self._graph)),
            {"configurable": {"thread_id": thread, "artifacts_dir": self._artifacts / thread}},
            output_keys=[*self._graph.output_channels, *ANSWER_KEYS],
        )
        for pause in (state or {}).get("__interrupt__", ()):
            raise FlowError(PAUSED + question_in(pause))
        return answer_in(state or {})

    async def _outcome(self, case: Case) -> Outcome:
        try:
            output = await self._run(case)
        except Exception as error:
            at = None if isinstance(error, FlowError) else location_of(error)
            return self._failure(Watcher().describe(error) + (f", at {at}" if at else ""), case)
        return await self._scored(output, case)

    async def _scored(self, output: Output, case: Case) -> Outcome:
        """A judge's calls are not the flow's, and each scoring of one text gets the same reply."""
        recorder, vote = current_ledger.get().recorder, self.subject.vote
        answer = answer_as_text(answer_of(output, vote))[:MAX_SHOWN_LENGTH]
        with self._ledger(may_ask=recorder.may_ask) as judging:
            try:
                return Outcome(score=await self._scorer.score(output, case, vote), answer=answer)
            except AgentError as error:
                return self._failure(f"it could not be scored: {error}", case)
            finally:
                recorder.missed |= judging.recorder.missed

    def _failure(self, error: str, case: Case) -> Outcome:
        return Outcome(score=0 if self._scorer.can_score(case) else None, error=error)

    def _uncompared(self, ledger: CaseCosts) -> dict[str, Outcome]:
        """The branches that are only counted. In a flow with none, the nodes that make calls."""
        parts = [
            (result.source.partition("[")[0], result.usage, result.error)
            for meeting in ledger.meetings
            if meeting.fan != self.subject.fan
            for result in results_of(meeting.whole)
        ]
        for name, usage in () if self.subject.fans else ledger.accounts[OUTSIDE].charges:
            parts.append((name, usage, ledger.failures[name]))
        outcomes: dict[str, Outcome] = {}
        for name, usage, error in parts:
            so_far = outcomes.get(name, Outcome())
            outcomes[name] = Outcome(so_far.usage + usage, error=so_far.error or error)
        return outcomes

    async def _with_branches(self, measured: CaseResult, ledger: CaseCosts) -> CaseResult:
        meeting, charges = ledger.meetings[-1], ledger.accounts[OUTSIDE].charges
        fan, results = meeting.fan, results_of(meeting.whole)
        ballots, branches = _ballots_of(self._vote, results), dict(measured.branches)
        for each in results:
            branches[each.source] = replace(
                await self._alone(each, measured.case),
                usage=each.usage,
                seconds=each.seconds,
                ballot=ballots.get(each.source, ABSTAINS),
            )
        asking = {name for name, _ in charges[ledger.joined_at :]}
        replaced = {*fan.branches} if self.subject.vote else {*fan.branches, fan.join}
        return replace(
            measured,
            branches=branches,
            shared=total(usage for name, usage in charges if name not in replaced),
            is_asked_after=bool(asking - {fan.join}),
            without={} if asking else await self._scores_without(meeting, measured),
        )

    async def _alone(self, result: BranchResult, case: Case) -> Outcome:
        """Where the flow votes, a branch's output is that of a vote of one."""
        output, vote = result.output, self.subject.vote
        if result.status != "ok":
            return self._failure(result.error or result.status, case)
        try:
            output = vote.merge([result])["output"] if vote else output
        except FlowError as error:
            return self._failure(str(error), case)
        return await self._scored(output, case)

    async def _scores_without(
        self, meeting: FanOutResult, measured: CaseResult
    ) -> dict[str, float | None]:
        """The merge's scores stand for the flow's, unless a node after it has changed the score."""
        if not self._remerge or measured.flow.score is None:
            return {}
        score_without = partial(self._merged_score, self._remerge, meeting, measured.case)
        if await score_without(None) != measured.flow.score:
            return {}
        return {name: await score_without(name) for name in meeting.fan.branches}

    async def _merged_score(
        self, remerge: Remerge, meeting: FanOutResult, case: Case, without: str | None
    ) -> float | None:
        """None if that would need a call, or if the merge cannot run without it or by itself."""
        with self._ledger(may_ask=False) as ledger:
            try:
                score = (await self._scored(await remerge.without(without, meeting), case)).score
            except Exception as error:
                has_no_answer = getattr(error, "code", None) in (JoinFailed.code, "NO_VOTES")
                score = 0 if has_no_answer else None
        return None if ledger.recorder.missed else score


def _ballots_of(vote: Vote, results: list[BranchResult]) -> dict[str, int]:
    with suppress(FlowError):
        piles = vote.merge(results)["output"]["output_data"]["votes"].values()
        return {source: number for number, sources in enumerate(piles) for source in sources}
    return {}


class CaseRunner:
    """`on_case` is told of each case as it ends, and `on_stop` of the calls that a stop awaits."""

    def __init__(
        self,
        recording: Recording,
        purse: Budget,
        *,
        offline: bool = False,
        on_case: Callable[[CaseResult], None] = lambda _: None,
        on_stop: Callable[[int], None] = lambda _: None,
    ) -> None:
        self._recording, self._purse, self._may_ask = recording, purse, not offline
        self._on_case, self._on_stop = on_case, on_stop

    async def run(
        self, graph: FlowGraph, cases: Sequence[Case], scorer: Scorer, concurrency: int
    ) -> list[CaseResult]:
        """In the order of the cases. Once the purse is empty, only those that were finished."""
        if self._may_ask:
            self._recording.check_writable()
        done: dict[int, CaseResult] = {}
        waiting = iter(enumerate(cases))
        # A question that comes twice is paid for once.
        turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

        async def work(trials: CaseEvaluator) -> None:
            for index, case in waiting:
                async with turns[answer_as_text(case.input)]:
                    measured = await trials.measure(case, may_ask=self._may_ask)
                if self._recording.fault:
                    raise self._recording.fault
                if measured.missed and self._may_ask:
                    return
                done[index] = measured
                self._on_case(measured)

        with (
            TemporaryDirectory() as artifacts,
            intercept(lambda request, real: current_ledger.get(self._purse)(request, real)),
        ):
            trials = CaseEvaluator(graph, scorer, self._recording, self._purse, Path(artifacts))
            await self._wait_for([asyncio.create_task(work(trials)) for _ in cases[:concurrency]])
        return [done[index] for index in sorted(done)]

    async def _wait_for(self, workers: list[asyncio.Task[None]]) -> None:
        try:
            ended, _ = await asyncio.wait(workers, return_when=asyncio.FIRST_EXCEPTION)
            for worker in ended:
                worker.result()
        finally:
            if self._purse.under_way:
                self._on_stop(self._purse.under_way)
            await self._purse.close()
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
