"""Runs `flow batch` with its progress shown, and says how it ended."""

import asyncio
import signal
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from fanflow.batch.flow_changes import IfChanged, check_flow
from fanflow.batch.inputs import BatchFile
from fanflow.batch.results import Status
from fanflow.batch.results_file import ResultsFile, hash_of_file
from fanflow.batch.runner import BatchRunner
from fanflow.batch.store import BatchStore, open_store
from fanflow.cli.batch_progress import BatchProgress
from fanflow.cli.console import err, out, warn
from fanflow.engine.flow_graph import check_prices
from fanflow.errors import FlowError
from fanflow.project import project_value
from fanflow.runs.background import on_signals
from fanflow.runs.service import open_flow
from fanflow.server.listen import tune_garbage_collector
from fanflow.settings import Settings
from fanflow.usage import dollars

RESUME_HINT = "the same command goes on, and runs no finished row again"


@dataclass(frozen=True, kw_only=True)
class Batch:
    """One `flow batch` command, with its files and options."""

    source: BatchFile
    out: Path
    out_name: str
    concurrency: int
    max_cost: float | None
    if_changed: IfChanged | None

    def run(self, settings: Settings) -> None:
        """Run the rows and write their results. Raise a FlowError unless all are `ok`."""
        layout = self.source.check()
        with open_store(self.out) as store:
            results = ResultsFile(self.out, self.out_name, layout, store)
            results.check()
            self._load_rows(store)
            for old, new in results.renamed.items():
                warn(f'the input\'s column "{old}" is "{new}" in {self.out_name}')
            try:
                # What a node prints must not mix with the result on standard output.
                with redirect_stdout(sys.stderr), asyncio.Runner() as loop:
                    remaining = loop.run(self._run_rows(results, settings))
            except (KeyboardInterrupt, asyncio.CancelledError) as stop:
                err.print(f"Stopped: {RESUME_HINT}.")
                if isinstance(stop, KeyboardInterrupt):
                    raise
                sys.exit(128 + signal.SIGTERM)
            out.print(f"{self.out_name}: {_statuses(store)}")
            self._check_ending(store, remaining, settings)

    async def _run_rows(self, results: ResultsFile, settings: Settings) -> int:
        """Run the rows, and write the file however that ends. Return how many had no turn."""
        store = results.store
        async with open_flow(project_value("graph", "build_graph"), settings) as service:
            tune_garbage_collector()
            if has_budget := self.max_cost is not None:
                check_prices(service.graph)
            check_flow(store, self.if_changed, (self.source.path.resolve(), self.out))
            counts = store.counts()
            _announce(counts.total(), counts["ok"], settings)
            progress = BatchProgress(
                self.source.name, counts.total(), counts["ok"], has_budget=has_budget
            )
            runner = BatchRunner(
                service=service,
                source=self.source,
                store=store,
                concurrency=self.concurrency,
                max_cost=self.max_cost,
                observer=progress,
            )
            try:
                async with progress.showing():
                    rows = asyncio.create_task(runner.run())
                    with on_signals(rows.cancel, signal.SIGTERM):  # Ctrl-C cancels it too.
                        await rows
            finally:
                results.write()
            await service.remove_expired()  # Not earlier, or it could take a person's answer.
        return progress.remaining

    def _load_rows(self, store: BatchStore) -> None:
        store.load_rows(self.source.hashed_rows())
        if store.fact("input") not in (None, version := hash_of_file(self.source.path)):
            err.print(f"{self.source.name} has changed; its unchanged rows keep their answers.")
        store.remember("input", version)

    def _check_ending(self, store: BatchStore, remaining: int, settings: Settings) -> None:
        counts = store.counts()
        if remaining:
            problem = (
                f"--max-cost of {dollars(self.max_cost or 0)} is spent, "
                f"with {_rows(remaining)} to go"
            )
            raise FlowError(problem, code="OVER_BUDGET", hint=RESUME_HINT)
        hints = ["the same command tries the failed rows again"] if counts["failed"] else []
        if counts["paused"] and settings.database_url == "memory":
            hints.append("with FLOW_DATABASE_URL=memory, a paused row cannot be answered")
        elif counts["paused"]:
            hints.append(
                'answer a paused row with `flow run --thread THREAD_ID "ANSWER"`, '
                "and run the batch again"
            )
        if hints:
            problem = (
                f"no answer for {_rows(counts.total() - counts['ok'])}: "
                f'see the column "error" in {self.out_name}'
            )
            raise FlowError(problem, code="ROWS_UNANSWERED", hint="; ".join(hints))


def _announce(total: int, kept: int, settings: Settings) -> None:
    finished = f", and {kept:,} already finished" if kept else ""
    err.print(f"{_rows(total - kept)} to run{finished}.")
    if settings.temporal_address:
        err.print("They go to Temporal, and wait there for a `flow worker`.")


def _statuses(store: BatchStore) -> str:
    counts = store.counts()
    order: tuple[Status | None, ...] = ("ok", "failed", "paused", None)
    return ", ".join(f"{counts[each]:,} {each or 'not run'}" for each in order if counts[each])


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"
