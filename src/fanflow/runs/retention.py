"""Removing finished runs once they are older than FLOW_RETENTION_DAYS."""

import asyncio
import shutil
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from functools import partial
from operator import methodcaller

from fanflow.runs.background import repeating
from fanflow.runs.run import ARTIFACTS, now
from fanflow.runs.store.run_table import FINISHED_BEFORE
from fanflow.runs.store.storage import Storage

HOUR = 60 * 60
DAY = 24 * HOUR
BATCH = 500


def removing_expired(storage: Storage, days: float | None) -> AbstractAsyncContextManager[None]:
    if days is None:
        return nullcontext()
    return repeating(partial(remove_expired, storage, days), min(max(days * DAY, 1), HOUR))


async def remove_expired(storage: Storage, days: float) -> None:
    cutoff = int(max(now() - days * DAY * 1e6, 0))
    while expired := await storage.runs.finished_before(cutoff, BATCH):
        for run_id, thread in expired:
            await _remove(storage, run_id, thread, cutoff)
        await storage.runs.forget_receipts()
    await _remove_stray_artifacts(storage, cutoff)


async def _remove(storage: Storage, run_id: str, thread: str, cutoff: int) -> None:
    """The row goes last, so that a removal that is cut short is done again."""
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


async def _remove_stray_artifacts(storage: Storage, cutoff: int) -> None:
    """Those on this machine's disk, of runs that another machine removed."""
    for folder in ARTIFACTS.glob("????????-????-????-????-????????????"):
        with suppress(OSError):
            if folder.stat().st_mtime * 1e6 < cutoff and not await storage.runs.exists(folder.name):
                await asyncio.to_thread(shutil.rmtree, folder)
