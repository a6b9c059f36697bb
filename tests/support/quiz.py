"""A project whose branches are models on a scripted server, and cases that they know by chance."""

import asyncio
import json
import re
from contextlib import contextmanager

from tests.support.commands import flow
from tests.support.evals import by_chance
from tests.support.models import CHAT, says
from tests.support.projects import create, edit
from tests.support.scripted import Response, scripted_in_thread

KEY = "sk-not-for-any-file"
TOKENS = (1000, 0)


class Quiz:
    """The right answer is always `label 0`. `prices` are in tenths of a cent for a call."""

    def __init__(self, server, folder, skills, prices, cases):
        self.folder, self.prices = folder, dict.fromkeys(skills, 1) | prices
        self.answers = by_chance(skills, cases, seed=1, wrong_answers=20)
        self.env = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": KEY}
        self.asked = []
        """Each request, as its model and the number of its case."""
        self.refused = set()
        self.held_from = None
        """Requests about this case or a later one wait, until it is None again."""
        server.on(CHAT, self._reply)

    def create(self, *options):
        create(self.folder, *options, *(f"--branch={each}=openai:{each}" for each in self.prices))
        if (graph := self.folder / "app/graph.yaml").exists():
            graph.write_text(self._graph_file())
        else:
            for name, price in self.prices.items():
                model = f'model="{name}",'
                edit(self.folder / "app/config.py", model, f"{model} price=({price}, 0),")
        rows = [f"#{number},label 0" for number in range(len(self.answers))]
        (self.folder / "cases.csv").write_text("\n".join(["input,expected", *rows]))
        return self

    def flow(self, *args):
        return flow(*args, cwd=self.folder, env=self.env)

    def evaluate(self, *options):
        done = self.flow("eval", "cases.csv", "--json", *options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def _graph_file(self):
        names = list(self.prices)
        nodes = [
            f"  - {{id: {name}, provider: openai, model: {name}, price: [{price}, 0]}}"
            for name, price in self.prices.items()
        ]
        group = f"  - {{id: all, branches: [{', '.join(names)}], join: finalize, vote: true}}"
        edges = [f"  - {{from: {name}, to: finalize}}" for name in names]
        lines = ["id: quiz", "parallel_groups:", group, "nodes:", *nodes, "edges:", *edges, ""]
        return "\n".join(lines)

    async def _reply(self, request):
        model = request.body["model"]
        number = int(re.search(r"#(\d+)", json.dumps(request.body["messages"]))[1])
        self.asked.append((model, number))
        while self.held_from is not None and number >= self.held_from:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        if (model, number) in self.refused:
            return Response({"error": {"message": f"not today, {KEY}"}}, 400)
        return says(f"Label {self.answers[number][model]}.", tokens=TOKENS)(request)


@contextmanager
def quiz_in(folder, skills, *, prices=None, cases=20):
    with scripted_in_thread() as server:
        yield Quiz(server, folder / "quiz", skills, prices or {}, cases)
