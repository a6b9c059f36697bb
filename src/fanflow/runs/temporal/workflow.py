"""The Temporal workflow. Its names and steps are in stored histories, so they cannot change."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

ACTIVITY = "fanflow.carry"
HEARTBEAT_TIMEOUT = timedelta(seconds=10)


@workflow.defn(name="fanflow.run")
class RunWorkflow:
    """Executes a run until it ends or pauses. Only ids pass through Temporal."""

    @workflow.run
    async def run(self, run_id: str, resume_count: int) -> None:
        await workflow.execute_activity(
            ACTIVITY,
            args=[run_id, resume_count],
            start_to_close_timeout=timedelta(days=365),
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            # Retries have no limit, as the runner fails a run that keeps killing its worker.
            retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=2)),
        )
