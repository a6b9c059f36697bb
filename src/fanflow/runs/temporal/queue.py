"""The server's side of Temporal: it starts a workflow for each run, and monitors them."""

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
from fanflow.runs.background import periodic_job
from fanflow.runs.run import ACTIVE, TEMPORAL, Run, now
from fanflow.runs.store.storage import Storage
from fanflow.runs.temporal.workflow import RunWorkflow

RPC_TIMEOUT = timedelta(seconds=10)
CHECK_SECONDS = 5.0
MANUAL_STOP_REASONS = {
    WorkflowExecutionStatus.CANCELED: "its Temporal workflow was cancelled",
    WorkflowExecutionStatus.TERMINATED: "its Temporal workflow was terminated",
}


async def connect_queue(address: str, storage: Storage) -> "Queue":
    """Connect to Temporal. The namespace, TLS and API key come from its TEMPORAL_* variables."""
    options = ClientConfig.load_client_connect_config(disable_file=True)
    options["target_host"] = address
    try:
        client = await asyncio.wait_for(Client.connect(**options), RPC_TIMEOUT.total_seconds())
        request = DescribeNamespaceRequest(namespace=client.namespace)
        await client.workflow_service.describe_namespace(request, timeout=RPC_TIMEOUT)
    except (RuntimeError, TimeoutError, RPCError) as error:
        reason = f"said: {error}" if isinstance(error, RPCError) else "cannot be reached"
        raise FlowError(
            f"Temporal at {address} {reason}",
            code="TEMPORAL_UNAVAILABLE",
            hint="start it, or change FLOW_TEMPORAL_ADDRESS or the TEMPORAL_* variables",
        ) from None
    return Queue(client, storage)


@dataclass(frozen=True)
class Queue:
    """One flow's task queue in Temporal."""

    client: Client
    storage: Storage

    @property
    def name(self) -> str:
        """The queue's name, which differs for each flow and each copy of its database."""
        return f"fanflow-{self.storage.id}{self.storage.copy_suffix}"

    def close(self) -> None:
        """From now on, release a run that finds the database down, instead of making it wait."""
        self.storage.database.closing = True

    async def hand_over(self, run: Run) -> None:
        """Start the run's workflow. If that fails, the dispatcher tries again at its next check."""
        try:
            await self.client.start_workflow(
                RunWorkflow.run,
                args=[run.id, run.resume_count],
                id=self._workflow_id(run),
                task_queue=self.name,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                rpc_timeout=RPC_TIMEOUT,
            )
        except RPCError as error:
            log.warning("run %s waits for Temporal: %s", run.id, error)
        else:
            await self.storage.runs.save(replace(run, holder=TEMPORAL))

    def monitoring_workflows(self) -> AbstractAsyncContextManager[None]:
        """Inside the returned block, cancel or requeue each active run whose workflow is gone."""
        return periodic_job(self._check_idle_runs, CHECK_SECONDS)

    async def _check_idle_runs(self) -> None:
        with suppress(RPCError):  # An outage is reported by `hand_over`.
            for each in await self.storage.runs.active():
                if each.holder.startswith(TEMPORAL) and each.updated < now() - CHECK_SECONDS * 1e6:
                    await self._check(each.id)

    async def _check(self, run_id: str) -> None:
        run = await self.storage.runs.get(run_id)
        if not (run and run.state in ACTIVE and run.holder.startswith(TEMPORAL)):
            return
        status = await self._status(run)
        if status == WorkflowExecutionStatus.RUNNING:
            return
        reason = MANUAL_STOP_REASONS.get(status) if status else None
        updated, outcome = run.cancelled(reason), f"is cancelled: {reason or 'its caller asked'}"
        if not (reason or run.state == "cancelling"):
            updated = replace(run, holder=self.storage.database.holder)
            outcome = "has lost its Temporal workflow, and gets another"
        if await self.storage.runs.save(updated):
            log.warning("run %s %s", run.id, outcome)

    async def _status(self, run: Run) -> WorkflowExecutionStatus | None:
        workflow = self.client.get_workflow_handle(self._workflow_id(run))
        try:
            return (await workflow.describe(rpc_timeout=RPC_TIMEOUT)).status
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
        return None

    def _workflow_id(self, run: Run) -> str:
        return f"{run.id}/{run.resume_count}{self.storage.copy_suffix}"
