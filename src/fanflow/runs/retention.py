"""Removes finished runs once they are older than FLOW_RETENTION_DAYS."""

import asyncio
import shutil
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from functools import partial
from operator import methodcaller

from fanflow.runs.background import periodic_job
from fanflow.runs.run import ARTIFACTS, now
from fanflow.runs.store.run_table import FINISHED_BEFORE
from fanflow.runs.store.storage import Storage

HOUR = 60 * 60
DAY = 24 * HOUR
BATCH_SIZE = 500


def removing_expired(storage: Storage, days: float | None) -> AbstractAsyncContextManager[None]:
    """Inside the returned block, remove expired runs now and at least every hour."""
    if days is None:
        return nullcontext()
    return periodic_job(partial(remove_expired, storage, days), min(max(days * DAY, 1), HOUR))


async def remove_expired(storage: Storage, days: float) -> None:
    """Remove the runs that ended over `days` ago, with their events and artifacts."""
    cutoff = int(max(now() - days * DAY * 1e6, 0))
    while expired := await storage.runs.finished_before(cutoff, BATCH_SIZE):
        for run_id, thread in expired:
            await _remove(storage, run_id, thread, cutoff)
        await storage.runs.remove_unused_keys()
    await _remove_orphaned_artifacts(storage, cutoff)


async def _remove(storage: Storage, run_id: str, thread: str, cutoff: int) -> None:
    """Remove one run. Its row goes last, so that an interrupted removal is done again."""
    query = storage.database.query
    await asyncio.to_thread(shutil.rmtree, ARTIFACTS / run_id, ignore_errors=True)
    await query("DELETE FROM flow_events WHERE run = ?", run_id)
    await query("DELETE FROM flow_usage WHERE run = ?", run_id)
    # The runs of a conversation share their checkpoints, which go when none is left to use them.
    sql = f"SELECT 1 FROM flow_runs WHERE thread = ? AND NOT ({FINISHED_BEFORE}) LIMIT 1"
    if not await query(sql, thread, cutoff):
        delete = methodcaller("delete_thread", thread)
        await storage.database.call(partial(storage.database.with_saver, delete))
    await query("DELETE FROM flow_runs WHERE id = ?", run_id)


async def _remove_orphaned_artifacts(storage: Storage, cutoff: int) -> None:
    """Remove this machine's artifact folders for the runs that another machine removed."""
    for folder in ARTIFACTS.glob("????????-????-????-????-????????????"):
        with suppress(OSError):
            if folder.stat().st_mtime * 1e6 < cutoff and not await storage.runs.exists(folder.name):
                await asyncio.to_thread(shutil.rmtree, folder)
