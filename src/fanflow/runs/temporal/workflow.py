"""The one Temporal workflow. Its names and its steps are in stored histories, so they stay."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

ACTIVITY = "fanflow.carry"
HEARTBEAT_TIMEOUT = timedelta(seconds=10)


@workflow.defn(name="fanflow.run")
class RunWorkflow:
    """One leg of a run. Only ids pass through Temporal; all else is in PostgreSQL."""

    @workflow.run
    async def run(self, run_id: str, leg: int) -> None:
        await workflow.execute_activity(
            ACTIVITY,
            args=[run_id, leg],
            start_to_close_timeout=timedelta(days=365),
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            # With no limit here: the runner fails a run that keeps killing its worker.
            retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=2)),
        )
