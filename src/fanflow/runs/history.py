"""Reading what a flow has been asked, beside any server that is using its database."""

from fanflow.project import flow_name_and_id
from fanflow.runs.identity import identity_of
from fanflow.runs.run import Message
from fanflow.runs.store.storage import reading_runs
from fanflow.settings import Settings


async def first_requests(settings: Settings, limit: int) -> dict[str, Message]:
    """Return the request of each of the latest runs that began a conversation, by the run's id."""
    async with reading_runs(settings, identity_of(*flow_name_and_id(), settings)) as runs:
        if runs is None:
            return {}
        # One at a time, as each run is read whole, and may hold large files in its answer too.
        found = (await runs.get(run_id) for run_id in await runs.first_turns(limit))
        return {run.id: run.messages[0] async for run in found if run}
