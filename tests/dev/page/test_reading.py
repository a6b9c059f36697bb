"""Answers and earlier runs can be read, at any width."""

import asyncio
import threading

import pytest
from playwright.sync_api import expect

from fanflow import Join, attachments, tagged
from fanflow.attempt import current_attempt
from tests.support.graphs import answers, fan, wired
from tests.support.page import MARKUP, answer, ask, button, card, expect_run

pytestmark = pytest.mark.services


def test_markup_stays_text(page, caller):
    button(page, MARKUP).click()

    expect(answer(page)).to_contain_text(f"a: {MARKUP}")
    for place in ("h1", ".description", ".run h2", "#history span"):
        expect(page.locator(place)).to_have_text(MARKUP)
    expect(page.locator('img[src="/x"], b:text("bold")')).to_have_count(0)


def test_the_answer_is_shown_as_it_is_written(page, caller, stage):
    ask(page, "chunks hold:end")
    expect(answer(page)).to_have_text("first")
    stage.release("chunks hold:end")
    expect(answer(page)).to_contain_text("first second")


ESSAY = (
    "# Title\n\n" + "Some **bold** words. " * 200 + "\n\n![cat](http://pictures.invalid/cat.png)"
)


def test_markdown_is_rendered_and_loads_nothing(page, show):
    show(fan(x=answers("x", ESSAY), y=answers("y")))
    ask(page, "hi")

    expect(card(page, "x").locator("h4")).to_have_text("Title")
    expect(card(page, "x").get_by_role("link")).to_have_text("Image: cat")
    expect(page.locator(".run img")).to_have_count(0)


def test_an_answer_is_opened_large_copied_and_compared(page, show):
    show(fan(**{name: answers(name, f"{ESSAY} by {name}") for name in "abcdefgh"}))
    ask(page, "hi")
    expect_run(page, "ok")

    button(page, "Open c").press("Enter")
    reader = page.get_by_role("dialog")
    expect(reader.locator(".pane h3")).to_have_text("c")
    assert reader.locator(".pane").bounding_box()["width"] > 800

    reader.get_by_label("Compare with").select_option(label="g")
    expect(reader.locator(".pane h3")).to_have_text(["c", "g"])
    left, right = (pane.bounding_box() for pane in reader.locator(".pane").all())
    assert (left["y"], left["x"] + left["width"] <= right["x"]) == (right["y"], True)

    button(reader, "Copy g").click()
    expect(button(reader, "Copy g")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == f"{ESSAY} by g"
    button(reader, "Plain text").click()
    expect(reader.locator(".pane").first).to_contain_text("# Title")

    page.keyboard.press("Escape")
    expect(button(page, "Open c")).to_be_focused()


def test_what_was_streamed_can_still_be_read_and_copied_once_it_ends(page, show):
    async def cut_short(state):
        current_attempt.get().new_draft()("So far, so")
        await asyncio.sleep(0)
        raise ValueError("dropped")

    async def merge(state):
        current_attempt.get().new_draft()("All in")
        await asyncio.to_thread(opened.wait, 60)
        return {"output": {"output_text": "All in all."}}

    opened = threading.Event()
    show(wired("START x j last END, START y j", x=cut_short, j=merge, join=Join(require=1)))
    ask(page, "hi")
    button(page, "Copy x").click()
    expect(button(page, "Copy x")).to_have_text("Copied")
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied == "ValueError: dropped\n\nIt had written:\nSo far, so"

    button(page, "Open j").click()
    expect(page.locator(".pane .said")).to_have_text("All in")
    opened.set()
    expect(card(page, "j")).to_have_count(0)
    expect(page.locator(".pane .said")).to_have_text("All in all.")


def test_files_go_in_and_come_out(page, show, tmp_path):
    def returns_them(state):
        return tagged("x", {"files": attachments(state)["files"]})

    (tmp_path / "résumé #1.txt").write_text("Ünïcode", "utf-8")
    (tmp_path / "empty").touch()
    show(fan(x=returns_them, y=answers("y")))
    with page.expect_file_chooser() as chooser:
        button(page, "Attach").click()
    chooser.value.set_files([tmp_path / "résumé #1.txt", tmp_path / "empty"])
    expect(page.locator("#attached li")).to_have_count(2)
    ask(page, "Read these.")

    for place in (page.get_by_label("Files sent"), card(page, "x"), answer(page)):
        expect(place.get_by_role("link")).to_have_text(["résumé #1.txt", "empty"])
    expect(card(page, "x").locator(".quiet")).to_have_count(0)
    with page.expect_popup() as opened:
        card(page, "x").get_by_role("link").first.click()
    expect(opened.value.locator("body")).to_have_text("Ünïcode")


def test_a_narrow_dark_window_holds_the_whole_graph_and_all_text(page, show):
    page.set_viewport_size({"width": 420, "height": 800})
    names = [f"research_agent_for_{number}_region_of_the_world" for number in range(8)]
    said = {"output_text": "안녕하세요 여러분", "output_data": {"long": "x" * 500}}
    show(fan(**{name: lambda state: tagged("any", said) for name in names}))
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    ask(page, "x" * 300)
    expect_run(page, "ok")
    card(page, names[0]).get_by_text("Data").click()

    assert page.evaluate(background) != light
    assert len(set(page.locator(".node text").all_text_contents())) == 10
    assert page.locator(".node rect").first.bounding_box()["height"] >= 24
    overflows = "all => all.filter(each => each.scrollWidth > each.clientWidth).length"
    assert page.locator("html, #graph, .said, .data, .name, h2").evaluate_all(overflows) == 0
    expect(card(page, names[0]).locator(".prose")).to_have_css("word-break", "keep-all")


def test_a_long_question_can_be_read_by_keyboard(page, caller):
    question = "\n".join(f"line {number}" for number in range(20))
    caller.send(question)
    page.get_by_role("link", name="line 0").press("Enter")

    heading = page.locator(".run h2")
    expect(heading).to_have_text(question)
    heading.press("End")
    page.wait_for_function("() => document.querySelector('.run h2').scrollTop > 200")


def test_old_runs_are_reached_and_the_focus_stays_on_its_run(page, caller):
    caller.send("ask:a")
    for number in range(60):
        caller.send(f"run {number}")
    links = page.locator("#history a")
    expect(links.first).to_contain_text("run 59")
    expect(links).to_have_count(51)

    button(page, "1 waiting").click()
    expect(links.locator("span")).to_have_text(["ask:a"])
    button(page, "1 waiting").click()
    button(page, "Show older (10)").click()
    expect(links).to_have_count(61)

    page.get_by_role("link", name="run 0 ").focus()
    caller.send("newer")
    expect(links.first).to_contain_text("newer")
    page.keyboard.press("Enter")
    expect(page.locator(".run h2")).to_have_text("run 0")
    expect(page.locator(".run h2")).to_be_in_viewport()


def test_a_cancelled_pause_keeps_its_question(page, caller):
    ask(page, "ask:a")
    expect_run(page, "paused")
    button(page, "Cancel").click()

    expect(page.locator(".exchange p")).to_have_text(["Flow What should a say?", "Not answered."])
