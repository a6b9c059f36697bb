"""No branch is timed or hedged on an import: what its calls need is loaded before the first run."""

import json
from contextlib import closing

import pytest

from tests.support.agents import ROOT, sdk_agent
from tests.support.callers import answer_of
from tests.support.commands import flow
from tests.support.mcp_server import over_http
from tests.support.models import PATHS, whole_reply
from tests.support.scripted import scripted_in_thread
from tests.support.servers import Project

pytestmark = pytest.mark.slow

# Its answer lists the modules that were first imported during the call, and all loaded packages.
PROBE = """\
import json, os, sys
from fanflow import END, START, GraphBuilder
{imports}

def clock() -> str:
    "Tell the time."

URL = os.environ.get("URL")
CALLEE = {callee}

async def probe(state):
    before = set(sys.modules)
    await {call}
    new = [name for name in sys.modules.keys() - before if not name.startswith("encodings.")]
    return {{"output": json.dumps([new, [name.partition(".")[0] for name in before]])}}

def build_graph(settings):
    return GraphBuilder().node("probe", probe).edge(START, "probe").edge("probe", END).build()
"""
MODEL = {"imports": "from fanflow import Agent, call_llm", "call": "call_llm(CALLEE, 'hi')"}
HEAVY = {"anthropic", "genai_prices", "httpcore", "langchain", "mcp", "ollama", "openai"}

PARTLY_BROKEN = """\
import os
from fanflow import Agent, Join, Mcp, call_llm, call_tool, tagged
from tests.support.graphs import fan

URL = os.environ["URL"]
GOOD = Agent("tiny", provider="openai", base_url=URL)
NO_KEY = Agent("tiny", provider="openai", base_url=URL, key_env="UNSET_KEY")
NO_PACKAGE = Agent("tiny", provider="anthropic", base_url=URL)
SELF_CHECKING = Agent("tiny", base_url=URL, options={"validate_model_on_init": True})
COMMAND = Mcp(["touch", "started"])

def asking(name):
    async def ask(state):
        return tagged(name, await call_llm(globals()[name.upper()], "hi"))
    return ask

def build_graph(settings):
    branches = {name: asking(name) for name in ("good", "no_key", "no_package")}
    return fan(join=Join(require=1), **branches).build()
"""


@pytest.fixture
def project(tmp_path):
    with closing(Project(tmp_path)) as project:
        yield project


@pytest.fixture
def models():
    with scripted_in_thread() as server:
        for provider, path in PATHS.items():
            server.on(path, whole_reply(provider, "hello"))
        yield server


def probe(project, url="", **code):
    """Run the probe in a new interpreter, which has imported nothing yet."""
    project.write("app/graph.py", PROBE.format(**code))
    done = flow("run", "hi", cwd=project.folder, env={"URL": url, "PYTHONPATH": str(ROOT)})
    assert done.returncode == 0, done.stderr
    imported_during_call, loaded = json.loads(done.stdout)
    return imported_during_call, HEAVY.intersection(loaded)


@pytest.mark.parametrize(
    ("provider", "tools"), [("openai", "[clock]"), ("anthropic", "[]"), ("ollama", "[]")]
)
def test_a_models_first_call_imports_nothing(project, models, provider, tools):
    callee = f"Agent('tiny', provider={provider!r}, base_url=URL, tools={tools})"
    imported, loaded = probe(project, models.url, callee=callee, **MODEL)
    assert (imported, loaded & PATHS.keys()) == ([], {provider})
    assert {path: len(seen) for path, seen in models.seen.items()} == {PATHS[provider]: 1}


def test_an_agents_first_call_imports_nothing(project):
    code = {"imports": "from fanflow import call_agent", "call": "call_agent(CALLEE, 'hi')"}
    with sdk_agent() as agent:
        assert probe(project, agent.url, callee="URL", **code) == ([], {"httpcore"})


def test_a_tools_first_call_imports_nothing(project):
    imports, call = "from fanflow import Mcp, call_tool", "call_tool(CALLEE, 'shout', 'hi')"
    with over_http() as url:
        assert probe(project, url, imports=imports, callee="Mcp(URL)", call=call) == ([], {"mcp"})


def test_prices_are_loaded_for_a_model_that_may_have_a_list_price(project, models):
    callee = "Agent('tiny', provider='openai', base_url=URL.replace('http:', 'https:'))"
    code = {"imports": "from asyncio import sleep\nfrom fanflow import Agent", "call": "sleep(0)"}
    assert "genai_prices" in probe(project, models.url, callee=callee, **code)[1]
    assert models.connections == 0


def test_a_flow_that_names_no_callee_loads_none_of_it(project):
    code = {"imports": "from asyncio import sleep", "callee": "None", "call": "sleep(0)"}
    assert probe(project, **code) == ([], set())


def test_a_server_loads_it_too(project, models):
    callee = "Agent('tiny', provider='openai', base_url=URL)"
    project.write("app/graph.py", PROBE.format(callee=callee, **MODEL))
    imported, _ = json.loads(answer_of(project.serve(URL=models.url).caller().send("hi")))
    assert imported == []


def test_start_up_sends_nothing_and_what_is_missing_fails_only_its_branch(project, models):
    project.write("app/graph.py", PARTLY_BROKEN)
    caller = project.serve(URL=models.url, without=["langchain_anthropic"]).caller()
    assert (models.connections, (project.folder / "started").exists()) == (0, False)

    answer = answer_of(caller.send("hi"))
    assert "[good]\nhello" in answer
    assert "needs UNSET_KEY" in answer
    assert "needs the package langchain-anthropic" in answer
