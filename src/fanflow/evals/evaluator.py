"""Runs the flow on one case, and scores the flow's answer and each branch's."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from fanflow.attempt import Attempt, current_attempt, skip_side_effects
from fanflow.calls.a2a.contexts import MemoryNotes
from fanflow.calls.recording.file import Recording
from fanflow.calls.recording.transport import Recorder
from fanflow.engine.flow_graph import FlowGraph, graph_model_of, inputs_of, schema_of
from fanflow.engine.input_output import ANSWER_KEYS, answer_in, graph_input_of, question_in
from fanflow.errors import AgentError, FlowError, JoinFailed
from fanflow.evals.cases import Case
from fanflow.evals.comparisons import as_text
from fanflow.evals.costs import CaseCosts, FanOutResult, current_costs, current_path
from fanflow.evals.flow_under_test import FlowUnderTest
from fanflow.evals.scoring import Output, Scorer, answer_of
from fanflow.evals.simulate import PAUSED, EvalCompiler, Remerge
from fanflow.events import Watcher
from fanflow.graph.results import BranchResult
from fanflow.merges.ballots import Path as FieldPath
from fanflow.merges.count import VoteCount
from fanflow.merges.final_answer import final_answer, marked_answer
from fanflow.merges.vote import Vote, observe_votes
from fanflow.merges.vote_result import VoteResult
from fanflow.project import location_of
from fanflow.state.attachments import as_files
from fanflow.state.channels import results_of
from fanflow.state.chat import current_chat
from fanflow.state.merging import display_text
from fanflow.usage import NO_USAGE, Usage, total

ABSTAINS = -1

_NO_ANSWER = (JoinFailed.code, "NO_VOTES", "NO_AGREEMENT")


@dataclass(frozen=True, slots=True)
class Outcome:
    """How the flow, or one branch, did on one case. A failure scores 0, if cases are scored."""

    usage: Usage = NO_USAGE
    seconds: float = 0
    score: float | None = None
    answer: str = ""
    """The part of `reply` that is compared."""
    reply: str = ""
    error: str | None = None
    question: str | None = None
    """What the flow asked a person, if it paused."""
    is_refused: bool = False
    """Whether the flow failed on purpose, as its branches did not agree."""
    is_needed: bool = True
    """Whether the flow as it is built would have started this branch."""
    ballot: int = ABSTAINS
    """A number that is the same for the branches that agree."""
    fields: Mapping[FieldPath, bool] = field(default_factory=dict)
    """Whether each field is right, if an object is expected."""
    field_ballots: tuple[int, ...] = ()
    """A `ballot` for each of `fields`, if the branches are voted on field by field."""
    why: str = ""
    """The sentence that says why the answer won, if it is a vote's."""

    @property
    def has_answer(self) -> bool:
        return self.error is None and self.question is None


@dataclass(frozen=True, slots=True)
class CaseResult:
    """What the analysis needs of one case, after it has been run and scored."""

    case: Case
    flow: Outcome
    branches: Mapping[str, Outcome]
    """The outcome of each branch that the case reached."""
    shared: Usage = NO_USAGE
    """The usage of the nodes that every arrangement of the compared branches would keep."""
    merge_usage: Usage = NO_USAGE
    """The usage of a merge that is not a vote, which every other arrangement would save."""
    calls_after_merge: bool = False
    """Whether a node after the merge made a call."""
    is_changed_after_merge: bool = False
    score_without: Mapping[str, float | None] = field(default_factory=dict)
    """The flow's score without each branch, where running only the merge again can show it."""
    skipped_nodes: frozenset[str] = frozenset()
    """The nodes with side effects that the case reached, and that did not run."""
    replayed_tools: frozenset[str] = frozenset()
    """The function tools whose results came from the recording."""
    missed: int = 0
    """The number of requests that had no recorded reply, and were not sent."""
    is_by_field: bool = False
    """Whether a vote of the compared branches goes field by field."""
    vote: Vote | None = None
    """The flow's Vote, if it was known when the case was scored."""


@dataclass(frozen=True)
class CaseRun:
    """One execution of the flow on a case, before it is scored."""

    case: Case
    costs: CaseCosts
    output: Output
    error: str | None
    error_code: str | None
    branch_vote: Vote | None
    """The Vote that is declared for the last fan-out, or that merged its branches in this run."""
    output_vote: Vote | None
    """The Vote whose result is in `output`."""


class CaseEvaluator:
    """Runs and scores cases. The caller must intercept requests with `charge_current_case`.

    `artifacts` is a folder for the files that the flow writes. Unless `may_send`, a request with no
    recorded reply fails. `prices` has the dollars for a call of each branch that reports none.
    """

    def __init__(
        self,
        graph: FlowGraph,
        scorer: Scorer,
        recording: Recording,
        artifacts: Path,
        *,
        may_send: bool,
        prices: Mapping[str, float],
    ) -> None:
        self._prices = prices
        self.flow = flow = FlowUnderTest(graph_model_of(graph))
        self._graph, self._schema = EvalCompiler.recompile(graph), schema_of(graph)
        self._scorer, self._recording = scorer, recording
        self._artifacts, self._may_send = artifacts, may_send
        may_remerge = flow.fan and flow.may_merge_again
        self._remerge = Remerge(flow.merge_node, self._schema) if may_remerge else None

    async def run(self, case: Case) -> CaseRun:
        """Run the flow on a case. The first Vote seen to merge the branches is kept in `flow`."""
        output: Output = {}
        error = code = None
        with self._new_costs(may_send=self._may_send) as costs, _top_level_votes(costs) as counts:
            try:
                output = await self._invoke(case)
            except Exception as failure:
                code = failure.code if isinstance(failure, FlowError) else None
                at = None if code else location_of(failure)
                error = Watcher().describe(failure) + (f", at {at}" if at else "")
        branch_vote, output_vote = self._identify_votes(counts, output)
        if branch_vote and not self.flow.vote:
            self.flow = replace(self.flow, observed_vote=branch_vote)
        return CaseRun(case, costs, output, error, code, branch_vote, output_vote)

    async def score(self, run: CaseRun) -> CaseResult:
        """Score the flow and its branches, under the flow's Vote even if this run did not vote."""
        costs, flow_vote = run.costs, self.flow.vote
        branch_vote = run.branch_vote or flow_vote
        run = replace(run, branch_vote=branch_vote, output_vote=run.output_vote or branch_vote)
        if self._scorer.reference:
            run = replace(run, case=self._with_reference(run, self._scorer.reference))
        with self._new_costs(may_send=self._may_send) as scoring:
            result = await self._score_flow(run)
            if costs.compared:
                result = await self._with_compared_branches(result, run, costs.compared)
        return replace(
            result,
            skipped_nodes=frozenset(costs.skipped_nodes),
            replayed_tools=frozenset(costs.replayed_tools),
            missed=len(costs.recorder.missed) + len(scoring.recorder.missed),
            vote=flow_vote,
        )

    @contextmanager
    def _new_costs(self, *, may_send: bool) -> Iterator[CaseCosts]:
        """Charge the block's calls to a new CaseCosts, and skip the nodes with side effects."""
        recorder = Recorder(self._recording, may_send, hint="run it without --offline")
        costs = CaseCosts(recorder, self.flow.fan, self._prices)
        tokens = (
            current_costs.set(costs),
            skip_side_effects.set(costs.skipped_nodes.add),
            # With notes, a relayed question pauses the flow, as it does under `flow run`.
            current_attempt.set(Attempt(node="", notes=MemoryNotes())),
        )
        try:
            yield costs
        finally:
            current_costs.reset(tokens[0])
            skip_side_effects.reset(tokens[1])
            current_attempt.reset(tokens[2])

    async def _invoke(self, case: Case) -> Output:
        text, data, files = case.request.text, case.request.data, as_files(case.request.files)
        thread = f"eval-{uuid.uuid4()}"  # Never stored, but agents' context ids derive from it.
        keys, inputs = self._schema.channels, inputs_of(self._graph)
        token = current_chat.set(case.request.chat)
        try:
            state = await self._graph.ainvoke(
                graph_input_of(keys, text, data, files, inputs, chat=case.request.chat),
                {"configurable": {"thread_id": thread, "artifacts_dir": self._artifacts / thread}},
                output_keys=[*self._graph.output_channels, *ANSWER_KEYS],
            )
        finally:
            current_chat.reset(token)
        for pause in (state or {}).get("__interrupt__", ()):
            raise FlowError(PAUSED + question_in(pause))
        return answer_in(state or {})

    def _with_reference(self, run: CaseRun, reference: str) -> Case:
        """Return the case with the reference's answer as the expected one, if it gave any."""
        compared = run.costs.compared.results if run.costs.compared else []
        expected = None
        for each in (each for each in compared if each.source == reference):
            with suppress(FlowError):
                expected = answer_of(_output_of(each, run.branch_vote), run.branch_vote)
        return replace(run.case, expected=None if expected == "" else expected, plain=None)

    def _identify_votes(
        self, counts: list[tuple[Vote, VoteCount]], output: Output
    ) -> tuple[Vote | None, Vote | None]:
        """Return the Vote that merged the last fan-out's branches, and the Vote behind the output.

        If several merged those branches, the one behind the output is preferred.
        """
        result = VoteResult.read(output.get("output_data"))
        behind_output = [(v, c) for v, c in counts if result and c.result() == result]
        on_branches = (
            vote
            for vote, count in (*behind_output, *counts)
            if self.flow.are_last_branches(each.source for each in count.results)
        )
        branch_vote = self.flow.declared_vote or next(on_branches, None)
        return branch_vote, behind_output[0][0] if behind_output else None

    async def _score_flow(self, run: CaseRun) -> CaseResult:
        if run.error is None:
            outcome = await self._score_output(run.output, run.case, run.output_vote)
            if vote_result := VoteResult.read(run.output.get("output_data")):
                outcome = replace(outcome, why=vote_result.explain())
        else:
            outcome = self._failure(run.error, run.case)
            outcome = replace(outcome, is_refused=run.error_code == "NO_AGREEMENT")
            if run.error.startswith(PAUSED):
                outcome = replace(outcome, error=None, question=run.error.removeprefix(PAUSED))
        outcome = replace(outcome, usage=run.costs.flow.usage, seconds=run.costs.flow.seconds)
        return CaseResult(run.case, outcome, self._uncompared(run.costs), shared=outcome.usage)

    async def _score_output(self, output: Output, case: Case, vote: Vote | None) -> Outcome:
        """Score one output. A scoring function's calls are not charged to the flow.

        Each output gets its own Recorder, so that equal outputs replay the same judge's reply.
        """
        recorder = current_costs.get().recorder
        answer = answer_of(output, vote)
        shown, fields = as_text(answer), self._scorer.fields(answer, case)
        is_read_already = fields or (vote and (vote.key or vote.choices))
        if self._scorer.name in ("match", "exact") and not is_read_already:
            read = final_answer if self._scorer.name == "match" else marked_answer
            shown = read(shown) or shown
        with self._new_costs(may_send=recorder.may_send) as judging:
            try:
                score = await self._scorer.score(output, answer, case)
                return Outcome(score=score, answer=shown, reply=display_text(output), fields=fields)
            except AgentError as error:
                return self._failure(f"it could not be scored: {error}", case)
            finally:
                recorder.missed |= judging.recorder.missed

    def _failure(self, error: str, case: Case) -> Outcome:
        return Outcome(score=0 if self._scorer.can_score(case) else None, error=error)

    def _uncompared(self, costs: CaseCosts) -> dict[str, Outcome]:
        """Return the usage and error of each unscored branch, or with no fan-out, of each node."""
        branches = [each for other in costs.other_fan_outs for each in results_of(other.branches)]
        parts = [(each.source.partition("[")[0], each.usage, each.error) for each in branches]
        if not self.flow.fans:
            sources = {each.source for each in branches}  # A nested graph may have branches.
            calls = ((name, usage) for name, usage in costs.flow.charges if name not in sources)
            parts += [(name, usage, costs.errors[name]) for name, usage in calls]
        outcomes: dict[str, Outcome] = {}
        for name, usage, error in parts:
            so_far = outcomes.get(name, Outcome())
            outcomes[name] = Outcome(so_far.usage + usage, error=so_far.error or error)
        return outcomes

    async def _with_compared_branches(
        self, result: CaseResult, run: CaseRun, fan_out: FanOutResult
    ) -> CaseResult:
        fan, compared, charges = fan_out.fan, fan_out.results, run.costs.flow.charges
        count = VoteCount(run.branch_vote or Vote(), compared)
        outcomes = [await self._score_branch(each, run) for each in compared]
        paths = max((each.fields for each in outcomes), key=len) if count.is_by_field else ()
        ballots = {name: n for n, names in enumerate(count.votes().values()) for name in names}
        by_field = [_numbered(count.field_ballots(path)) for path in paths]
        branches = dict(result.branches)
        for each, outcome in zip(compared, outcomes, strict=True):
            branches[each.source] = replace(
                outcome,
                usage=each.usage,
                seconds=each.seconds,
                reply=display_text(each.output),
                is_needed=each.source in run.costs.needed,
                ballot=ballots.get(each.source, ABSTAINS),
                field_ballots=tuple(numbers.get(each.source, ABSTAINS) for numbers in by_field),
            )
        later_callers = {name for name, _ in charges[run.costs.charges_at_join :]}
        merge = None if run.branch_vote else fan.join
        score_without: dict[str, float | None] = {}
        is_changed = False
        # A plain vote needs none of this, as the analysis works its scores out from the ballots.
        is_unknown = not self.flow.is_plain_vote and result.flow.question is None
        if self._remerge and is_unknown and result.flow.score is not None:
            remerged = partial(self._score_remerged, self._remerge, run, fan_out)
            is_changed = await remerged(None) not in (result.flow.score, None)
            if not (is_changed or later_callers):
                score_without = {name: await remerged(name) for name in fan.branches}
        return replace(
            result,
            branches=branches,
            shared=total(usage for name, usage in charges if name not in (*fan.branches, merge)),
            merge_usage=total(usage for name, usage in charges if name == merge),
            calls_after_merge=bool(later_callers - {fan.join}),
            is_changed_after_merge=is_changed,
            score_without=score_without,
            is_by_field=count.is_by_field,
        )

    async def _score_branch(self, result: BranchResult, run: CaseRun) -> Outcome:
        try:
            output = _output_of(result, run.branch_vote)
        except FlowError as error:
            return self._failure(str(error), run.case)
        return await self._score_output(output, run.case, run.branch_vote)

    async def _score_remerged(
        self, remerge: Remerge, run: CaseRun, fan_out: FanOutResult, left_out: str | None
    ) -> float | None:
        """Return the merge's score without a branch, or None if it needs a call or cannot run."""
        with self._new_costs(may_send=False) as costs:
            try:
                output = await remerge.without(left_out, fan_out)
                score = (await self._score_output(output, run.case, run.output_vote)).score
            except Exception as error:
                has_no_answer = getattr(error, "code", None) in _NO_ANSWER
                score = 0 if has_no_answer else None
        return None if costs.recorder.missed else score


def _output_of(branch: BranchResult, vote: Vote | None) -> Output:
    """Return a branch's output, which under a Vote is that of a vote in which it is alone."""
    if branch.status != "ok":
        raise FlowError(branch.error or branch.status)
    return VoteCount(vote, [branch]).output() if vote else branch.output


@contextmanager
def _top_level_votes(costs: CaseCosts) -> Iterator[list[tuple[Vote, VoteCount]]]:
    """Collect the votes that one case merges outside any branch."""
    counts: list[tuple[Vote, VoteCount]] = []

    def collect(vote: Vote, count: VoteCount) -> None:
        # A thread that a node starts itself has no context, so its vote may belong to any case.
        if current_costs.get(costs) is costs and not current_path():
            counts.append((vote, count))

    with observe_votes(collect):
        yield counts


def _numbered(ballots: Mapping[str, str]) -> dict[str, int]:
    distinct = list(dict.fromkeys(ballots.values()))
    return {source: distinct.index(ballot) for source, ballot in ballots.items()}
