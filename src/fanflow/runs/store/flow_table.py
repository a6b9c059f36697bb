"""The table of the flows that use a database, and the rules for finding a flow's row in it."""

import json
import secrets
from dataclasses import dataclass, replace

from fanflow.errors import FlowError
from fanflow.log import log
from fanflow.project import NEW_ID_PREFIX
from fanflow.runs.identity import Identity
from fanflow.runs.run import now
from fanflow.runs.store.database import Database, stored_json

# The columns are those of 0.1, so that an upgrade needs no right to alter the table. `name` holds
# a row's key, and `origin` its other fields as JSON. Only 0.1 filled machine, path and holder.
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
ID_KEY = "id:"  # Prefixes an id when it is a key, as it may equal another flow's name.
_JSON_FIELDS = ("stored_as", "name", "owns_database")


@dataclass(frozen=True)
class Tenant:
    """The ids that separate one flow's data from the others' in a database."""

    id: str
    """The suffix of each stored caller's name. It is empty for tasks older than this table."""
    copy_suffix: str = ""
    """A suffix that is empty in the flow's first database, and differs in each copy of that."""


@dataclass(frozen=True)
class _Row:
    tenant: Tenant
    key: str
    """The key by which a card finds the row. It changes when the card gains an id."""
    stored_as: str
    """The value of FLOW_STORED_AS that selects the row. It never changes."""
    name: str
    """The card's name at the last start. Empty if the row is known only by FLOW_STORED_AS."""
    owns_database: bool


async def register_flow(database: Database, flow: Identity) -> Tenant:
    """Find the flow's row, or add one. If another process changes it first, look again."""
    site, tenant = await database.call(database.physical_id), None
    while not tenant:
        rows = await _read(database, site)
        if row := _row_of(flow, rows):
            tenant = await _update(database, flow, row)
        else:
            tenant = await _add(database, flow, site, rows)
    return tenant


async def find_flow(database: Database, flow: Identity) -> Tenant | None:
    """Return the tenant whose tasks `register_flow` would give the flow, and change nothing."""
    rows = await _read(database, await database.call(database.physical_id))
    if row := _row_of(flow, rows):
        return row.tenant
    return Tenant("") if _may_inherit(flow) and await _has_unclaimed_tasks(database, rows) else None


def _row_of(flow: Identity, rows: list[_Row]) -> _Row | None:
    return _row_by_stored_as(flow.stored_as, rows) if flow.stored_as else _row_by_card(flow, rows)


def _row_by_stored_as(stored_as: str, rows: list[_Row]) -> _Row | None:
    """Return the row that a value of FLOW_STORED_AS selects."""
    found = [row for row in rows if row.stored_as == stored_as]
    found += [row for row in rows if row.key in (stored_as, ID_KEY + stored_as)]
    return found[0] if found else None


def _row_by_card(flow: Identity, rows: list[_Row]) -> _Row | None:
    """Return the row of a flow that has no FLOW_STORED_AS."""
    by_key = {row.key: row for row in rows}
    if known := by_key.get(_key(flow)):
        if flow.id and known.name != flow.name and not flow.owns_database:
            raise _renamed_or_copied(flow, known)
        return known
    if flow.id in by_key and not by_key[flow.id].name:
        return by_key[flow.id]  # The flow's former FLOW_STORED_AS has become its id.
    if flow.name in by_key and _may_inherit(flow):
        return by_key[flow.name]  # The flow's card has gained an id.
    owners = [row for row in rows if row.owns_database]
    return owners[0] if flow.owns_database and len(owners) == 1 else None


def _key(flow: Identity) -> str:
    return flow.stored_as or (ID_KEY + flow.id if flow.id else flow.name)


def _may_inherit(flow: Identity) -> bool:
    """Return whether tasks that were stored with no id can be this flow's."""
    return flow.owns_database or not (flow.stored_as or flow.id or "").startswith(NEW_ID_PREFIX)


async def _read(database: Database, site: str) -> list[_Row]:
    sql = "SELECT id, site, name, origin, holder FROM flow_flows ORDER BY id"
    stored, rows = await database.query(sql), []
    has_one_card = sum(bool(origin) for *_, origin, _ in stored) == 1
    for tenant_id, first_site, key, origin, holder in stored:
        tenant = Tenant(tenant_id, "" if first_site == site else f"~{site}")
        if holder:  # Written by 0.1, which left `origin` empty under FLOW_STORED_AS.
            name = key if origin else ""
            rows.append(_Row(tenant, key, key, name, bool(name) and has_one_card))
        else:
            fields = json.loads(origin)
            rows.append(_Row(tenant, key, *(fields[each] for each in _JSON_FIELDS)))
    return rows


async def _update(database: Database, flow: Identity, row: _Row) -> Tenant | None:
    """Record the card as it is now. Return None if the row's key has changed since it was read."""
    card = replace(flow, stored_as=None)
    if flow.stored_as and not (flow.id and row.key == _key(card)):
        return row.tenant  # The setting chose a row that is not this card's to change.
    new = replace(row, key=_key(card), name=flow.name, owns_database=flow.owns_database)
    sql = """UPDATE flow_flows
             SET name = ?, origin = ?, machine = '', path = '', holder = '', seen = ?
             WHERE id = ? AND name = ? RETURNING id"""
    values = (new.key, _origin(new), now(), row.tenant.id, row.key)
    if not await database.query(sql, *values, durable=new != row):
        return None
    if row.name not in ("", new.name):
        log.info("%r is now %r, and keeps its tasks", row.name, new.name)
    elif row.key != new.key:
        log.info("%r has a new id, and keeps its tasks", new.name)
    return row.tenant


async def _add(database: Database, flow: Identity, site: str, others: list[_Row]) -> Tenant | None:
    """Add the flow's row. Return None if another process has taken its key or its tenant id."""
    has_unclaimed = await _has_unclaimed_tasks(database, others)
    inherits = has_unclaimed and _may_inherit(flow)
    suffix = f"@{secrets.token_hex(4)}"
    # The name is stripped, or FLOW_STORED_AS, which is stripped too, could never match it.
    stored_as = flow.stored_as or flow.id or flow.name.strip()
    row = _Row(
        Tenant("" if inherits else suffix),
        _key(flow),
        stored_as + suffix if _row_by_stored_as(stored_as, others) else stored_as,
        "" if flow.stored_as else flow.name,
        flow.owns_database,
    )
    sql = "INSERT INTO flow_flows VALUES (?, ?, ?, ?, '', '', '', ?) RETURNING id"
    values = (row.tenant.id, site, row.key, _origin(row), now())
    if not await database.query(sql, *values, durable=True):
        return None
    if not inherits:
        _warn_of_others(flow, others, has_unclaimed)
    return row.tenant


async def _has_unclaimed_tasks(database: Database, rows: list[_Row]) -> bool:
    """Return whether there are tasks from before this table existed, which no flow owns yet."""
    if any(not row.tenant.id for row in rows):
        return False
    sql = "SELECT 1 FROM flow_runs WHERE caller NOT LIKE ? LIMIT 1"
    return bool(await database.query(sql, "%@%"))


def _origin(row: _Row) -> str:
    return stored_json({each: getattr(row, each) for each in _JSON_FIELDS})


def _warn_of_others(flow: Identity, others: list[_Row], has_unclaimed: bool) -> None:
    choices = sorted(f"{_setting(row.stored_as)} for {row.name or row.key!r}" for row in others)
    if has_unclaimed:
        choices.append(f"{_setting(flow.name)} for the flow of an earlier fanflow")
    if choices:
        log.warning(
            "%r starts with no tasks, on a database that it shares. "
            "If another flow's tasks there are its own, set %s",
            flow.name,
            ", or ".join(choices),
        )


def _renamed_or_copied(flow: Identity, known: _Row) -> FlowError:
    return FlowError(
        f'"{flow.name}" has the id that its database knows as "{known.name}": '
        "was that flow renamed, or is this a copy of it?",
        code="UNKNOWN_FLOW",
        hint=f"if it was renamed, start it once with {_setting(known.stored_as)}; "
        f'if it is a copy, write id="{NEW_ID_PREFIX}{secrets.token_hex(8)}" in its Card',
    )


def _setting(stored_as: str) -> str:
    return f"FLOW_STORED_AS={json.dumps(stored_as, ensure_ascii=False)}"
