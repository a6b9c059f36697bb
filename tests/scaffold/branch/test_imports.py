"""A new import goes where ruff sorts it, so that a project's own checks still pass."""

import pytest

from fanflow.scaffold.branch.draft import Draft
from fanflow.scaffold.branch.python.imports import add_import, drop_unused_imports
from fanflow.scaffold.branch.python.source import Source

NODES = "app/nodes.py"
AGENT, CONFIG = "from fanflow import Agent\n", "from app import config\n"


@pytest.mark.parametrize(
    ("above", "line", "below"),
    [
        ("import fanflow\n\n", CONFIG, "from app.config import A\n"),
        ("import fanflow\n\nimport app.tools\n", CONFIG, ""),
        ("import fanflow\n", f"\n{CONFIG}", "\nfrom .tools import search\n"),
        ("import os\n\nimport fanflow\nimport yaml\n", AGENT, "from httpx import URL\n"),
        ('"""Mine."""\n\nimport os\n\n', AGENT, "from httpx import URL\n"),
        ("from __future__ import annotations\n", f"\n{AGENT}", f"\n{CONFIG}"),
        ("import os\n", AGENT, CONFIG),
        ("# -*- coding: utf-8 -*-\n# Our licence.\n\n", f"{AGENT}\n", "# Who.\nA = 1\n"),
    ],
)
def test_an_import_is_added_in_order_and_dropped_without_a_trace(above, line, below):
    draft = Draft({NODES: (above + below).encode()})
    _, module, _, name = line.split()

    add_import(draft, NODES, module, name)

    assert draft[NODES] == above + line + below
    drop_unused_imports(draft, Source(NODES, name))
    assert draft[NODES] == above + below
