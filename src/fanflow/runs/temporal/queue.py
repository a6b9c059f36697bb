"""Runs on several machines: servers hand them to Temporal, which gives each to one worker."""

import asyncio
from dataclasses import dataclass, replace
from datetime import timedelta

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from fanflow.errors import FlowError
from fanflow.log import log
from fanflow.runs.run import TEMPORAL, Run
from fanflow.runs.store.storage import Storage
from fanflow.runs.temporal.workflow import RunWorkflow

CALL_LIMIT = timedelta(seconds=10)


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
        """Flows that share a Temporal have a database each, and so a queue each."""
        return f"fanflow-{self.storage.id}"

    def close(self) -> None:
        """From now on, a run that finds the database down is set down instead of waiting."""
        self.storage.database.closing = True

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
