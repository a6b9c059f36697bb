"""Running the cases, a few at a time, so that a stop loses no reply and the next run goes on."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from fanflow.calls.recording.file import Recording
from fanflow.calls.send import standing_in
from fanflow.engine.flow_graph import FlowGraph
from fanflow.evals.cases import Case
from fanflow.evals.costs import current_ledger
from fanflow.evals.outcomes import Measured
from fanflow.evals.purse import Purse
from fanflow.evals.scoring import Scorer, as_text
from fanflow.evals.trial import Trials


class CaseRunner:
    """`on_case` is told of each case as it ends, and `on_stop` of the calls that a stop awaits."""

    def __init__(
        self,
        recording: Recording,
        purse: Purse,
        *,
        offline: bool = False,
        on_case: Callable[[Measured], None] = lambda _: None,
        on_stop: Callable[[int], None] = lambda _: None,
    ) -> None:
        self._recording, self._purse, self._may_ask = recording, purse, not offline
        self._on_case, self._on_stop = on_case, on_stop

    async def run(
        self, graph: FlowGraph, cases: Sequence[Case], scorer: Scorer, concurrency: int
    ) -> list[Measured]:
        """In the order of the cases. Once the purse is empty, only those that were finished."""
        if self._may_ask:
            self._recording.check_writable()
        done: dict[int, Measured] = {}
        waiting = iter(enumerate(cases))
        # A question that comes twice is paid for once.
        turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

        async def work(trials: Trials) -> None:
            for index, case in waiting:
                async with turns[as_text(case.input)]:
                    measured = await trials.measure(case, may_ask=self._may_ask)
                if self._recording.fault:
                    raise self._recording.fault
                if measured.missed and self._may_ask:
                    return
                done[index] = measured
                self._on_case(measured)

        with (
            TemporaryDirectory() as artifacts,
            standing_in(lambda request, real: current_ledger.get(self._purse)(request, real)),
        ):
            trials = Trials(graph, scorer, self._recording, self._purse, Path(artifacts))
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
