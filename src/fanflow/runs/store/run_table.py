"""The table of runs. `body` holds a Run, and the other columns are there to find it by."""

import json
from dataclasses import replace
from typing import NamedTuple

from pydantic import TypeAdapter

from fanflow.runs.run import ACTIVE, FINISHED, RETRY_WINDOW, Run, RunFilter, is_id, now, thread_of
from fanflow.runs.store.database import Database, Row, stored_json
from fanflow.runs.store.notifier import ChangeNotifier

FINISHED_BEFORE = f"state IN {FINISHED} AND updated < ?"
_HOLDS_THREAD = "state IN ('working', 'cancelling', 'paused')"
_AHEAD = f"thread = ? AND id != ? AND ({_HOLDS_THREAD} OR (state = 'submitted' AND created < ?))"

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
# `receipt` is a request's idempotency key.
IDEMPOTENCY_TABLE = (
    "CREATE TABLE IF NOT EXISTS flow_receipts (receipt TEXT PRIMARY KEY, run TEXT NOT NULL)",
)

_RUN = TypeAdapter(Run)


class ActiveRun(NamedTuple):
    """The few columns of an active run that recovery and the limit on runs need."""

    id: str
    holder: str
    thread: str
    updated: int


class RunTable:
    """Reads and writes one flow's runs.

    `flow` is the flow's tenant id, which is appended to each name in the column `caller`.
    """

    def __init__(self, database: Database, changes: ChangeNotifier, flow: str) -> None:
        self.flow = flow
        self._in_this_flow = ("caller LIKE ?", f"%{flow}") if flow else ("caller NOT LIKE ?", "%@%")
        self._database, self._query = database, database.query
        self._changes = changes

    async def add(self, run: Run, idempotency_key: str, *, takes_key: bool = False) -> Run | None:
        """Store a new run, or return None if a run in its retry window already has this key.

        Two requests that claim the key at once get the same run id, so only one is inserted. With
        `takes_key`, the run is stored in any case, and the key becomes its own.
        """
        claim = f"""INSERT INTO flow_receipts VALUES (?, ?) ON CONFLICT (receipt) DO UPDATE
                    SET run = CASE WHEN {takes_key} OR EXISTS (
                        SELECT 1 FROM flow_runs
                        WHERE id = flow_receipts.run AND state NOT IN {ACTIVE} AND updated < ?
                    ) THEN excluded.run ELSE flow_receipts.run END RETURNING run"""
        insert = "INSERT INTO flow_runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id"

        def store() -> Run | None:
            cutoff = now() - RETRY_WINDOW
            [(run_id,)] = self._database.execute(claim, (idempotency_key, run.id, cutoff))
            new = run if run_id == run.id else replace(run, id=run_id)
            fixed = (new.id, new.caller + new.flow, new.thread, new.created)
            return new if self._database.execute(insert, (*fixed, *_mutable_columns(new))) else None

        return await self._database.call(store, durable=True)

    async def get_by_key(self, idempotency_key: str) -> Run | None:
        """Return the run that a request with this key started."""
        condition = "id = (SELECT run FROM flow_receipts WHERE receipt = ?)"
        return await self._first(condition, idempotency_key)

    async def remove_unused_keys(self) -> None:
        """Delete the idempotency keys of the runs that have been removed."""
        sql = "DELETE FROM flow_receipts WHERE NOT EXISTS (SELECT 1 FROM flow_runs WHERE id = run)"
        await self._query(sql)

    async def save(self, run: Run, *, durable: bool = True) -> Run | None:
        """Store a changed run, or return None if someone else has changed it since it was read."""
        return await self._save_if(run, "TRUE", durable=durable)

    async def save_if_next(self, run: Run) -> Run | None:
        """Like `save`, but also return None if another run is ahead of it in its conversation."""
        condition = f"NOT EXISTS (SELECT 1 FROM flow_runs WHERE {_AHEAD})"
        return await self._save_if(run, condition, run.thread, run.id, run.created, durable=False)

    async def _save_if(
        self, run: Run, condition: str, *values: object, durable: bool
    ) -> Run | None:
        saved = replace(run, revision=run.revision + 1, updated=now())
        sql = f"""UPDATE flow_runs SET state = ?, holder = ?, revision = ?, updated = ?, body = ?
                  WHERE id = ? AND revision = ? AND {condition} RETURNING id"""
        values = (*_mutable_columns(saved), run.id, run.revision, *values)
        if not await self._query(sql, *values, durable=durable):
            return None
        self._changes.notify_saved(saved)
        return saved

    async def get(self, run_id: str) -> Run | None:
        """Return this flow's run with that id, if there is one."""
        condition, pattern = self._in_this_flow
        return (
            await self._first(f"id = ? AND {condition}", run_id, pattern) if is_id(run_id) else None
        )

    async def exists(self, run_id: str) -> bool:
        """Return whether any flow in the database has a run with this id."""
        return bool(await self._query("SELECT 1 FROM flow_runs WHERE id = ?", run_id))

    async def latest(self, run: Run) -> Run:
        """Read the run again. If it has expired and been removed, return it as cancelled."""
        return await self.get(run.id) or run.cancelled()

    async def ahead_of(self, run: Run) -> Run | None:
        """Return a run that must end before this one can have its turn in the conversation."""
        return await self._first(f"{_AHEAD} ORDER BY created DESC", run.thread, run.id, run.created)

    async def newest(
        self, wanted: RunFilter, limit: int, before: tuple[int, str] | None = None
    ) -> list[Run]:
        """Return runs, last updated first. `before` has the `updated` and `id` of the last seen."""
        sql, *values = self._condition(wanted)
        sql += " AND (updated, id) < (?, ?)" if before else ""
        sql += " ORDER BY updated DESC, id DESC"
        return await self._where(sql, *values, *(before or ()), limit=limit)

    async def count(self, wanted: RunFilter) -> int:
        """Return how many runs match the filter."""
        sql, *values = self._condition(wanted)
        return int(
            (await self._query(f"SELECT count(*) FROM flow_runs WHERE {sql}", *values))[0][0]
        )

    async def active(self) -> list[ActiveRun]:
        """Return the flow's active runs, newest first."""
        condition, pattern = self._in_this_flow
        sql = f"""SELECT id, holder, thread, updated FROM flow_runs
                  WHERE state IN {ACTIVE} AND {condition} ORDER BY created DESC"""
        return [ActiveRun(*row) for row in await self._query(sql, pattern)]

    async def first_turns(self, limit: int) -> list[str]:
        """Return the ids of the latest runs, of any caller, that began a conversation."""
        condition, pattern = self._in_this_flow
        sql = f"""SELECT id FROM flow_runs AS run WHERE {condition} AND NOT EXISTS (
                      SELECT 1 FROM flow_runs WHERE thread = run.thread AND created < run.created
                  ) ORDER BY created DESC, id LIMIT {limit}"""
        return [run_id for (run_id,) in await self._query(sql, pattern)]

    async def finished_before(self, moment: int, limit: int) -> list[Row]:
        """Return the id and thread of each run that finished before `moment`."""
        condition, pattern = self._in_this_flow
        sql = f"""SELECT id, thread FROM flow_runs
                  WHERE {FINISHED_BEFORE} AND {condition} LIMIT {limit}"""
        return await self._query(sql, moment, pattern)

    async def _first(self, condition: str, *values: object) -> Run | None:
        return next(iter(await self._where(condition, *values, limit=1)), None)

    async def _where(self, condition: str, *values: object, limit: int) -> list[Run]:
        sql = f"""SELECT body, (SELECT nodes FROM flow_usage WHERE run = id)
                  FROM flow_runs WHERE {condition} LIMIT {limit}"""
        return [
            _RUN.validate_python(
                json.loads(body) | {"usage": json.loads(usage or "{}"), "flow": self.flow}
            )
            for body, usage in await self._query(sql, *values)
        ]

    def _condition(self, wanted: RunFilter) -> tuple[str, *tuple[object, ...]]:
        states = ", ".join(map(repr, wanted.states)) or "NULL"
        caller = wanted.caller + self.flow
        if wanted.conversation is None:
            return f"state IN ({states}) AND caller = ? AND updated >= ?", caller, wanted.since
        # A thread implies its caller. `|| ''` keeps the planner from scanning the index on state.
        sql = f"thread = ? AND state || '' IN ({states}) AND updated >= ?"
        return sql, thread_of(caller, wanted.conversation), wanted.since


def _mutable_columns(run: Run) -> tuple[object, ...]:
    body = {name: value for name, value in vars(run).items() if name not in ("usage", "flow")}
    return run.state, run.holder, run.revision, run.updated, stored_json(body)
