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
    WITH steps AS (DELETE FROM checkpoints WHERE {scope} AND checkpoint_id < :checkpoint_id),
    writes AS (DELETE FROM checkpoint_writes WHERE {scope} AND checkpoint_id < :checkpoint_id)
    DELETE FROM checkpoint_blobs WHERE {scope} AND (checkpoint_ns, channel, version) NOT IN (
        SELECT checkpoint_ns, key, value
        FROM checkpoints, jsonb_each_text(checkpoint -> 'channel_versions')
        WHERE {scope} AND checkpoint_id >= :checkpoint_id
    )"""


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
