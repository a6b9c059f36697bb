"""An empty database of either kind, which a test can look into and take away."""

import resource
import sqlite3
import uuid
from contextlib import closing, contextmanager

import psycopg


class SqliteFile:
    checkpoint_tables = ("checkpoints", "writes")

    def __init__(self, path):
        self.path = path
        self.url = f"sqlite:///{path}"

    def query(self, sql):
        with closing(sqlite3.connect(self.path, timeout=60)) as connection, connection:
            return connection.execute(sql).fetchall()

    @contextmanager
    def outage(self, server):
        """As on a full disk, the system refuses the server's writes to any file but a small one."""
        limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (16_000, limits[1]))
        yield
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)


class PostgresDatabase:
    checkpoint_tables = ("checkpoints", "checkpoint_writes", "checkpoint_blobs")

    def __init__(self, server_url, *, copy_of=None):
        self._name = f"test_{uuid.uuid4().hex}"
        self._admin = f"{server_url}/postgres"
        self.url = f"{server_url}/{self._name}"
        template = copy_of._name if copy_of else "DEFAULT"
        _execute(self._admin, f"CREATE DATABASE {self._name} TEMPLATE {template}")

    def query(self, sql):
        return _execute(self.url, sql)

    def drop_connections(self):
        sessions = f"pg_stat_activity WHERE datname = '{self._name}'"
        _execute(self._admin, f"SELECT pg_terminate_backend(pid, 30000) FROM {sessions}")

    @contextmanager
    def outage(self, server):
        _execute(self._admin, f"ALTER DATABASE {self._name} ALLOW_CONNECTIONS false")
        self.drop_connections()
        yield
        _execute(self._admin, f"ALTER DATABASE {self._name} ALLOW_CONNECTIONS true")

    def set_read_only(self, is_on):
        """For new connections. Those that are open stay as they are."""
        setting = f"default_transaction_read_only = {is_on}"
        _execute(self._admin, f"ALTER DATABASE {self._name} SET {setting}")


def _execute(url, sql):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else []
