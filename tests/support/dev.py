"""`flow dev` as a process of its own, and its app served from a thread."""

import os
import re
import signal
import subprocess
import tempfile
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import httpx

from fanflow import Settings
from fanflow.dev.app import DevApp
from fanflow.dev.guard import LocalOnly
from fanflow.dev.proxy import proxy_app
from tests.support.callers import Caller
from tests.support.commands import FLOW, child_process
from tests.support.flows import CARD, until
from tests.support.servers import running

ROOT = Path(__file__).parents[2]


@contextmanager
def served_locally(build_graph, card=CARD, **settings):
    app = DevApp(build_graph, card, Settings(**{"database_url": "memory", **settings}))
    with running(LocalOnly(app)) as child:
        outcome = replace(app.outcome, port=httpx.URL(child.url).port)
        with running(proxy_app(_NeverEdited(outcome))) as caller:
            caller.child = child
            yield caller


class _NeverEdited:
    """A supervisor, and its only child."""

    in_use = staticmethod(nullcontext)
    is_blocked = False

    def __init__(self, outcome):
        self.outcome = outcome

    def describe(self):
        state = {"state": "ready", "version": "1", "problems": [], "blocked": []}
        return {**self.outcome.description, **state}

    async def child_for_code(self):
        return self

    child_for_runs = child_for_code


class Dev:
    def __init__(self, process, log):
        self.process, self._log = process, log
        until(lambda: "/dev\n" in self.output or process.poll() is not None)
        address = re.search(r"open (\S+)/dev\n", self.output)
        assert address, self.output
        self.caller = Caller(address[1])

    @property
    def output(self):
        return self._log.read_text("utf-8")

    def flow(self):
        return self.caller.http.get("/dev/flow").json()

    def flow_once(self, condition=lambda flow: True):
        """The flow as the page is told of it, as soon as it has loaded and meets the condition."""
        return until(
            lambda: (flow := self.flow())["state"] != "loading" and condition(flow) and flow
        )

    def living(self):
        """The ids of all that it started, and its own."""
        table = subprocess.check_output(["ps", "-A", "-o", "pid=,pgid=,stat="], text=True)
        rows = map(str.split, table.splitlines())
        return {
            pid for pid, group, state in rows if int(group) == self.process.pid and state[0] != "Z"
        }

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)


@contextmanager
def flow_dev(folder, **env):
    env = {**os.environ, "PYTHONPATH": str(ROOT), **env}
    with (
        tempfile.NamedTemporaryFile() as log,
        child_process(
            [FLOW, "dev", "--port", "0"], cwd=folder, env=env, stdout=log, stderr=log
        ) as process,
    ):
        yield Dev(process, Path(log.name))
