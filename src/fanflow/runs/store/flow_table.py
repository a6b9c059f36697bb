"""The table of the flows that use a database. Most databases have one."""

from dataclasses import astuple, dataclass, replace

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
        seen BIGINT NOT NULL
    )""",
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
        rows = await database.query("SELECT name, origin, machine, path, id, site FROM flow_flows")
        known = {Identity(*row[:4]): Tenancy(*row[4:]) for row in rows}
        if flow in known:
            return known[flow]
        if earlier := recognised(flow, known):
            sql = """UPDATE flow_flows SET name = ?, origin = ?, machine = ?, path = ?
                     WHERE id = ? RETURNING id"""
            if await database.query(sql, *astuple(flow), known[earlier].id, durable=True):
                return known[earlier]
            continue
        new = Tenancy(f"@{new_id()[:8]}" if known else "", await database.call(database.site))
        sql = "INSERT INTO flow_flows VALUES (?, ?, ?, ?, ?, ?, ?) RETURNING id"
        if await database.query(sql, *astuple(new), *astuple(flow), now(), durable=True):
            if known:
                log.warning(
                    "%r shares its database with %s, whose tasks it will not see. If it is one of "
                    "those under a new name, set FLOW_STORED_AS to the old one",
                    flow.name,
                    ", ".join(sorted(repr(each.name) for each in known)),
                )
            return new
