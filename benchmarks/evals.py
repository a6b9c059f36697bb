"""Times `flow eval` on recorded replies: the replay, and the analysis of many branches."""

import asyncio
import random
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.figures import Figure, medians
from fanflow import (
    END,
    START,
    Agent,
    FlowGraph,
    FlowState,
    GraphBuilder,
    Join,
    Update,
    Usage,
    Vote,
    branch_results,
    call_llm,
    extract_query,
    merge_results,
    tagged,
)
from fanflow.budget import Budget
from fanflow.calls.recording.file import Recording
from fanflow.engine.flow_graph import graph_model_of
from fanflow.evals.advice import Goal
from fanflow.evals.analysis import Analysis
from fanflow.evals.cases import Case
from fanflow.evals.evaluator import CaseResult, Outcome
from fanflow.evals.findings import Findings
from fanflow.evals.runner import CaseRunner
from fanflow.evals.scoring import Scorer
from fanflow.row_inputs import RowInput
from fanflow.testing import fake_agents

REPLAYED, ANALYSED, BRANCHES = 1000, 10_000, 12
VOTE, MATCH = Vote(), Scorer("match")


def measure() -> Iterator[Figure]:
    votes = _vote_of(3)
    lists = _flow(3, lambda state: merge_results(branch_results(state)), Join(require=1))
    for work, graph in (
        ("`flow eval`, replay of 1,000 cases by a vote of 3", votes),
        ("The same, with a merge that lists them", lists),
    ):
        yield Figure(work, "s", _replay_seconds(graph), REPLAYED / 100, "100 a second", 1)
    results, model = _random_results(), graph_model_of(_vote_of(BRANCHES))

    def analyse(goal: Goal) -> Findings:
        return Analysis(model, results, MATCH, goal).findings()

    for work, goal in (
        ("`flow eval`, analysis of 12 branches by 10,000 cases", Goal()),
        ("The same, against a reference", Goal(reference=str(BRANCHES - 1))),
    ):
        (seconds,) = medians(3, _timed(partial(analyse, goal)))
        yield Figure(work, "s", seconds, 10, "the limit", 1)


def _vote_of(branches: int) -> FlowGraph:
    join = Join(until=VOTE.decided)
    return _flow(branches, lambda state: VOTE.merge(branch_results(state)), join)


def _flow(branches: int, merge: Callable[[FlowState], Update], join: Join) -> FlowGraph:
    model = Agent("model")

    async def ask(state: FlowState) -> Update:
        return tagged("answer", await call_llm(model, extract_query(state)))

    builder = GraphBuilder().node("merge", merge, join=join).edge("merge", "last")
    builder.node("last", lambda state: {"output": state["output"]}).edge("last", END)
    for name in map(str, range(branches)):
        builder.node(name, ask).edge(START, name).edge(name, "merge")
    return builder.build()


def _replay_seconds(graph: FlowGraph) -> float:
    cases = [Case(str(n), RowInput(f"Question {n}?"), "a", n, {}) for n in range(REPLAYED)]
    rng = random.Random(0)

    def run(*, offline: bool) -> None:
        with Recording(Path(folder, "replies.jsonl")) as recording:
            runner = CaseRunner(recording, Budget(), offline=offline)
            results = asyncio.run(runner.run(graph, cases, Scorer("contains"), 8))
        assert [each.flow.usage.calls for each in results] == [3] * REPLAYED

    with TemporaryDirectory() as folder:
        with fake_agents(default=lambda text: rng.choice("aaab")):
            run(offline=False)
        return medians(3, _timed(lambda: run(offline=True)))[0]


def _random_results() -> list[CaseResult]:
    """Return results with independent answers, so that nearly every case has its own pattern."""
    rng = random.Random(0)

    def outcome(rank: int) -> Outcome:
        ballot = 0 if rng.random() < 0.5 + rank / 40 else rng.randrange(1, 10)
        return Outcome(Usage(1, 100, 10, 1.4**rank / 1e5), 1, float(not ballot), ballot=ballot)

    rows = ({str(rank): outcome(rank) for rank in range(BRANCHES)} for _ in range(ANALYSED))
    return [CaseResult(Case("", RowInput(""), "", 0, {}), row["0"], row) for row in rows]


def _timed(work: Callable[[], object]) -> Callable[[], float]:
    def seconds() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return seconds
