"""A process that takes runs from Temporal until it is told to stop."""

from fanflow.errors import FlowError
from fanflow.runs.invoke import BuildGraph, load_flow
from fanflow.runs.logs import log, show_logs
from fanflow.runs.retention import removing_expired
from fanflow.runs.runner import Runner
from fanflow.runs.store.storage import needing_extra, open_storage
from fanflow.settings import Settings


async def work(build_graph: BuildGraph, settings: Settings) -> None:
    if not settings.temporal_address:
        raise FlowError(
            "FLOW_TEMPORAL_ADDRESS is not set, so there is nowhere to take runs from",
            code="BAD_SETTING",
            hint="set it and FLOW_DATABASE_URL as on the servers; "
            "without Temporal, `flow serve` needs no worker",
        )
    with needing_extra("temporal", "FLOW_TEMPORAL_ADDRESS"):
        from fanflow.runs.temporal.queue import connect_queue
        from fanflow.runs.temporal.worker import Carrier
    graph = await load_flow(build_graph, settings)
    show_logs()
    async with open_storage(settings) as storage:
        queue = await connect_queue(settings.temporal_address, storage)
        async with removing_expired(storage, settings.retention_days):
            log.info("taking runs from Temporal at %s", settings.temporal_address)
            await Carrier(queue, Runner(graph, storage), settings).work()
