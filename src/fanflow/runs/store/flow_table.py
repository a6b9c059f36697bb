"""The table of the flows that use a database. Most databases have one."""

from dataclasses import astuple, dataclass, replace
from functools import partial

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


@dataclass(frozen=True)
class Tenancy:
    """A flow's place in a database."""

    id: str
    """It follows each caller's name. The first flow's is empty, as in a database with no table."""
    site: str
    """Which copy of the database the flow first used."""


async def enrol(database: Database, flow: Identity) -> Tenancy:
    """Find the flow's row, or add one, even as other processes do the same."""
    flow = flow if database.is_networked else replace(flow, machine="")
    while True:
        sql = "SELECT name, origin, machine, path, id, site, holder FROM flow_flows"
        rows = await database.query(sql)
        known = {Identity(*row[:4]): Tenancy(*row[4:6]) for row in rows}
        earlier = recognised(flow, known)
        if earlier and earlier.name != flow.name and not flow.is_a_project:
            holder = next(row[6] for row in rows if row[0] == earlier.name)
            if await database.call(partial(database.has_lock, holder)):
                earlier = None  # One script is serving two flows.
        if earlier and await _update(database, known[earlier], flow):
            if earlier.name != flow.name:
                log.warning(RENAMED, earlier.name, flow.name)
            return known[earlier]
        if not earlier and (tenancy := await _add(database, flow, is_first=not known)):
            if known:
                log.warning(SHARED, flow.name, ", ".join(sorted(repr(each.name) for each in known)))
            return tenancy


async def _update(database: Database, tenancy: Tenancy, flow: Identity) -> bool:
    sql = """UPDATE flow_flows SET name = ?, origin = ?, machine = ?, path = ?, holder = ?
             WHERE id = ? RETURNING id"""
    return bool(await database.query(sql, *astuple(flow), database.holder, tenancy.id))


async def _add(database: Database, flow: Identity, *, is_first: bool) -> Tenancy | None:
    tenancy = Tenancy("" if is_first else f"@{new_id()[:8]}", await database.call(database.site))
    sql = "INSERT INTO flow_flows VALUES (?, ?, ?, ?, ?, ?, ?, ?) RETURNING id"
    row = (*astuple(tenancy), *astuple(flow), database.holder, now())
    return tenancy if await database.query(sql, *row, durable=True) else None
