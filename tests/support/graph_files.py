"""Graph files for tests, and ways to vary and run them."""

from fanflow.errors import InvalidGraph
from fanflow.graphfile.read import read_text

TRIP = """\
id: trip
description: Plan a weekend away
state_schema:
  ideas: {type: list, merge: append_list}
  idea_count: {type: integer, merge: sum_int}
  plan: {type: string, merge: last_write}
defaults: {max_iterations: 2}
parallel_groups:
  - {id: scouts, branches: [food, sights], join: draft}
nodes:
  - {id: brief, kind: llm}
  - {id: food, kind: llm, writes_state: [ideas, idea_count]}
  - {id: sights, kind: llm, writes_state: [ideas, idea_count]}
  - {id: draft, kind: llm, reads_state: [ideas], writes_state: [plan]}
  - {id: critic, kind: judge, judge: {route_values: [good, again]}}
  - {id: redo, kind: llm}
edges:
  - {from: brief, to: food}
  - {from: brief, to: sights}
  - {from: food, to: draft}
  - {from: sights, to: draft}
  - {from: draft, to: critic}
  - {from: critic, to: finalize, when: judge.route == good}
  - {from: critic, to: redo, when: judge.route == again}
  - {from: redo, to: critic}
finalize: {artifact: trip.md}
"""


def edited(text, *changes):
    for old, new in changes:
        assert old in text, old
        text = text.replace(old, new)
    return text


def adding(section, *items):
    """The change that puts items at the top of a list."""
    return f"{section}:\n", f"{section}:\n" + "".join(f"  - {item}\n" for item in items)


def without(*edges):
    return [(f"  - {edge}\n", "") for edge in edges]


def one_node(fields="", top=""):
    """A graph whose only node is `solo`."""
    edges = "edges: [{from: solo, to: finalize}]"
    return f"id: one\n{top}\nnodes: [{{id: solo, {fields}}}]\n{edges}\n"


def problems(text):
    try:
        return read_text(text, "g.yaml").warnings
    except InvalidGraph as invalid:
        return list(invalid.problems)


def codes(text):
    return [problem.code for problem in problems(text)]


def verdict(route, *suggestions, score=0.5):
    return {"score": score, "route": route, "reason": "because", "suggestions": list(suggestions)}


def calling(*calls):
    """A model's reply that calls tools, each given as (name, arguments)."""
    from fanflow import AIMessage

    return AIMessage("", tool_calls=[{"name": n, "args": args, "id": n} for n, args in calls])


def texts(calls, node):
    return [call.text for call in calls if call.node == node]


class Conversation:
    """One thread of a file's graph. Each step loads the file anew, as a restart would."""

    def __init__(self, folder, text, **options):
        from langgraph.checkpoint.memory import InMemorySaver

        from fanflow import Agent

        self.path = folder / "g.yaml"
        self.path.write_text(text, encoding="utf-8")
        self.artifacts = folder / "artifacts"
        self.options = {"agent": Agent("scripted"), "checkpointer": InMemorySaver(), **options}
        self.config = {"configurable": {"thread_id": "t", "artifacts_dir": str(self.artifacts)}}
        self.state = {}

    def load(self):
        from fanflow import load_graph

        return load_graph(self.path, **self.options)

    async def ask(self, question="Where to?"):
        from fanflow import HumanMessage

        return await self._run({"messages": [HumanMessage(question)]})

    async def answer(self, text):
        from langgraph.types import Command

        return await self._run(Command(resume={self.state["__interrupt__"][0].id: text}))

    async def _run(self, request):
        self.state = await self.load().ainvoke(request, self.config)
        return self.state

    @property
    def questions(self):
        return [pause.value for pause in self.state.get("__interrupt__", ())]

    @property
    def text(self):
        return self.state["output"]["output_text"]

    @property
    def data(self):
        return self.state["output"]["output_data"]
