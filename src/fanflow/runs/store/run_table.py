"""The table of runs. `body` holds a Run, and the other columns are there to find it by."""

import json
from dataclasses import replace

from pydantic import TypeAdapter

from fanflow.runs.run import ACTIVE, Run, Selection, is_id, now
from fanflow.runs.store.database import Database
from fanflow.runs.store.notifier import Changes

_HOLDS_THREAD = "state IN ('working', 'cancelling', 'paused')"

RUN_TABLE = (
    """CREATE TABLE IF NOT EXISTS flow_runs (
        id TEXT PRIMARY KEY,
        caller TEXT NOT NULL,
        thread TEXT NOT NULL,
        created BIGINT NOT NULL,
        state TEXT NOT NULL,
        holder TEXT NOT NULL,
        revision INTEGER NOT NULL,
        updated BIGINT NOT NULL,
        body TEXT NOT NULL
    )""",
    "CREATE INDEX IF NOT EXISTS flow_runs_by_caller ON flow_runs (caller, updated)",
    "CREATE INDEX IF NOT EXISTS flow_runs_by_thread ON flow_runs (thread, created)",
    "CREATE INDEX IF NOT EXISTS flow_runs_by_state ON flow_runs (state, updated)",
    # This is what keeps a conversation to one run at a time, across processes and machines.
    f"CREATE UNIQUE INDEX IF NOT EXISTS flow_one_turn ON flow_runs (thread) WHERE {_HOLDS_THREAD}",
)

_RUN = TypeAdapter(Run)


class Runs:
    def __init__(self, database: Database, changes: Changes) -> None:
        self._query = database.query
        self._changes = changes

    async def add(self, run: Run) -> Run:
        sql = "INSERT INTO flow_runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
        fixed = (run.id, run.caller, run.thread, run.created)
        await self._query(sql, *fixed, *_changing(run), durable=True)
        return run

    async def save(self, run: Run, *, durable: bool = True) -> Run | None:
        """Store a changed run, unless someone else has changed it since it was read."""
        saved = replace(run, revision=run.revision + 1, updated=now())
        sql = """UPDATE flow_runs SET state = ?, holder = ?, revision = ?, updated = ?, body = ?
                 WHERE id = ? AND revision = ? RETURNING id"""
        if not await self._query(sql, *_changing(saved), run.id, run.revision, durable=durable):
            return None
        self._changes.tell(run.id, revision=saved.revision)
        return saved

    async def get(self, run_id: str) -> Run | None:
        return await self._first("id = ?", run_id) if is_id(run_id) else None

    async def latest(self, run: Run) -> Run:
        """One that retention has removed meanwhile is given as cancelled."""
        return await self.get(run.id) or run.cancelled()

    async def ahead_of(self, run: Run) -> Run | None:
        """The run that has to end before this one can have its run in the conversation."""
        return await self._first(
            f"""thread = ? AND id != ?
                AND ({_HOLDS_THREAD} OR (state = 'submitted' AND created < ?))
                ORDER BY created DESC""",
            *(run.thread, run.id, run.created),
        )

    async def newest(
        self, selection: Selection, limit: int, before: tuple[int, str] | None = None
    ) -> list[Run]:
        """The last to have changed come first. `before` is the `updated` and `id` to go on from."""
        sql, *values = _condition(selection)
        sql += " AND (updated, id) < (?, ?)" if before else ""
        sql += " ORDER BY updated DESC, id DESC"
        return await self._where(sql, *values, *(before or ()), limit=limit)

    async def count(self, selection: Selection) -> int:
        sql, *values = _condition(selection)
        return int(
            (await self._query(f"SELECT count(*) FROM flow_runs WHERE {sql}", *values))[0][0]
        )

    async def holders(self) -> dict[str, str]:
        """Who holds each active run, by its id, newest first."""
        sql = f"SELECT id, holder FROM flow_runs WHERE state IN {ACTIVE} ORDER BY created DESC"
        return dict(await self._query(sql))

    async def _first(self, condition: str, *values: object) -> Run | None:
        return next(iter(await self._where(condition, *values, limit=1)), None)

    async def _where(self, condition: str, *values: object, limit: int) -> list[Run]:
        sql = f"""SELECT body, (SELECT nodes FROM flow_usage WHERE run = id)
                  FROM flow_runs WHERE {condition} LIMIT {limit}"""
        return [
            _RUN.validate_python(json.loads(body) | {"usage": json.loads(usage or "{}")})
            for body, usage in await self._query(sql, *values)
        ]


def _condition(selection: Selection) -> tuple[str, *tuple[object, ...]]:
    states = ", ".join(map(repr, selection.states)) or "NULL"
    sql = f"state IN ({states}) AND caller = ? AND updated >= ?"
    if selection.thread:
        return f"{sql} AND thread = ?", selection.caller, selection.since, selection.thread
    return sql, selection.caller, selection.since


def _changing(run: Run) -> tuple[object, ...]:
    body = {name: value for name, value in vars(run).items() if name != "usage"}
    return run.state, run.holder, run.revision, run.updated, json.dumps(body, default=vars)
