"""What docs/architecture.md says of the code, beyond the layers that `lint-imports` checks."""

import graphlib
import re
import subprocess
import sys
from pathlib import Path

import grimp
import pytest

import fanflow
from fanflow.scaffold.catalog import TEMPLATE_ROOT, TEMPLATES

PACKAGE = Path(fanflow.__file__).parent
ROOT = Path(__file__).parents[1]
SOURCES = {path: path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py")}
ABOVE_THE_RUNTIME = {"cli", "dev", "graphfile", "runs", "scaffold", "server", "testing"}

A_WHOLE_FLOW = """
import sys
from langchain_core.language_models import GenericFakeChatModel
from fanflow import START, Agent, GraphBuilder, call_agent, call_llm, tagged

class Model(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self

def clock() -> str:
    "Tell the time."

async def agent(state):
    return tagged("agent", await call_agent("demo:echo", "one"))

async def model(state):
    return tagged("model", await call_llm(Agent(Model(messages=iter(["two"])), tools=[clock]), "?"))

builder = GraphBuilder().node("agent", agent).node("model", model)
builder.node("merge", lambda state: {}, node_kind="merge")
for name in ("agent", "model"):
    builder.edge(START, name).edge(name, "merge")
state = builder.edge("merge", "__end__").build().invoke({"messages": [("user", "hello")]})
print(*(message.text for message in state["messages"]))
print(*{name.split(".")[1] for name in sys.modules if name.startswith("fanflow.")})
"""


@pytest.mark.slow
def test_building_a_graph_and_calling_out_load_nothing_above_layer_2():
    printed = subprocess.check_output([sys.executable, "-c", A_WHOLE_FLOW], text=True)
    said, loaded = (line.split() for line in printed.splitlines())
    assert said == ["hello", "one", "two"]
    assert {"engine", "calls"} <= set(loaded)
    assert ABOVE_THE_RUNTIME.isdisjoint(loaded)


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("fanflow", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(SOURCES)


def test_no_code_names_a_template():
    named = re.compile("|".join(f"[\"']{name}[\"']" for name in TEMPLATES))
    shared = {path: path.read_text("utf-8") for path in TEMPLATE_ROOT.rglob("*.jinja")}
    assert [path for path, source in (SOURCES | shared).items() if named.search(source)] == []


def test_every_file_that_the_tour_names_is_there():
    tour = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    paths = set(re.findall(r"`([a-z_.]+/[\w./]*)`", tour))
    assert len(paths) > 40
    assert [p for p in paths if not ((PACKAGE / p).exists() or (ROOT / p).exists())] == []
