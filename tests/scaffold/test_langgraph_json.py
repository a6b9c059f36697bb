"""A project under LangGraph's own server, which refuses blocking calls."""

import json
import shutil

import httpx
import pytest

from tests.support import models
from tests.support.agents import nobody_listening, sdk_agent
from tests.support.installing import copy_of_checkout, environment, install, started
from tests.support.mcp_server import COMMAND, over_http
from tests.support.projects import create
from tests.support.scripted import scripted_in_thread

pytestmark = [pytest.mark.services, pytest.mark.timeout(900)]

QUIET = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "1"}
GRAPH_FILE = """
id: g
nodes: [{id: a, kind: agent, agent: "demo:echo"}]
edges: [{from: a, to: finalize}]
finalize: {artifact: answer.md}
"""
WITH_SETTINGS = """
from fanflow import Settings
from app.graph import build_graph

def graph():
    return build_graph(Settings())
"""


def test_build_graph_and_every_kind_of_branch_run_under_langgraph_dev(tmp_path):
    source = f"{copy_of_checkout(tmp_path / 'source')}[mcp]"
    flow = install(source, tmp_path / "env", "langgraph-cli[inmem]", "langchain-openai")
    with nobody_listening() as url:
        port = url.rpartition(":")[2]
    with sdk_agent() as agent, scripted_in_thread() as model, over_http() as tools:
        model.on(models.CHAT, models.says("from the model"))
        branches = {
            "demo": "demo:echo",
            "agent": agent.url,
            "listed": "team/agent",
            "model": "openai:tiny",
            "own": "python:",
            "by_url": f"mcp:shout@{tools}",
            "by_command": f"mcp:shout@{' '.join(COMMAND)}",
        }
        options = (f"--branch={name}={callee}" for name, callee in branches.items())
        project = create(tmp_path / "p", *options, f"--base-url=model={model.url}")
        research = create(tmp_path / "r", "--template=research", "--package=research")
        (shutil.move(research / "research", project / "research") / "graph.yaml").write_text(
            GRAPH_FILE
        )
        (project / "agents.yaml").write_text(f"team/agent: {agent.url}\n")
        (project / ".env").write_text("FLOW_REGISTRY_HOST=agents.yaml\n")
        (project / "wrapped.py").write_text(WITH_SETTINGS)
        graphs = {
            "python": "./app/graph.py:build_graph",
            "file": "./research/graph.py:build_graph",
            "wrapped": "./wrapped.py:graph",
        }
        (project / "langgraph.json").write_text(
            json.dumps({"dependencies": ["."], "graphs": graphs})
        )
        command = [
            flow.with_name("langgraph"),
            "dev",
            "--no-browser",
            "--no-reload",
            "--port",
            port,
        ]

        with started(
            *command, saying="Starting 1 background", cwd=project, env=environment(**QUIET)
        ):
            ask = {"input": {"messages": [{"role": "user", "content": "hi there"}]}}
            client = httpx.Client(transport=httpx.HTTPTransport(retries=8), timeout=120)
            states = {
                name: client.post(f"{url}/runs/wait", json={"assistant_id": name, **ask}).json()
                for name in graphs
            }

    assert all("output" in state for state in states.values()), states
    for name in ("python", "wrapped"):
        data = states[name]["output"]["output_data"]
        assert (data["errors"], list(data["results"])) == ({}, list(branches))
    assert states["file"]["output"]["output_text"] == "hi there"
