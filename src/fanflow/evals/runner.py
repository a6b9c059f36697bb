"""Evaluates all the cases, a few at a time, so that stopping loses no reply that was paid for."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from fanflow.budget import Budget
from fanflow.calls.recording.file import Recording
from fanflow.calls.send import intercept
from fanflow.engine.flow_graph import FlowGraph
from fanflow.evals.cases import Case
from fanflow.evals.costs import charge_current_case
from fanflow.evals.evaluator import CaseEvaluator, CaseResult, CaseRun
from fanflow.evals.scoring import Scorer

MAX_EARLY_RUNS = 200  # Without a limit, a flow with no Vote would keep all its runs in memory.


class CaseRunner:
    """Runs one evaluation.

    A Vote that is not declared becomes known only when a case calls it, and other cases may end
    before that. Those early runs are kept, and are scored under the Vote at the end.

    `on_case` is called as each case ends. `on_stop` is called with the number of requests in flight
    when the evaluation has to wait for them.
    """

    def __init__(
        self,
        recording: Recording,
        budget: Budget,
        *,
        offline: bool = False,
        prices: Mapping[str, float] | None = None,
        on_case: Callable[[], None] = lambda: None,
        on_stop: Callable[[int], None] = lambda _: None,
    ) -> None:
        self._recording, self._budget, self._may_send = recording, budget, not offline
        self._prices, self._on_case, self._on_stop = prices or {}, on_case, on_stop
        self._results: dict[int, CaseResult] = {}
        self._early_runs: dict[int, CaseRun] = {}
        self._workers: list[asyncio.Task[None]] = []

    async def run(
        self, graph: FlowGraph, cases: Sequence[Case], scorer: Scorer, concurrency: int
    ) -> list[CaseResult]:
        """Return the results in the order of the cases, without those that the budget stopped."""
        if self._may_send:
            self._recording.check_writable()
        # The recording wraps the budget, so that a replay is free.
        with (
            TemporaryDirectory() as artifacts,
            self._budget.applied(),
            intercept(charge_current_case),
        ):
            evaluator = CaseEvaluator(
                graph,
                scorer,
                self._recording,
                Path(artifacts),
                may_send=self._may_send,
                prices=self._prices,
            )
            for_each = partial(self._for_each, evaluator, concurrency)
            try:
                await for_each(dict(enumerate(cases)), self._evaluate)
                await for_each(self._take_unscored(evaluator), self._score_early_run)
            finally:
                await self._stop()
        return [self._results[index] for index in sorted(self._results)]

    async def _for_each(
        self,
        evaluator: CaseEvaluator,
        concurrency: int,
        cases: Mapping[int, Case],
        step: Callable[[CaseEvaluator, int, Case], Awaitable[bool]],
    ) -> None:
        """Apply `step` to the cases. A worker stops when `step` says that the budget stopped it."""
        waiting = iter(cases.items())
        # Cases with the same input take turns, so that the second replays what the first paid for.
        locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

        async def work() -> None:
            for index, case in waiting:
                async with locks[case.request_key]:
                    is_complete = await step(evaluator, index, case)
                if self._recording.io_error:
                    raise self._recording.io_error
                if not is_complete:
                    return

        if workers := [asyncio.create_task(work()) for _ in range(min(concurrency, len(cases)))]:
            self._workers += workers
            ended, _ = await asyncio.wait(workers, return_when=asyncio.FIRST_EXCEPTION)
            for worker in ended:
                worker.result()

    async def _evaluate(self, evaluator: CaseEvaluator, index: int, case: Case) -> bool:
        run, flow = await evaluator.run(case), evaluator.flow
        if run.costs.recorder.missed and self._may_send:
            return False
        if flow.fan and not flow.vote and len(self._early_runs) < MAX_EARLY_RUNS:
            self._early_runs[index] = run
        # A failed run does not show whether the flow votes, and a scoring function may raise on
        # an output that is not a vote's. So its scoring waits.
        must_wait = index in self._early_runs and run.error is not None
        if is_complete := must_wait or await self._score(evaluator, index, run):
            self._on_case()
        return is_complete

    def _take_unscored(self, evaluator: CaseEvaluator) -> dict[int, Case]:
        """Drop the scores that were given without the flow's Vote, and return what is unscored."""
        for index in self._early_runs if evaluator.flow.vote else ():
            self._results.pop(index, None)
        return {i: run.case for i, run in self._early_runs.items() if i not in self._results}

    async def _score_early_run(self, evaluator: CaseEvaluator, index: int, case: Case) -> bool:
        return await self._score(evaluator, index, self._early_runs[index])

    async def _score(self, evaluator: CaseEvaluator, index: int, run: CaseRun) -> bool:
        """Score a run and keep its result. Return False if the budget stopped a judge's call."""
        result = await evaluator.score(run)
        if result.missed and self._may_send:
            return False
        self._results[index] = result
        return True

    async def _stop(self) -> None:
        """Let the requests in flight end, so that they are recorded, and cancel the workers."""
        if self._budget.in_flight:
            self._on_stop(self._budget.in_flight)
        await self._budget.close()
        for worker in self._workers:
            worker.cancel()
        await asyncio.gather(*self._workers, return_exceptions=True)
