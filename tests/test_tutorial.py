"""The tutorial's code review, made as the page says, gives what the page shows."""

import json
import re
import shlex
import subprocess
import sys

import pytest

from tests.support.agents import ROOT
from tests.support.commands import flow
from tests.support.models import PATHS, whole_reply
from tests.support.projects import edit, flow_here
from tests.support.scripted import scripted_in_thread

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

BUGS_MODEL, SECURITY_MODEL = listed(BUGS_MODEL), listed(SECURITY_MODEL)
"""


@pytest.mark.slow
def test_the_code_review(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text("utf-8").partition("## A code review")[2]
    create, config, nodes, run, shown, tests = re.findall(r"(?ms)^```\w+\n(.*?)^```", page)
    flow_here(*shlex.split(create.replace("\\\n", "").splitlines()[0])[1:], cwd=tmp_path)
    project = tmp_path / "review"
    (project / "app/config.py").write_text(config + PRICED)
    edit(project / "app/nodes.py", "from fanflow", "from base64 import b64decode\nfrom fanflow")
    edit(project / "app/nodes.py", "def business_logic", f"{nodes}\n\ndef business_logic")
    edit(project / "app/graph.py", "Join(require=1)", 'Join(require="all")')
    (project / "tests/test_flow.py").write_text(tests)
    (project / "change.diff").write_text(DIFF)

    with scripted_in_thread() as server:
        for provider, (line, problem) in FOUND.items():
            review = {"findings": [{"line": line, "problem": problem}]}
            server.on(PATHS[provider], whole_reply(provider, json.dumps(review)))
        env = dict.fromkeys(("OLLAMA_HOST", "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"), server.url)
        done = flow(*shlex.split(run.splitlines()[1])[3:], cwd=project, env=env)

    def unpriced(text):
        return re.sub(r"\$0\.00\d+", "$", text)  # List prices change.

    assert unpriced(done.stdout + done.stderr) == unpriced(shown)
    assert all("DELETE FROM" in str(server.seen[path][0].body) for path in PATHS.values())
    assert subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=project).returncode == 0
