"""MCP servers that are commands."""

import asyncio
import os
import signal
import sys
from contextlib import closing

import pytest

from fanflow import AgentError, Mcp, call_tool
from fanflow.calls.retry import may_be_accepted
from tests.support.flows import until
from tests.support.mcp_server import COMMAND, is_alive
from tests.support.projects import create
from tests.support.servers import Project

SERVER = Mcp(COMMAND, key_env="TOOLS_KEY")


async def said(*call):
    return (await call_tool(SERVER, *call))["output_text"]


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    monkeypatch.setenv("TOOLS_KEY", "its own")
    monkeypatch.setenv("OTHER_KEY", "another's")


@pytest.mark.slow
def test_one_process_takes_all_calls_at_once_and_ends_with_the_loop():
    async def calls():
        await asyncio.gather(*(said("meet", {"count": 30}) for _ in range(30)))
        return [await said("variable", name) for name in ("TOOLS_KEY", "OTHER_KEY")], await said(
            "pid"
        )

    variables, pid = asyncio.run(calls())

    assert variables == ["its own", "unset"]
    assert not is_alive(pid)


@pytest.mark.slow
async def test_a_server_that_died_is_started_again_but_its_call_is_not_repeated():
    first = await said("pid")
    os.kill(int(first), signal.SIGKILL)
    second = await said("pid")
    with pytest.raises(AgentError, match=r"the MCP server python\S* exited") as raised:
        await said("die")

    assert raised.value.may_be_accepted
    assert len({first, second, await said("pid")}) == 3


@pytest.mark.parametrize(
    ("command", "reason"),
    [(["no-such-program"], "there is no such program"), ([sys.executable, "-c", "1"], "exited")],
)
async def test_a_command_that_is_no_server_is_named(command, reason):
    with pytest.raises(AgentError, match=reason) as raised:
        await call_tool(Mcp(command), "shout", "hi")
    assert not may_be_accepted(raised.value)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run", "serve"])
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_not_even_a_stuck_server_or_its_child_outlives_the_flow(tmp_path, command, stop):
    file, branch = tmp_path / "pids", f"--branch=stuck=mcp:dig_in@{' '.join(COMMAND)}"
    with closing(Project(tmp_path, FLOW_DRAIN_SECONDS="0")) as project:
        project.folder = create(tmp_path / "p", branch, "--branch=echo")
        flow = project.start("run", str(file)) if command == "run" else project.serve()
        if command == "serve":
            flow.caller().start(str(file))
        pids = until(lambda: file.exists() and file.read_text()).split()
        assert all(map(is_alive, pids))

        flow.signal(stop)

        assert flow.status is not None
        until(lambda: not any(map(is_alive, pids)), 20)
        assert "Traceback" not in flow.err
