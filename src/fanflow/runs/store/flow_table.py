"""The table of the flows that use a database. Most databases have one."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from fanflow.log import log
from fanflow.runs.identity import Identity, recognised
from fanflow.runs.run import new_id, now
from fanflow.runs.store.database import Database

FLOW_TABLE = (
    """CREATE TABLE IF NOT EXISTS flow_flows (
        id TEXT PRIMARY KEY,
        site TEXT NOT NULL,
        name TEXT NOT NULL UNIQUE,
        origin TEXT NOT NULL,
        machine TEXT NOT NULL,
        path TEXT NOT NULL,
        holder TEXT NOT NULL,
        seen BIGINT NOT NULL
    )""",
)
RENAMED = (
    "%r is now %r, and keeps its tasks. If it is another flow, stop it, start the first again, "
    "and then give this one its own FLOW_STORED_AS"
)
SHARED = (
    "%r shares its database with %s, whose tasks it will not see. If it is one of those under a "
    "new name, set FLOW_STORED_AS to the old one"
)
NAMESAKE = (
    "%r is also running in %s, and each may carry out the other's tasks. If that is another flow, "
    "give one of them another name, or its own FLOW_STORED_AS"
)


@dataclass(frozen=True)
class Tenancy:
    """A flow's place in a database."""

    id: str
    """It follows each caller's name. The first flow's is empty, as in a database with no table."""
    copy: str = ""
    """Empty in the database that the flow first used, and another text in each copy of that."""


class _Row(NamedTuple):
    flow: Identity
    tenancy: Tenancy
    holder: str
    """The last process to start there."""


async def enrol(database: Database, flow: Identity) -> Tenancy:
    """Find the flow's row, or add one, even as other processes do the same."""
    flow = flow if database.is_networked else replace(flow, machine="")
    site, tenancy = await database.call(database.site), None
    while not tenancy:
        sql = "SELECT id, site, holder, name, origin, machine, path FROM flow_flows"
        rows = [
            _Row(Identity(*identity), Tenancy(key, "" if first == site else f"~{site}"), holder)
            for key, first, holder, *identity in await database.query(sql)
        ]
        if row := await _own_row(database, flow, rows):
            tenancy = await _rejoin(database, flow, row)
        else:
            tenancy = await _add(database, flow, site, rows)
    return tenancy


async def _own_row(database: Database, flow: Identity, rows: list[_Row]) -> _Row | None:
    known = {row.flow: row for row in rows}
    if not (earlier := recognised(flow, known)):
        return None
    may_serve_both = earlier.name != flow.name and not flow.is_a_project  # One script can.
    return (
        None if may_serve_both and await _is_running(database, known[earlier]) else known[earlier]
    )


async def _rejoin(database: Database, flow: Identity, row: _Row) -> Tenancy | None:
    if row.flow.is_beside(flow) and not row.tenancy.copy:
        # The row stays with the first, or a new name for this one would be taken for a rename.
        if await _is_running(database, row):
            log.warning(NAMESAKE, flow.name, row.flow.path)
        return row.tenancy
    sql = """UPDATE flow_flows SET name = ?, origin = ?, machine = ?, path = ?, holder = ?
             WHERE id = ? RETURNING id"""
    if not await database.query(sql, *_columns(flow), database.holder, row.tenancy.id):
        return None
    if row.flow.name != flow.name:
        log.warning(RENAMED, row.flow.name, flow.name)
    return row.tenancy


async def _add(database: Database, flow: Identity, site: str, others: list[_Row]) -> Tenancy | None:
    key = f"@{new_id()[:8]}" if others else ""
    sql = "INSERT INTO flow_flows VALUES (?, ?, ?, ?, ?, ?, ?, ?) RETURNING id"
    if not await database.query(
        sql, key, site, *_columns(flow), database.holder, now(), durable=True
    ):
        return None
    if others:
        log.warning(SHARED, flow.name, ", ".join(sorted(repr(row.flow.name) for row in others)))
    return Tenancy(key)


async def _is_running(database: Database, row: _Row) -> bool:
    return await database.call(partial(database.has_lock, row.holder))


def _columns(flow: Identity) -> tuple[str, ...]:
    return flow.name, flow.origin, flow.machine, flow.path
