"""No key press does what the user did not mean."""

import pytest
from playwright.sync_api import expect

from tests.support.callers import state_of
from tests.support.dev import served_locally
from tests.support.page import (
    answer,
    ask,
    button,
    card,
    expect_nodes,
    expect_run,
    expect_status,
    titles_of,
    visit,
)

pytestmark = pytest.mark.services


def test_questions_are_answered_and_followed_up_by_keyboard(page, caller):
    ask(page, "ask:a ask:c")
    for step in "ca":
        expect(page.get_by_label(f"What should {step} say?")).to_be_focused()
        expect_status(card(page, step), "paused")
        page.keyboard.type(f"{step * 3}\n")

    expect(answer(page)).to_contain_text("c: ccc")
    expect(card(page, "a")).to_contain_text("a: aaa")
    expect(page.locator(".exchange p").last).to_have_text("You aaa")
    expect_nodes(page, a="ok", c="ok")
    expect_run(page, "ok")

    ask(page, "recall", "Control+Enter")
    expect(answer(page)).to_have_text("ask:a ask:c | recall")
    expect(page.locator("#history ol span")).to_have_text(["ask:a ask:c", "recall"])
    ask(page, "recall afresh")
    expect(answer(page)).to_have_text("recall afresh")


def test_a_refusal_is_shown(page, stage):
    with served_locally(stage.build_graph, max_body_bytes=1000) as caller:
        visit(page, caller)
        page.get_by_label("Question").fill("long " * 300)
        button(page, "Run").click()
        expect(page.locator("#notice")).to_contain_text("over FLOW_MAX_BODY_BYTES")
        large = {"name": "large", "mimeType": "text/plain", "buffer": b"x" * 800}
        page.locator("input[type=file]").set_input_files(large)
        expect(page.locator("#notice")).to_contain_text("raise FLOW_MAX_BODY_BYTES")


def let_the_page_react(page):
    """For a check that something does not come about: longer than any of the page's own waits."""
    page.wait_for_timeout(1200)


def test_a_pause_leaves_the_focus_with_a_half_typed_question(page, caller, stage):
    ask(page, "hold:a ask:end")
    page.keyboard.type("And what ")
    stage.release("hold:a ask:end")
    expect_run(page, "paused")
    let_the_page_react(page)
    page.keyboard.type("about cats?\n")

    expect(page.locator(".run h2")).to_have_text("And what about cats?")
    expect(button(page, "1 waiting")).to_be_visible()


def test_a_second_enter_on_cancel_starts_nothing(page, caller, stage):
    ask(page, "hold:a")
    stage.reached("hold:a", "a")
    page.reload()
    expect_nodes(page, a="running", c="ok")
    page.get_by_label("Question").fill("hold:a")

    button(page, "Cancel").press("Enter")
    expect_run(page, "cancelled")
    page.keyboard.press("Enter")
    let_the_page_react(page)

    expect_nodes(page, a="cancelled", c="ok")
    assert titles_of(caller) == ["hold:a"]
    assert "cut:a" in stage.record("hold:a")


def test_more_enters_on_an_answer_reach_no_other_question_and_start_nothing(page, caller):
    ask(page, "ask:a ask:c")
    for step in "ca":
        expect(page.get_by_label(f"What should {step} say?")).to_be_focused()
        page.keyboard.type(f"{step * 3}\n\n")
        for _ in range(5):
            page.keyboard.press("Enter", delay=30)
        page.locator(".exchange").nth("ca".index(step)).wait_for()
        page.keyboard.press("Enter")
        if step == "c":
            page.get_by_label("What should a say?").focus()
    let_the_page_react(page)

    expect(card(page, "a")).to_contain_text("a: aaa")
    assert titles_of(caller) == ["ask:a ask:c"]


def test_an_answer_to_a_question_that_has_been_answered_elsewhere_is_refused(page, caller):
    ask(page, "ask:a ask:c")
    expect(page.get_by_label("What should c say?")).to_be_focused()
    page.route("**/dev/runs/*", lambda route: route.abort())  # So that the page lags behind.
    task = {"id": page.url.partition("#")[2]}
    caller.send("from elsewhere", task=task)

    page.keyboard.type("yes\n")

    expect(page.locator("#notice")).to_contain_text("the run now asks something else")
    assert state_of(caller.get(task)) == "input_required"


def test_a_double_enter_starts_one_run(page, caller):
    page.keyboard.type("hello\n\n")
    expect_run(page, "ok")
    let_the_page_react(page)
    assert titles_of(caller) == ["hello"]

    page.keyboard.press("Enter")
    expect(page.locator("#history a")).to_have_count(2)


def test_ctrl_enter_starts_no_conversation_and_cancels_no_run_unasked(page, caller, stage):
    def follow_up():
        page.get_by_label("Question").fill("recall")
        page.keyboard.press("Control+Enter")

    notice = page.locator("#notice")
    follow_up()
    expect(notice).to_contain_text("No run is open")
    ask(page, "hold:a ask:end")
    follow_up()
    expect(notice).to_contain_text("still running")
    stage.release("hold:a ask:end")
    expect_run(page, "paused")
    expect(notice).to_be_hidden()
    for _ in range(2):
        follow_up()
        expect(notice).to_contain_text("A follow-up would cancel that run.")
    assert titles_of(caller) == ["hold:a ask:end"]

    button(page, "Cancel it and follow up").click()
    expect(answer(page)).to_have_text("hold:a ask:end | recall")


def test_a_follow_up_to_an_earlier_turn_warns_of_a_later_one_that_waits(page, caller):
    ask(page, "first")
    expect_run(page, "ok")
    caller.send("ask:a", context=caller.get({"id": page.url.partition("#")[2]})["contextId"])
    expect(button(page, "1 waiting")).to_be_visible()

    page.get_by_label("Question").fill("third")
    button(page, "Follow up").click()
    button(page, "Show its question").click()

    expect(page.get_by_label("What should a say?")).to_be_visible()


def test_the_list_leads_back_to_a_half_typed_answer_in_three_keys(page, caller):
    ask(page, "ask:a")
    reply = page.get_by_label("What should a say?")
    reply.fill("half")
    for question in ("second", "third"):
        ask(page, question)
        expect_run(page, "ok")
    expect(page.locator('#history a[tabindex="0"] span')).to_have_text(["third"])

    page.get_by_role("link", name="third").press("ArrowDown")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(reply).to_be_focused()
    page.keyboard.type(" and")
    page.get_by_role("link", name="third").press("/")
    page.keyboard.type(" half\n")

    expect(card(page, "a")).to_contain_text("a: half and half")


def test_back_visits_each_run_and_an_unknown_link_leaves_the_open_one_live(page, caller, stage):
    ask(page, "first")
    ask(page, "hold:a")
    address = page.url
    page.go_back()
    expect(page.locator(".run h2")).to_have_text("first")
    page.go_back()
    expect(page.locator(".welcome")).to_be_visible()

    page.goto(address)
    expect_run(page, "running")
    page.goto(f"{caller.url}/dev#unknown")
    expect(page.locator("#notice")).to_contain_text("there is no such run")
    stage.release("hold:a")
    expect_run(page, "ok")
    assert page.url == address
