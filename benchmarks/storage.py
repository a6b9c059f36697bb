"""The size of a database after a long conversation, many items, or one large answer.

PostgreSQL is measured too if FANFLOW_TEST_POSTGRES names a server, as it does for the tests.
"""

import asyncio
import logging
import os
import random
import string
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import psycopg

import fanflow
from benchmarks.figures import Figure
from fanflow.server.app import FlowApp

ANSWER_BYTES = 2_000
MAX_RATIO = 12

Database = Callable[[], AbstractContextManager[tuple[str, Callable[[], int]]]]
"""Creates a database, and gives its URL and a function that returns its size in bytes."""


class Numbers(fanflow.FlowState, total=False):
    item: int


def measure() -> Iterator[Figure]:
    logging.disable(logging.INFO)  # Three lines a request would bury the table.
    yield from _figures("SQLite", _sqlite)
    if "FANFLOW_TEST_POSTGRES" in os.environ:
        yield from _figures("PostgreSQL", _postgres)


def _figures(name: str, database: Database) -> Iterator[Figure]:
    for work, many, size in (("turns", 200, _after_turns), ("items", 3_000, _after_items)):
        (large, text), (small, _) = size(database, many), size(database, many // 10)
        yield Figure(
            f"{name}, {many:,} {work}", "MB", large, small, f"{many // 10} {work}", MAX_RATIO
        )
        yield Figure("The same", "MB", large, text, "the text", MAX_RATIO)
    sizes = _after_turns(database, 1, answer=10**6)
    yield Figure(f"{name}, answers of 1 MB", "MB", *sizes, "the text", MAX_RATIO)


def _after_turns(database: Database, turns: int, answer: int = ANSWER_BYTES) -> tuple[float, float]:
    builder = _merging()
    for name in "ab":
        builder.node(name, _says(name, answer)).edge(fanflow.START, name).edge(name, "merge")
    return _megabytes(database, builder.build(), turns), turns * 2 * answer / 1e6


def _after_items(database: Database, items: int) -> tuple[float, float]:
    builder = _merging().node("worker", _says("worker", ANSWER_BYTES)).edge("worker", "merge")
    builder.fan_out(fanflow.START, lambda state: list(range(items)), "worker")
    return _megabytes(database, builder.build(), 1), items * ANSWER_BYTES / 1e6


def _merging() -> fanflow.GraphBuilder:
    async def merge(state: Numbers) -> fanflow.Update:
        return fanflow.merge_results(fanflow.branch_results(state))

    builder = fanflow.GraphBuilder(Numbers).node("merge", merge, node_kind="merge")
    return builder.edge("merge", fanflow.END)


def _says(source: str, length: int) -> object:
    letters = random.Random(source)  # PostgreSQL cannot compress random letters.

    async def node(state: Numbers) -> fanflow.Update:
        return fanflow.tagged(source, "".join(letters.choices(string.ascii_letters, k=length)))

    return node


def _megabytes(database: Database, graph: fanflow.FlowGraph, turns: int) -> float:
    with database() as (url, size):
        asyncio.run(_converse(graph, url, turns))
        return size() / 1e6


async def _converse(graph: fanflow.FlowGraph, url: str, turns: int) -> None:
    settings = fanflow.Settings(database_url=url)
    app = FlowApp(lambda settings: graph, fanflow.Card("flow", "Talks."), settings)
    options = {"base_url": "http://localhost", "headers": {"A2A-Version": "1.0"}}
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), **options) as http:
        for turn in range(turns):
            ids = {"messageId": str(turn), "contextId": "one"}
            message = {**ids, "role": "ROLE_USER", "parts": [{"text": "go on"}]}
            reply = await http.post("/message:send", json={"message": message})
            assert reply.json()["task"]["status"]["state"] == "TASK_STATE_COMPLETED", reply.text


@contextmanager
def _sqlite() -> Iterator[tuple[str, Callable[[], int]]]:
    with TemporaryDirectory() as folder:
        files = Path(folder).iterdir
        yield f"sqlite:///{folder}/flow.db", lambda: sum(each.stat().st_size for each in files())


@contextmanager
def _postgres() -> Iterator[tuple[str, Callable[[], int]]]:
    server, name = os.environ["FANFLOW_TEST_POSTGRES"], f"benchmark_{uuid.uuid4().hex}"

    def size() -> int:
        with psycopg.connect(f"{server}/{name}", autocommit=True) as connection:
            sql = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
            return int(connection.execute(sql).fetchall()[0][0])

    with psycopg.connect(f"{server}/postgres", autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        try:
            yield f"{server}/{name}", size
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
