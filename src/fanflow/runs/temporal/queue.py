"""Runs on several machines: servers hand them to Temporal, which gives each to one worker."""

import asyncio
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from fanflow.errors import FlowError
from fanflow.log import log
from fanflow.runs.background import repeating
from fanflow.runs.run import ACTIVE, TEMPORAL, Run, now
from fanflow.runs.store.storage import Storage
from fanflow.runs.temporal.workflow import RunWorkflow

CALL_LIMIT = timedelta(seconds=10)
CHECK_PAUSE = 5.0  # Seconds.
STOPPED_BY_HAND = {
    WorkflowExecutionStatus.CANCELED: "its Temporal workflow was cancelled",
    WorkflowExecutionStatus.TERMINATED: "its Temporal workflow was terminated",
}


async def connect_queue(address: str, storage: Storage) -> "Queue":
    """A namespace, TLS and an API key come from Temporal's own TEMPORAL_* variables."""
    options = ClientConfig.load_client_connect_config(disable_file=True)
    options["target_host"] = address
    try:
        client = await asyncio.wait_for(Client.connect(**options), CALL_LIMIT.total_seconds())
        request = DescribeNamespaceRequest(namespace=client.namespace)
        await client.workflow_service.describe_namespace(request, timeout=CALL_LIMIT)
    except (RuntimeError, TimeoutError, RPCError) as error:
        trouble = f"said: {error}" if isinstance(error, RPCError) else "cannot be reached"
        raise FlowError(
            f"Temporal at {address} {trouble}",
            code="TEMPORAL_UNAVAILABLE",
            hint="start it, or change FLOW_TEMPORAL_ADDRESS or the TEMPORAL_* variables",
        ) from None
    return Queue(client, storage)


@dataclass(frozen=True)
class Queue:
    client: Client
    storage: Storage

    @property
    def name(self) -> str:
        return f"fanflow-{self.storage.id}{self.storage.copy}"

    def close(self) -> None:
        """From now on, a run that finds the database down is set down instead of waiting."""
        self.storage.database.closing = True

    async def hand_over(self, run: Run) -> None:
        """Until this has worked the run stays ours, so the next sweep tries again."""
        try:
            await self.client.start_workflow(
                RunWorkflow.run,
                args=[run.id, run.leg],
                id=self._workflow_id(run),
                task_queue=self.name,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                rpc_timeout=CALL_LIMIT,
            )
        except RPCError as error:
            log.warning("run %s waits for Temporal: %s", run.id, error)
        else:
            await self.storage.runs.save(replace(run, holder=TEMPORAL))

    def looking_after_runs(self) -> AbstractAsyncContextManager[None]:
        """Meanwhile, no run is left without a workflow to carry it."""
        return repeating(self._check_quiet_runs, CHECK_PAUSE)

    async def _check_quiet_runs(self) -> None:
        with suppress(RPCError):  # Handing over reports an outage.
            for each in await self.storage.runs.active():
                if each.holder.startswith(TEMPORAL) and each.updated < now() - CHECK_PAUSE * 1e6:
                    await self._check(each.id)

    async def _check(self, run_id: str) -> None:
        run = await self.storage.runs.get(run_id)
        if not (run and run.state in ACTIVE and run.holder.startswith(TEMPORAL)):
            return
        status = await self._status(run)
        if status == WorkflowExecutionStatus.RUNNING:
            return
        reason = STOPPED_BY_HAND.get(status) if status else None
        mended, news = run.cancelled(reason), f"is cancelled: {reason or 'its caller asked'}"
        if not (reason or run.state == "cancelling"):
            mended = replace(run, holder=self.storage.database.holder)
            news = "has lost its Temporal workflow, and gets another"
        if await self.storage.runs.save(mended):
            log.warning("run %s %s", run.id, news)

    async def _status(self, run: Run) -> WorkflowExecutionStatus | None:
        workflow = self.client.get_workflow_handle(self._workflow_id(run))
        try:
            return (await workflow.describe(rpc_timeout=CALL_LIMIT)).status
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
        return None

    def _workflow_id(self, run: Run) -> str:
        return f"{run.id}/{run.leg}{self.storage.copy}"
