"""Checkpoints in PostgreSQL, where each value of the state is a row of its own: a blob."""

from dataclasses import dataclass
from typing import Any

import psycopg
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

Connection = psycopg.Connection[Any]

PRUNE = """
    WITH steps AS (
        DELETE FROM checkpoints WHERE {scope} AND checkpoint_id < :checkpoint_id
    ), writes AS (
        DELETE FROM checkpoint_writes WHERE {scope} AND checkpoint_id < :checkpoint_id
        RETURNING pg_column_size(blob) AS size
    ), blobs AS (
        DELETE FROM checkpoint_blobs WHERE {scope} AND (checkpoint_ns, channel, version) NOT IN (
            SELECT checkpoint_ns, key, value
            FROM checkpoints, jsonb_each_text(checkpoint -> 'channel_versions')
            WHERE {scope} AND checkpoint_id >= :checkpoint_id
        ) RETURNING pg_column_size(blob) AS size
    )
    SELECT coalesce(sum(size), 0) FROM (TABLE writes UNION ALL TABLE blobs) AS freed"""
VACUUM = "VACUUM (SKIP_LOCKED) checkpoints, checkpoint_writes, checkpoint_blobs"
# Both in bytes. A run waits for its vacuum, so a larger table is left to autovacuum.
LEAST_TO_VACUUM = 2**19
LARGEST_TO_VACUUM = 2**28


class Waste:
    """What pruning has freed. A long conversation would outrun autovacuum, and bloat the files."""

    def __init__(self) -> None:
        self._bytes = 0
        self._enough: float = LEAST_TO_VACUUM

    def add(self, freed: int, connection: Connection) -> None:
        """For a role that does not own the tables, VACUUM does nothing."""
        self._bytes += freed
        if self._bytes <= self._enough:
            return
        [(size,)] = connection.execute("SELECT pg_total_relation_size('checkpoint_blobs')")
        self._enough = max(LEAST_TO_VACUUM, size / 4)
        if self._bytes > self._enough:
            self._bytes = 0
            if size < LARGEST_TO_VACUUM:
                connection.execute(VACUUM)


@dataclass(frozen=True)
class _Blob:
    value: str | float


class _Unwrapping(JsonPlusSerializer):
    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return super().dumps_typed(obj.value if isinstance(obj, _Blob) else obj)


_SERIALIZER = _Unwrapping()


class WholeSaver(PostgresSaver):
    """LangGraph's puts texts and floats in JSONB, which refuses NUL, a lone surrogate and NaN."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection, serde=_SERIALIZER)

    def put(self, config: RunnableConfig, checkpoint: Checkpoint, *rest: Any) -> RunnableConfig:
        values = {
            key: _Blob(value) if isinstance(value, str | float) else value
            for key, value in checkpoint["channel_values"].items()
        }
        return super().put(config, {**checkpoint, "channel_values": values}, *rest)
