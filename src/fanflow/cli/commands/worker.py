"""`flow worker`."""

from fanflow.errors import FlowError
from fanflow.log import show_logs
from fanflow.project import enter_project, flow_name_and_id, project_value


def worker() -> None:
    """Take runs from Temporal, and carry them out."""
    settings = enter_project()
    if not settings.temporal_address:
        raise FlowError(
            "FLOW_TEMPORAL_ADDRESS is not set, so there is nowhere to take runs from",
            code="BAD_SETTING",
            hint="set it and FLOW_DATABASE_URL as on the servers; "
            "without Temporal, `flow serve` needs no worker",
        )

    import asyncio

    from fanflow.runs.identity import identity_of
    from fanflow.runs.invoke import load_flow
    from fanflow.runs.service import open_service

    async def work() -> None:
        graph = await load_flow(build_graph, settings)
        show_logs()
        flow = identity_of(*flow_name_and_id(), settings)
        async with open_service(graph, flow, settings) as service:
            await service.work()

    build_graph = project_value("graph", "build_graph")
    asyncio.run(work())
