"""A project whose two agents vote on a ticket, with the server that answers and bills them.

A ticket's first word is its label, and the words `hold`, `split` and `broken` tell the server what
to do. Each call costs $0.003.
"""

import asyncio
import csv
import json
from collections import Counter
from contextlib import closing, contextmanager

from tests.support.flows import until
from tests.support.models import CHAT, says
from tests.support.scripted import Response, scripted_in_thread
from tests.support.servers import Project

GRAPH = """\
import os

from fanflow import END, START, Agent, GraphBuilder, Join, Vote, call_llm, extract_query, tagged

VOTE = Vote(choices=["refund", "bug"], otherwise="ask")


def branch(name):
    model, url = name + os.getenv("SIZE", ""), os.environ["MODEL_URL"]
    price = None if "UNPRICED" in os.environ else (2, 10)
    agent = Agent(model, provider="openai", base_url=url, price=price)

    async def ask(state):
        print("a node's own output")
        return tagged(name, await call_llm(agent, extract_query(state)))

    return ask


def build_graph(settings):
    builder = GraphBuilder().node("merge", VOTE).edge("merge", END)
    for name in "ab":
        builder.node(name, branch(name)).edge(START, name).edge(name, "merge")
    return builder.build()
"""

# With no model it starts in half the time.
ECHO = """\
from fanflow import END, START, GraphBuilder, attachments, extract_query


def echo(state):
    with open("asked", "a") as file:
        file.write(extract_query(state) + "\\n")
    given = attachments(state)
    if given["data"] or given["files"]:
        names = [each["filename"] for each in given["files"]]
        return {"output": {"output_data": {"data": given["data"], "files": names}}}
    return {"output": extract_query(state).upper()}


def build_graph(settings):
    return GraphBuilder().node("echo", echo).edge(START, "echo").edge("echo", END).build()
"""

COMMAND = ("batch", "in.csv", "--out", "out.csv")


class Models:
    def __init__(self):
        self.asked = Counter()
        self.is_holding = self.is_broken = True

    def reached(self, ticket, times=1):
        until(lambda: self.asked["b", ticket] >= times)

    async def __call__(self, request):
        model, ticket = request.body["model"][0], request.body["messages"][-1]["content"]
        self.asked[model, ticket] += 1
        label, *orders = ticket.split()
        if self.is_broken and ("broken" in orders or f"broken:{model}" in orders):
            return Response({"error": {"message": "no such model"}}, 400)
        while model == "b" and "hold" in orders and self.is_holding:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        label = "bug" if model == "b" and "split" in orders else label
        return says(f"Let me see.\nAnswer: **{label.title()}**", tokens=(1000, 100))(request)


@contextmanager
def voting_project(folder, **env):
    with (
        scripted_in_thread() as server,
        closing(Project(folder, MODEL_URL=server.url, **env)) as project,
    ):
        project.models = Models()
        server.on(CHAT, project.models)
        project.write("app/graph.py", GRAPH)
        yield project


def write_inputs(project, *inputs):
    project.write("in.csv", "\n".join(["input", *inputs]))


def results_of(project, *columns, name="out.csv"):
    """Each row's cells in these columns, or with one column, its cell."""
    with (project.folder / name).open(encoding="utf-8-sig", newline="") as file:
        rows = list(map(json.loads, file) if name.endswith(".jsonl") else csv.DictReader(file))
    cells = [tuple(row[each] for each in columns) for row in rows]
    return cells if columns[1:] else [each for (each,) in cells]
