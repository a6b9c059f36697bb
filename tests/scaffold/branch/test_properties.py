"""Whatever the order of adds, removes, comments and reformats, the expected branches run."""

import ast
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from fanflow.scaffold.catalog import TEMPLATES
from tests.support.branches import (
    CONFIG,
    GRAPH,
    NODES,
    YAML,
    add,
    listed,
    merged,
    new_project,
    remove,
    run,
    text_of,
)
from tests.support.projects import files_in

RUFF = Path(sys.executable).with_name("ruff")
ROUNDS = int(os.environ.get("FANFLOW_TEST_ROUNDS", "1"))  # Raise it for a longer search.
ANSWERERS = ["demo:echo", "ollama:llama3.2", "openai:big"]


class Life:
    def __init__(self, project, template, seed):
        self.project, self.template = project, TEMPLATES[template]
        self.random = random.Random(f"{template} {seed}")
        self.branches = list(self.template.branches)
        self.paths = [YAML] if self.template.needs_model else [GRAPH, NODES, CONFIG]

    def add(self, step):
        if len(self.branches) == self.template.max_branches:
            return
        name, before = f"new_{step}", files_in(self.project)
        callee = self.random.choice(ANSWERERS[: 2 if self.template.needs_model else 3])
        add(self.project, name, "--agent", callee)
        if self.random.random() < 0.3:
            remove(self.project, name)
            assert files_in(self.project) == before
        else:
            self.branches.append(name)
        self.check()

    def remove(self, step):
        if len(self.branches) > self.template.min_branches:
            remove(self.project, self.branches.pop(self.random.randrange(len(self.branches))))
            self.check()

    def comment(self, step):
        def commented(end):
            return end[0] + self.random.choice(["", "", "", f'  # 메모, .edge("x", "y") {step}'])

        for path in self.paths:
            self._save(path, re.sub(r"(?m)[\])},]$", commented, self._load(path)))

    def reformat(self, step):
        for path in self.paths:
            text = self._load(path)
            self._save(path, self._dumped(text) if path == YAML else self._formatted(text))

    def check(self):
        if self.template.needs_model:
            notes = {"output_data": {f"{name}_notes": [f"<{name}>"] for name in self.branches}}
            verdict = {"route": "finalize", "score": 1, "reason": "", "suggestions": []}
            replies = {"plan": {"research_plan": "Go."}, "merge": str, "judge": verdict}
            report = run(self.project, replies, default=notes)[0]["output_text"]
            ran = list(dict.fromkeys(re.findall(r"<(\w+)>", report)))
        elif self.template.name == "flow-sequential":
            ran = run(self.project)[1]
        else:
            ran = merged(self.project)
        assert ran == self.branches

    def _dumped(self, text):
        style, width = self.random.choice([None, True, False]), self.random.choice([40, 1000])
        data = yaml.safe_load(text)
        return yaml.safe_dump(data, sort_keys=False, default_flow_style=style, width=width)

    def _formatted(self, text):
        if self.random.random() < 0.25:
            return ast.unparse(ast.parse(text))
        settings = [
            f"line-length={self.random.choice([30, 60, 100, 320])}",
            f"format.quote-style='{self.random.choice(['single', 'double'])}'",
            f"format.indent-style='{self.random.choice(['tab', 'space'])}'",
            f"format.skip-magic-trailing-comma={self.random.choice(['true', 'false'])}",
        ]
        command = [RUFF, "format", "--isolated", *(f"--config={each}" for each in settings), "-"]
        return subprocess.check_output(command, input=text, encoding="utf-8")

    def _load(self, path):
        return text_of(self.project, path).removeprefix("\ufeff").replace("\r\n", "\n")

    def _save(self, path, text):
        encoding, newline = self.random.choice([("utf-8", "\n"), ("utf-8-sig", "\r\n")])
        (self.project / path).write_text(text, encoding=encoding, newline=newline)


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("template", TEMPLATES)
@pytest.mark.slow
def test_a_random_life_leaves_exactly_the_expected_branches(tmp_path, template, seed):
    life = Life(new_project(tmp_path, template), template, seed)

    steps = [life.add, life.add, life.remove, life.comment, life.reformat] * ROUNDS
    life.random.shuffle(steps)
    for number, step in enumerate(steps):
        step(number)

    life.check()
    assert listed(life.project) == life.branches
