import sys
from contextlib import ExitStack
from importlib import import_module
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from fanflow import Card, Skill
from tests.support.dev import served_locally
from tests.support.flows import Stage
from tests.support.page import MARKUP, visit
from tests.support.projects import create

PATIENCE = 60_000  # Milliseconds.


@pytest.fixture
def page(browser):
    """Whatever the test, no script fails, the policy blocks nothing, and no other host is asked."""
    page = browser.new_page(permissions=["clipboard-read", "clipboard-write"])
    errors, hosts = [], set()
    expect.set_options(timeout=PATIENCE)
    page.set_default_timeout(PATIENCE)
    page.on("pageerror", errors.append)
    page.on("console", lambda said: "Policy" in said.text and errors.append(said.text))
    page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
    yield page
    page.close()
    assert (errors, hosts) == ([], {"127.0.0.1"})


@pytest.fixture
def stage(tmp_path):
    return Stage(tmp_path / "stage")


@pytest.fixture
def caller(page, stage):
    card = Card(MARKUP, MARKUP, skills=[Skill("ask", "Ask", examples=[MARKUP])])
    with served_locally(stage.build_graph, card) as caller:
        visit(page, caller)
        yield caller


@pytest.fixture
def show(page, tmp_path, monkeypatch):
    """Serve the graph of a builder, and open the page on it."""
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:

        def serve(builder):
            caller = stack.enter_context(served_locally(lambda settings: builder.build()))
            visit(page, caller)
            return caller

        yield serve


@pytest.fixture
def template(page, tmp_path, monkeypatch):
    """Serve a new project from this process, where `fake_agents` reaches it."""
    with ExitStack() as stack:

        def serve(*options):
            monkeypatch.chdir(create(tmp_path / "new", *options))
            monkeypatch.syspath_prepend(tmp_path / "new")
            stack.callback(forget_project)
            build_graph = import_module("app.graph").build_graph
            visit(page, stack.enter_context(served_locally(build_graph)))

        yield serve


def forget_project():
    for name in [name for name in sys.modules if name.partition(".")[0] == "app"]:
        del sys.modules[name]
