"""The page says why an answer won."""

import pytest
from playwright.sync_api import expect

from fanflow import Vote, branch_results, extract_query, tagged
from tests.support.graphs import answers, fan, wired
from tests.support.page import ask, card, expect_status

pytestmark = pytest.mark.services


def voting(vote, **options):
    """Three branches, which give the question's first, second and third word."""

    def says(name, index):
        return lambda state: tagged(name, extract_query(state).split()[index])

    branches = {name: says(name, index) for index, name in enumerate("xyz")}
    return fan(**branches, j=vote, options=options)


def expect_ballots(page, *rows):
    expect(page.get_by_label("Ballots").locator("li")).to_have_text(rows, use_inner_text=True)


def test_ballots_and_their_winner_are_shown_whatever_comes_after_the_merge(page, show):
    nodes = {"x": answers("x", "No."), "y": answers("y", "Yes"), "z": answers("z", "yes.")}
    nodes["j"] = lambda state: Vote().merge(branch_results(state))
    nodes["last"] = lambda state: {"output": {"output_text": "Agreed."}}
    show(wired("START x j last END, START y j, START z j", **nodes))
    ask(page, "Shall we?")

    expect_ballots(page, "yes 2 votes won y z", "no 1 vote x")
    expect(page.locator(".card:has(.won) h3")).to_have_text(["y", "z"])
    expect(page.get_by_text('Decided by vote: "yes" ("no" by x; "yes" by y, z).')).to_be_visible()


def test_an_arbiter_is_marked_and_rules_or_is_not_asked(page, show):
    show(voting(Vote(arbiter="z"), z={"standby": True}))
    expect(page.locator('.edge[data-edge="p z"]')).to_have_text("arbiter")

    ask(page, "cat dog dog")
    expect_ballots(page, "dog ruling y z arbiter", "cat 1 vote x")

    ask(page, "cat cat dog")
    expect_ballots(page, "cat 2 votes won x y", "Not asked, as the others had decided. z arbiter")
    expect_status(card(page, "z"), "skipped")
    expect(card(page, "z").locator(".tag")).to_have_text("arbiter")
    expect(page.locator(".row .name")).to_have_text(["p", "x", "y", "j"])


def test_weights_and_ties_are_not_drawn_as_a_count(page, show):
    show(voting(lambda state: Vote().merge(branch_results(state)), z={"weight": 2}))

    ask(page, "cat hen dog")
    expect(page.locator(".ballots li").first).to_have_text(
        "dog total weight 2 won by weight z weight 2", use_inner_text=True
    )
    ask(page, "cat cat dog")
    expect_ballots(
        page, "cat total weight 2 earliest in a tie x y", "dog total weight 2 z weight 2"
    )


def test_a_records_fields_stand_side_by_side(page, show):
    def gives(name, total, vendor):
        record = {"date": "today", "total": total, "vendor": {"name": vendor}}
        return lambda state: tagged(name, {"output_data": record})

    show(fan(x=gives("x", 9, "A"), y=gives("y", 7, "B"), z=gives("z", 7, "C"), j=Vote()))
    ask(page, "Read it.")

    expect(page.get_by_label("Fields").locator("tr")).to_have_text(
        ["Field Answer x y z", "vendor.namedisputed A A B C", "total 7 9 7 7"], use_inner_text=True
    )
    expect(page.locator(".fields td[data-won]")).to_have_text(["A", "7", "7"])


def test_a_person_settles_a_vote_and_the_page_says_so(page, show):
    nodes = {"x": answers("x", "No."), "y": answers("y", "Yes"), "j": Vote(otherwise="ask")}
    show(wired("START x j END, START y j", **nodes))
    ask(page, "Shall we?")
    page.get_by_label("Too few branches agree.").fill("yes")
    page.keyboard.press("Enter")

    expect(page.get_by_text('Decided by a person: "yes"')).to_be_visible()
    expect(page.locator(".card:has(.won) h3")).to_have_text(["y"])
