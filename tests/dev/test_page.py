"""The page, in a real browser."""

import re
import sys
from contextlib import ExitStack
from importlib import import_module
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from fanflow import AIMessage, Card, Join, Skill
from fanflow.testing import Fake, fake_agents
from tests.support import paid
from tests.support.agents import nobody_listening
from tests.support.commands import flow
from tests.support.dev import flow_dev, served_locally
from tests.support.flows import SECRET, Stage, answer_to
from tests.support.graphs import answers, fan
from tests.support.projects import create, edit

pytestmark = pytest.mark.services

PATIENCE = 60_000  # Milliseconds.
MARKUP = '<img src="/x" onerror="document.title=1"><b>bold</b>&amp;'


@pytest.fixture
def page(browser):
    """Whatever the test, no script fails, the policy blocks nothing, and no other host is asked."""
    page, errors, hosts = browser.new_page(), [], set()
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


def visit(page, caller):
    page.goto(f"{caller.url}/dev")
    expect(button(page, "Run")).to_be_enabled()


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def ask(page, question, key="Enter"):
    page.get_by_label("Question").fill(question)
    page.keyboard.press(key)
    expect(page.locator(".run h2")).to_have_text(question)


def card(page, source):
    return page.locator(f'.card[data-source="{source}"]')


def answer(page):
    return page.locator(".answer .said")


def expect_status(locator, status):
    expect(locator).to_have_attribute("data-status", status)


def expect_nodes(page, **statuses):
    for name, status in statuses.items():
        expect_status(page.locator(f'.node[data-node="{name}"]'), status)


def test_a_quick_branch_is_visible_while_a_slow_one_runs(page, caller, stage):
    ask(page, "hold:a")

    expect(card(page, "c")).to_contain_text("c: hold:a")
    expect_nodes(page, a="running", b="ok", c="ok")
    expect_status(card(page, "a"), "running")
    expect(answer(page)).to_have_count(0)
    expect(page.locator(".note")).to_contain_text("a held up merge")

    stage.release("hold:a")
    expect(answer(page)).to_have_text(answer_to("hold:a"))
    expect(page.locator(".row .name")).to_have_text(["c", "a", "b", "merge", "end"])
    expect(page.locator(".data pre")).to_be_hidden()
    page.get_by_text("Data", exact=True).click()
    expect(page.locator(".data pre")).to_be_visible()
    expect(page.locator(".data pre")).to_contain_text('"output_text": "a: hold:a"')


def test_a_failure_shows_its_reason(page, caller):
    ask(page, "down:a fail:end")

    expect(card(page, "a")).to_contain_text("a is unreachable")
    expect(card(page, "a")).to_contain_text("Help: start it")
    expect(page.locator(".run .problem")).to_contain_text(f"ValueError: {SECRET}")
    expect_nodes(page, a="failed", merge="ok", end="failed")


def test_markup_stays_text(page, caller):
    button(page, MARKUP).click()

    expect(answer(page)).to_have_text(answer_to(MARKUP))
    for place in ("h1", ".description", ".run h2", "#history span"):
        expect(page.locator(place)).to_have_text(MARKUP)
    expect(card(page, "a")).to_contain_text(MARKUP)
    expect(page.locator('img[src="/x"], b:text("bold")')).to_have_count(0)


def test_a_run_is_followed_after_a_refresh_and_cancelled(page, caller, stage):
    ask(page, "hold:a")
    stage.reached("hold:a", "a")
    page.reload()
    expect_nodes(page, a="running", c="ok")

    button(page, "Cancel").press("Enter")

    expect_status(page.locator(".run"), "cancelled")
    expect_nodes(page, a="cancelled", c="ok")
    expect(page.locator('.row[data-node="c"] .bar')).to_have_count(1)
    expect(page.get_by_label("Question")).to_be_focused()
    stage.reached("hold:a", "cut:a")


def test_questions_are_answered_and_followed_up_by_keyboard(page, caller):
    ask(page, "ask:a ask:c")
    for step in "ca":
        expect(page.get_by_label(f"What should {step} say?")).to_be_focused()
        expect_status(card(page, step), "paused")
        page.keyboard.type(f"{step * 3}\n")

    expect(answer(page)).to_contain_text("c: ccc")
    expect(card(page, "a")).to_contain_text("a: aaa")
    expect(page.locator(".exchange").last).to_have_text("You aaa")
    expect_nodes(page, a="ok", c="ok")
    expect_status(page.locator(".run"), "ok")

    ask(page, "recall", "Control+Enter")
    expect(answer(page)).to_have_text("ask:a ask:c | recall")
    expect(page.locator("#history ol span")).to_have_text(["ask:a ask:c", "recall"])
    ask(page, "recall afresh")
    expect(answer(page)).to_have_text("recall afresh")


def test_the_answer_is_shown_as_it_is_written(page, caller, stage):
    ask(page, "chunks hold:end")
    expect(answer(page)).to_have_text("first")
    stage.release("chunks hold:end")
    expect(answer(page)).to_have_text("first second")


def test_the_timeline_blames_the_right_branch_and_leaves_out_a_pause(page, caller):
    """Set times: c takes 1 s and a 4 s; then, after a minute's wait for a person, b takes 1 s."""
    times = [(0, name, "running") for name in "cab"]
    times += [(0, "b", "paused"), (1, "c", "ok"), (4, "a", "ok")]
    times += [(64, "b", "running"), (65, "b", "ok"), (65, "merge", "running"), (67, "merge", "ok")]
    events = []
    for time, name, status in times:
        node = {"node": name, "name": name, "status": status, "time": time}
        branch = {"source": name, "status": status, "time": time}
        is_alone = name == "merge" or status == "paused"
        events += [node] if is_alone else [branch, node] if status == "running" else [node, branch]
    page.route("**/events", lambda route: route.fulfill(json=events))

    caller.send("from another caller")
    page.get_by_role("link", name="from another caller").press("Enter")

    expect(page.locator(".row .time")).to_have_text(["1.0 s", "4.0 s", "1.0 s", "2.0 s"])
    expect(page.locator(".note")).to_have_text("a held up merge by 3.0 s.")
    expect(page.locator(".saving")).to_have_text("1.0 s saved of about 8.0 s in a row")


def test_a_refusal_is_shown(page, stage):
    with served_locally(stage.build_graph, max_body_bytes=1000) as caller:
        visit(page, caller)
        page.get_by_label("Question").fill("long " * 300)
        button(page, "Run").click()
        expect(page.get_by_role("alert")).to_contain_text("FLOW_MAX_BODY_BYTES")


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


def test_a_sequence_shows_each_step_and_saves_no_time(page, template):
    template("-t", "flow-sequential")
    ask(page, "Cats sleep.")

    expect_status(page.locator(".run"), "ok")
    expect(page.locator(".card h3")).to_have_text(["agent_a", "agent_b"])
    expect(page.locator(".saving, .note")).to_have_count(0)


def test_only_the_chosen_routes_light_up(page, template):
    template("-t", "flow-route")
    ask(page, "keywords and stats, please")

    expect_status(page.locator(".run"), "ok")
    expect(page.locator(".node:not([data-status]) text")).to_have_text(["summary"])
    expect(page.locator(".edge:not([data-taken])")).to_have_count(2)


def test_many_items_are_folded(page, template):
    template("-t", "flow-map")
    ask(page, ";".join(f"item {number}" for number in range(30)))

    expect(page.locator(".node .count")).to_have_text("30/30")
    expect(page.locator(".card")).to_have_count(12)
    expect(page.locator('.row[data-node="worker"] .bar')).to_have_count(30)
    button(page, "Show all 30").click()
    expect(card(page, "worker[29]")).to_contain_text("item 29")


def test_a_loop_shows_each_pass(page, template, monkeypatch):
    verdict = {"reason": "So.", "suggestions": [], "score": 0.5}
    script = {
        "plan": {"research_plan": "Look."},
        **{side: {f"{side}_notes": ["Seen."]} for side in ("background", "evidence", "risks")},
        "merge": "A report.",
        "judge": Fake({**verdict, "route": "revise"}, {**verdict, "route": "finalize"}),
        "revise": "A better report.",
    }
    with nobody_listening() as nowhere, fake_agents(script):
        monkeypatch.setenv("OLLAMA_HOST", nowhere)
        template("-t", "flow-research")
        ask(page, "Where to?")
        expect(answer(page)).to_have_text("A better report.")

    expect(page.locator('.node[data-node="judge"] .count')).to_have_text("×2")
    expect(page.locator('.row[data-node="judge"] .bar')).to_have_count(2)
    expect(page.locator(".edge:not([data-taken])")).to_have_count(0)


def test_eight_branches_fit_a_narrow_dark_window(page, template):
    page.set_viewport_size({"width": 400, "height": 800})
    template("-t", "flow-parallel", *(f"--branch=source_{number}" for number in range(8)))
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    ask(page, "x" * 300)

    expect_status(page.locator(".run"), "ok")
    expect(page.locator('.card[data-status="ok"]')).to_have_count(8)
    assert page.evaluate("document.documentElement.scrollWidth") == 400
    assert page.evaluate(background) != light


def test_a_run_shows_what_it_used_then_and_later(page, monkeypatch):
    monkeypatch.setenv("MODEL_URL", "http://unused.invalid")
    tokens = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
    with (
        fake_agents({"a": AIMessage("ok", usage_metadata=tokens), "b": "of unknown cost"}),
        served_locally(paid.build_graph, Card("Paid")) as caller,
    ):
        visit(page, caller)
        ask(page, "hi")
        for _ in range(2):
            expect(page.locator(".usage summary")).to_have_text(
                "Used: 3 calls, 1,000 tokens in, 100 out, $0.0030 and 2 calls of unknown cost"
            )
            page.reload()
        page.locator(".usage summary").click()
        expect(page.locator(".usage dd").last).to_be_visible()
        expect(page.locator(".usage dt")).to_have_text(["a", "b"])
        expect(page.locator(".usage dd").last).to_have_text("2 calls, cost unknown")


def test_a_standby_that_never_started_is_shown_as_skipped(page):
    def build_graph(settings):
        standby = {"y": {"standby": True}}
        return fan(x=answers("x"), y=answers("y"), join=Join(first=1), options=standby).build()

    with served_locally(build_graph, Card("Fallback")) as caller:
        visit(page, caller)
        ask(page, "hi")
        expect_status(card(page, "y"), "skipped")
        expect(card(page, "y")).to_contain_text("Skipped")
        expect(page.locator('.edge[data-edge="p y"]')).to_have_text("standby")
        expect(page.locator(".row .name")).to_have_text(["p", "x", "j"])
