"""Runs on several machines: servers hand them to Temporal, which gives each to one worker."""

import asyncio
from dataclasses import dataclass, replace
from datetime import timedelta

from temporalio import activity
from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from fanflow.errors import FlowError
from fanflow.server.background import repeating
from fanflow.server.databases.base import patiently
from fanflow.server.logs import log
from fanflow.server.records import ACTIVE, TEMPORAL, Run, new_id
from fanflow.server.runner import Runner
from fanflow.server.storage import Storage
from fanflow.server.workflow import ACTIVITY, RunWorkflow
from fanflow.settings import Settings

CALL_LIMIT = timedelta(seconds=10)
HEARTBEAT = timedelta(seconds=2)


async def connect_queue(address: str, storage: Storage) -> "Queue":
    """A namespace, TLS and an API key come from Temporal's own TEMPORAL_* variables."""
    options = ClientConfig.load_client_connect_config(disable_file=True)
    options["target_host"] = address
    try:
        client = await asyncio.wait_for(Client.connect(**options), CALL_LIMIT.total_seconds())
    except (RuntimeError, TimeoutError):
        raise FlowError(
            f"Temporal at {address} cannot be reached",
            code="TEMPORAL_UNAVAILABLE",
            hint="start it, or change FLOW_TEMPORAL_ADDRESS",
        ) from None
    return Queue(client, storage)


@dataclass(frozen=True)
class Queue:
    client: Client
    storage: Storage

    @property
    def name(self) -> str:
        """Flows that share a Temporal have a database each, and so a queue each."""
        return f"fanflow-{self.storage.id}"

    async def hand_over(self, run: Run) -> None:
        """Until this has worked the run stays ours, so the next sweep tries again."""
        try:
            await self.client.start_workflow(
                RunWorkflow.run,
                args=[run.id, run.leg],
                id=f"{run.id}/{run.leg}",
                task_queue=self.name,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                rpc_timeout=CALL_LIMIT,
            )
        except RPCError as error:
            log.warning("run %s waits for Temporal: %s", run.id, error)
        else:
            await self.storage.runs.save(replace(run, holder=TEMPORAL))

    def worker(self, runner: Runner, settings: Settings) -> Worker:
        @activity.defn(name=ACTIVITY)
        async def carry(run_id: str, leg: int) -> None:
            async with repeating(_beat, HEARTBEAT.total_seconds()):
                with patiently():
                    await self._carry(runner, run_id, leg)

        return Worker(
            self.client,
            task_queue=self.name,
            workflows=[RunWorkflow],
            activities=[carry],
            workflow_runner=UnsandboxedWorkflowRunner(),
            max_cached_workflows=0,  # Or a dead worker's workflows would wait for it.
            max_concurrent_activities=settings.max_runs,
            max_heartbeat_throttle_interval=HEARTBEAT,
            graceful_shutdown_timeout=timedelta(seconds=settings.drain_seconds),
        )

    async def _carry(self, runner: Runner, run_id: str, leg: int) -> None:
        run = await self._take(run_id, leg)
        if run and (await runner.advance(run))[1]:
            # Waiting here could fill every worker with runs that wait for one still in the queue.
            raise ApplicationError(
                "an earlier turn of the conversation is under way",
                next_retry_delay=timedelta(seconds=0.5),
                category=ApplicationErrorCategory.BENIGN,
            )

    async def _take(self, run_id: str, leg: int) -> Run | None:
        """A holder for each attempt, so that an earlier one that is still alive stops."""
        runs = self.storage.runs
        while (run := await runs.get(run_id)) and run.state in ACTIVE and run.leg == leg:
            if taken := await runs.save(replace(run, holder=f"{TEMPORAL}/{new_id()}")):
                return taken
        return None


async def _beat() -> None:
    activity.heartbeat()
