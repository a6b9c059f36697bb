"""Every command of the README and the tutorial, run as written from an installed fanflow."""

import csv
import json
import os
import random
import re
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pexpect
import pytest

from tests.support.agents import nobody_listening
from tests.support.installing import CHECKOUT, copy_of_checkout, environment, install, started
from tests.support.models import CHAT, PATHS, says, whole_reply
from tests.support.projects import edit
from tests.support.scripted import scripted_in_thread

pytestmark = [pytest.mark.services, pytest.mark.timeout(1200)]

DELETES = '+    db.execute(f"DELETE FROM users WHERE id = {user_id}")'
DIFF = f"+++ b/users.py\n@@ -1 +1,3 @@\n def drop(user_id):\n{DELETES}\n+    print(user_id)\n"
FOUND = {
    "openai": (DELETES, "The id is not escaped."),
    "anthropic": (DELETES.strip("+ "), "SQL injection."),
    "ollama": ("print(user_id)", "Say what is printed."),
}
# A loopback server has no listed price, so each model is given that of its real host.
PRICED = """
from dataclasses import replace
from genai_prices import Usage, calc_price

def listed(agent):
    used = [Usage(input_tokens=1000), Usage(output_tokens=1000)]
    costs = [calc_price(each, agent.model, provider_id=agent.provider) for each in used]
    return replace(agent, price=tuple(float(each.total_price) * 1000 for each in costs))

for name, agent in list(globals().items()):
    if isinstance(agent, Agent) and agent.provider != "ollama":
        globals()[name] = listed(agent)
"""

LABELS = ("refund", "bug", "other")
MISTAKES = {"gpt-5.4-nano": 0.12, "gpt-5.4-mini": 0.01, "gpt-5.4": 0}
WORDINGS = ("Answer: {}", "This is no praise.\n\n**Answer:** {}.", "Hm. The answer is **{}**.")


class Terminal:
    """Runs a page's commands in turn. A server runs on in the background, on a free port."""

    def __init__(self, folder, stack, **env):
        with nobody_listening() as url:
            self._port = url.rstrip("/").rpartition(":")[2]
        self.folder, self._stack = folder, stack
        self.env = environment(FLOW_PORT=self._port, NO_COLOR="1", **env)

    def run(self, block):
        return "".join(map(self.command, commands_in(block)))

    def command(self, line):
        line, where = self.with_port(line), {"cwd": self.folder, "env": self.env}
        if line.startswith("cd "):
            self.folder = (self.folder / line.removeprefix("cd ")).resolve()
        elif re.search(r"flow (serve|dev)", line):
            self._stack.enter_context(
                started("sh", "-c", line, saying=r"INFO (serv|open)", **where)
            )
        elif "--apply" in line and "--yes" not in line:
            with pexpect.spawn("sh", ["-c", line], timeout=600, encoding="utf-8", **where) as tty:
                tty.expect_exact("Apply it?")
                tty.sendline("y")
                tty.expect_exact("The flow is now")
                return tty.read()
        else:
            done = subprocess.run(line, shell=True, capture_output=True, text=True, **where)
            assert done.returncode == 0, line + done.stdout + done.stderr
            return done.stdout + done.stderr
        return ""

    def with_port(self, text):
        return text.replace(":8000", f":{self._port}")


def blocks_in(page):
    return re.findall(r"(?ms)^```\w+\n(.*?)^```", (CHECKOUT / page).read_text("utf-8"))


def commands_in(block):
    return block.replace("\\\n", "").splitlines()


def sorts(request):
    """Answer in prose, with a model's own share of mistakes."""
    model = request.body["model"]
    number = int(re.search(r"\d+|$", request.body["messages"][-1]["content"])[0] or 0)
    chance = random.Random(f"{model} {number}")
    label = LABELS[(number + (number > 0 and chance.random() < MISTAKES[model])) % 3]
    return says(chance.choice(WORDINGS).format(label), tokens=(200, 50))(request)


def test_the_readmes_story(tmp_path):
    first, _, story, client = blocks_in("README.md")
    clone = copy_of_checkout(tmp_path / "fanflow")
    tickets = "".join(f"Ticket {number}\n" for number in range(2000))
    (clone / "tickets.csv").write_text(f"input\n{tickets}")
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "python"], check=True)
    paths = [tmp_path / "python/bin", tmp_path / "bin", os.environ["PATH"]]
    tools = {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}

    with scripted_in_thread() as models, ExitStack() as servers:
        models.on(CHAT, sorts)
        keys = {"OPENAI_BASE_URL": models.url, "OPENAI_API_KEY": "sk-test"}
        terminal = Terminal(clone, servers, PATH=os.pathsep.join(map(str, paths)), **tools, **keys)
        create, _ = commands_in(first)  # The other runs these tests, and `.ci/run` runs it.
        assert "Created my-flow" in terminal.command(create)
        for line in commands_in(story):
            terminal.command(line)
            if line.startswith("cd "):
                with (terminal.folder / "app/config.py").open("a") as config:
                    config.write(PRICED)
        program = [sys.executable, "-c", terminal.with_port(client)]
        answer = subprocess.check_output(program, env=terminal.env, text=True)

    assert answer == "refund\n"
    with (terminal.folder / "sorted.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    differing = sum(row["answer"] != LABELS[number % 3] for number, row in enumerate(rows))
    assert (len(rows), differing <= 100) == (2000, True)
    assert Counter(each.body["model"] for each in models.seen[CHAT])["gpt-5.4"] == 400


def test_the_tutorial(tmp_path):
    create, _, grow, tune, serve, outer, *review = blocks_in("docs/tutorial.md")
    create_review, config, nodes, run, shown, tests = review
    flow = install(copy_of_checkout(tmp_path / "fanflow"), tmp_path / "tool")

    with scripted_in_thread() as models, ExitStack() as servers:
        for provider, (line, problem) in FOUND.items():
            found = {"findings": [{"line": line, "problem": problem}]}
            models.on(PATHS[provider], whole_reply(provider, json.dumps(found)))
        env = dict.fromkeys(("OLLAMA_HOST", "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"), models.url)
        path = os.pathsep.join([str(Path(flow).parent), os.environ["PATH"]])
        terminal = Terminal(tmp_path, servers, PATH=path, **env)
        assert "[agent_b]\nKeywords: cats" in terminal.run(create)
        assert "The merge is now best" in terminal.run(grow)
        assert "now a cascade of agent_a and agent_b, then agent_c" in terminal.run(tune)
        assert "[inner]\nnegative" in terminal.run(serve + outer)

        terminal.run(create_review)
        project = terminal.folder
        (project / "app/config.py").write_text(config + PRICED)
        edit(project / "app/nodes.py", "from fanflow", "from base64 import b64decode\nfrom fanflow")
        edit(project / "app/nodes.py", "def business_logic", f"{nodes}\n\ndef business_logic")
        edit(project / "app/graph.py", "Join(require=1)", 'Join(require="all")')
        (project / "tests/test_flow.py").write_text(tests)
        (project / "change.diff").write_text(DIFF)
        terminal.command("uv sync")
        said = terminal.run(run)

    def unpriced(text):
        return re.sub(r"\$0\.00\d+", "$", text)  # List prices change.

    assert unpriced(said) == unpriced(shown)
    assert all("DELETE FROM" in str(models.seen[path][0].body) for path in PATHS.values())
    assert "1 passed" in terminal.command("uv run pytest")
