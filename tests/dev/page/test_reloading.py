"""The page of a real `flow dev`, while its project is edited."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.commands import flow
from tests.support.dev import flow_dev
from tests.support.flows import until
from tests.support.page import (
    answer,
    ask,
    button,
    card,
    expect_nodes,
    expect_run,
    expect_server,
    titles_of,
    visit,
)
from tests.support.projects import create, edit
from tests.support.servers import GRAPH, Project

pytestmark = pytest.mark.services


def test_an_edit_reloads_and_a_bad_one_shows_its_fix(page, tmp_path):
    project = create(tmp_path / "edited", "-t", "flow-parallel")
    assert flow("run", "At the terminal.", cwd=project).returncode == 0
    with flow_dev(project) as dev:
        visit(page, dev.caller)
        page.get_by_role("link", name="At the terminal.").click()
        expect(card(page, "agent_b")).to_contain_text("Keywords: terminal")

        edit(project / "app/graph.py", '"agent_b", "merge"', '"agent_b", "merg"')
        expect(page.get_by_role("alert")).to_contain_text(re.compile(r"app/graph\.py:\d+"))
        expect(page.get_by_role("alert")).to_contain_text('did you mean "merge"?')
        expect(page.locator(".excerpt mark")).to_have_text('.edge("agent_b", "merg")')
        expect(button(page, "Run")).to_be_disabled()

        edit(project / "app/config.py", "demo:keywords", "demo:stats")
        edit(project / "app/graph.py", '"merg"', '"merge"')
        expect(page.locator(".problem")).to_have_count(0)
        ask(page, "In the browser.")
        expect(card(page, "agent_b")).to_contain_text("3 words")

    expect(page.locator(".server")).to_have_text("flow dev is not running")


ONE_NODE = """\
from langgraph.types import interrupt
from fanflow import END, START, GraphBuilder, tagged

def build_graph(settings):
    def node(state):
        return tagged("NAME", interrupt("QUESTION"))

    builder = GraphBuilder().node("NAME", node, node_kind="llm")
    return builder.edge(START, "NAME").edge("NAME", END).build()
"""
BLOCKING = """\
import time
from fanflow import END, START, GraphBuilder

async def spin(state):
    while True: time.sleep(0.1)

def build_graph(settings):
    return GraphBuilder().node("spin", spin).edge(START, "spin").edge("spin", END).build()
"""
SLOW = """\
import os, time
while not os.path.exists("imported"):
    time.sleep(0.02)
"""


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def dev(page, project):
    with flow_dev(project.folder) as dev:
        visit(page, dev.caller)
        yield dev


def asking(question, name="asker"):
    return ONE_NODE.replace("QUESTION", question).replace("NAME", name)


def seconds_shown(page):
    number, unit = page.locator(".run > header .time").inner_text().split()
    return float(number) / (1000 if unit == "ms" else 1)


def test_a_run_of_another_process_is_cancelled_truly(page, project, dev):
    """One from before an edit, and then one of `flow run`."""

    def cancel(question):
        expect_nodes(page, a="running", b="ok", c="ok")
        until(lambda: seconds_shown(page) > 1)
        button(page, "Cancel").click()
        expect_run(page, "cancelled")
        expect_nodes(page, a="cancelled", b="ok", c="ok")
        assert seconds_shown(page) > 1
        assert "cut:a" in project.stage.record(question)

    ask(page, "edited hold:a")
    project.write("app/graph.py", f"{GRAPH}\n")
    expect(page.locator(".server")).to_contain_text("Reloaded at")
    cancel("edited hold:a")

    command = project.start("run", "typed hold:a")
    page.get_by_role("link", name="typed hold:a").click()
    expect(page.locator(".run h2")).to_have_text("typed hold:a")
    cancel("typed hold:a")
    assert command.status == 1


def test_after_ctrl_c_nothing_is_shown_as_running(page, project, dev):
    ask(page, "hold:a")
    expect_nodes(page, a="running", c="ok")

    dev.press_ctrl_c()

    expect_server(page, "offline")
    expect(page.locator('[data-status="running"]')).to_have_count(0)
    expect(page.locator(".status")).to_have_text(re.compile("Contact lost|Cancelled"))


def test_while_a_file_is_broken_cancel_and_the_list_work_and_answer_says_why_not(
    page, project, dev
):
    ask(page, "ask:a")
    expect_run(page, "paused")
    ask(page, "hold:a")
    project.write("app/graph.py", "def (")
    expect_server(page, "broken")

    button(page, "Cancel").click()
    expect_run(page, "cancelled")
    assert "cut:a" in project.stage.record("hold:a")

    page.get_by_role("link", name="ask:a").click()
    page.get_by_label("What should a say?").fill("kept")
    page.keyboard.press("Enter")
    expect(page.locator("#notice")).to_have_text("Nothing was sent: the flow cannot be loaded.")

    project.write("app/graph.py", GRAPH)
    expect(page.locator("#notice")).to_be_hidden()
    page.keyboard.press("Enter")
    expect(card(page, "a")).to_contain_text("a: kept")


def test_a_node_that_blocks_is_shown_and_can_be_fixed_and_cancelled(page, project, dev):
    project.write("app/graph.py", BLOCKING)
    ask(page, "stuck")
    page.reload()
    expect_server(page, "blocked")
    expect(page.locator(".excerpt mark")).to_have_text("while True: time.sleep(0.1)")
    expect(page.locator("#history span")).to_have_text(["stuck"])

    page.get_by_label("Question").fill("queued")
    page.keyboard.press("Enter")
    expect(page.locator("#notice")).to_contain_text("or save a fix")
    project.write("app/graph.py", GRAPH)
    expect(answer(page)).to_contain_text("a: queued")

    page.get_by_role("link", name="stuck").click()
    button(page, "Cancel").click()
    expect_run(page, "cancelled")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_slow_import_is_visible_and_holds_one_run(page, project, dev):
    project.write("app/graph.py", SLOW + GRAPH)
    expect(page.locator(".server")).to_have_text("Loading the flow…")

    page.keyboard.type("hello")
    for _ in range(3):
        page.keyboard.press("Enter", delay=400)
    expect(page.locator("#notice")).to_have_text(
        "Your message will be sent once the flow has loaded."
    )
    project.write("imported", "")

    expect_run(page, "ok")
    assert titles_of(dev.caller) == ["hello"]


def test_an_edited_question_is_shown_before_it_is_answered(page, project, dev):
    project.write("app/graph.py", asking("Send the draft?"))
    ask(page, "go")
    page.get_by_label("Send the draft?").fill("yes")
    project.write("app/graph.py", asking("Delete everything?"))
    page.keyboard.press("Enter")

    page.get_by_label("Delete everything?").fill("no")
    expect(page.locator(".exchange")).to_contain_text("the answer was not used")
    page.keyboard.press("Enter")
    expect(answer(page)).to_have_text("no")

    project.write("app/graph.py", asking("Any?", name="renamed"))
    expect(page.locator(".node")).to_have_attribute("data-node", "renamed")
    expect(card(page, "asker").locator(".said")).to_have_text("no")
