"""The scripted flow, served from a thread, or as a project whose commands are real processes."""

import multiprocessing
import os
import re
import socket
import sys
import threading
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from fanflow import Settings
from fanflow.calls.preload import A2A_MODULES
from fanflow.server.app import FlowApp
from tests.support.agents import listening, url_of
from tests.support.callers import Caller
from tests.support.flows import CARD, Stage, until

GRAPH = """\
from tests.support.flows import Stage

build_graph = Stage("stage").build_graph
"""

# Forked from a process that has the runtime imported, a command starts in a tenth of the time.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    [
        "fanflow.cli.conversation",
        "fanflow.cli.main",
        "fanflow.engine.builder",
        "fanflow.runs.store.sqlite",
        "fanflow.server.app",
        "fanflow.server.listen",
        "tests.support.servers",
        *A2A_MODULES,
    ]
)


@contextmanager
def served(build_graph, *, card=CARD, local_routes=None, **settings):
    settings = Settings(**{"database_url": "memory", "drain_seconds": 0, **settings})
    with running(FlowApp(build_graph, card, settings, local_routes=local_routes)) as caller:
        yield caller


@contextmanager
def running(app, listener=None):
    with listener or listening() as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="on", ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            until(lambda: server.started or not thread.is_alive())
            assert server.started
            yield Caller(url_of(listener)) if listener.family != socket.AF_UNIX else None
        finally:
            server.should_exit = True
            thread.join(60)


@dataclass
class Command:
    process: multiprocessing.Process
    files: Path

    @property
    def out(self):
        return self.files.with_suffix(".out").read_text("utf-8")

    @property
    def err(self):
        return self.files.with_suffix(".err").read_text("utf-8")

    @property
    def status(self):
        """Waits for it to end."""
        self.process.join(120)
        return self.process.exitcode

    def says(self, pattern):
        until(lambda: re.search(pattern, self.err) or not self.process.is_alive())
        match = re.search(pattern, self.err)
        assert match, self.err
        return match

    def caller(self, key=None):
        return Caller(self.says(r"serving A2A at (\S+)\n")[1], key)

    def signal(self, number):
        os.kill(self.process.pid, number)

    def kill(self):
        self.process.kill()
        self.process.join()


class Project:
    def __init__(self, folder, **env):
        self.folder, self.env = folder, env
        self.stage = Stage(folder / "stage")
        self._commands = []
        (folder / "app").mkdir()
        self.write("app/graph.py", GRAPH)
        self.write("app/agent_card.py", "from tests.support.flows import CARD\n")

    def write(self, name, text):
        (self.folder / name).write_text(text, "utf-8")

    def rename(self, name):
        self.write("app/agent_card.py", f"from fanflow import Card\nCARD = Card({name!r}, 'Does.')")

    def start(self, *args, stdin=b"", without=(), **env):
        """Start `flow ARGS`, as if the packages in `without` were not installed."""
        files = self.folder / f"command-{uuid.uuid4()}"
        for suffix, content in ((".in", stdin), (".out", b""), (".err", b"")):
            files.with_suffix(suffix).write_bytes(content)
        process = _PROCESSES.Process(target=_flow, args=(args, self.env | env, files, without))
        process.start()
        self._commands.append(Command(process, files))
        return self._commands[-1]

    def flow(self, *args, **options):
        command = self.start(*args, **options)
        assert command.status is not None
        assert "Traceback" not in command.err, command.err
        return command

    def serve(self, **options):
        return self.start("serve", "--port", "0", **options)

    def close(self):
        for command in self._commands:
            command.kill()


def _flow(args, env, files, without):
    os.chdir(files.parent)
    os.environ.update(env)
    sys.dont_write_bytecode = True  # A test may rewrite a file within the second.
    sys.modules.update(dict.fromkeys(without))
    sys.stdin = files.with_suffix(".in").open()
    for number, suffix in ((1, ".out"), (2, ".err")):
        os.dup2(os.open(files.with_suffix(suffix), os.O_WRONLY | os.O_APPEND), number)
    sys.argv = ["flow", *args]

    from fanflow.cli.main import main

    main()
