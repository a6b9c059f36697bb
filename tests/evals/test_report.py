"""The page of `--report`, in a real browser."""

import csv

import pytest

from tests.support.quiz import quiz_in

pytestmark = pytest.mark.services

MARKUP = '</div></td><img src="/x" onerror="document.title=1"><script>1</script>&amp; {{ 1 }}'


@pytest.fixture(scope="module")
def quiz(tmp_path_factory):
    skills, prices = {"a": 0.8, "b": 0.7, "c": 1}, {"b": 2, "c": 40}
    with quiz_in(tmp_path_factory.mktemp("report"), skills, prices=prices, cases=40) as quiz:
        quiz.create("--merge", "vote").refused = {("a", 30), ("b", 30), ("c", 30), ("b", 20)}
        quiz.answers[5] = {"a": MARKUP, "b": MARKUP, "c": 0}
        rows = [(f"<i>{n}", f"#{n} {MARKUP}", "label 0") for n in range(40)]
        with (quiz.folder / "cases.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("id", "input", "expected"), *rows])
        quiz.found = quiz.evaluate("--report", "report.html")
        return quiz


@pytest.fixture
def page(browser, quiz):
    """Whatever the test, the page asks for nothing but itself."""
    page, asked, address = browser.new_page(), [], (quiz.folder / "report.html").as_uri()
    page.on("request", lambda request: asked.append(request.url))
    page.goto(address)
    yield page
    page.close()
    assert asked == [address]


def test_the_plot_puts_the_dear_to_the_right_and_the_good_on_top(page):
    def place(name):
        point = page.locator("svg .point", has=page.locator(f'text:text-is("{name}")'))
        return point.locator("circle").bounding_box()

    a, b, c = map(place, "abc")
    assert a["x"] < b["x"] < c["x"]
    assert c["y"] < a["y"] < b["y"]
    assert page.locator("svg .point").count() == page.locator("#scores tbody tr").count()
    assert page.locator("svg .recommended").count() == 1


def test_the_table_and_the_advice_are_those_of_the_command(page, quiz):
    scores = page.locator("#scores .branch td:first-of-type").all_inner_texts()
    assert scores == [f"{each['score']:.1%}" for each in quiz.found["branches"].values()]
    assert page.locator(".advice pre").inner_text() == "\n".join(quiz.found["recommended"]["apply"])


def test_the_cases_that_differ_are_shown_failures_first(page, quiz):
    shown = page.locator("#cases tbody th").all_inner_texts()
    differing = {n for n, each in enumerate(quiz.answers) if len(set(each.values())) > 1}
    assert shown[:2] == ["<i>30", "<i>20"]
    assert set(shown) == {f"<i>{number}" for number in differing | {20, 30}}


def test_the_users_text_stays_text(page):
    row = page.locator("#cases tr", has=page.locator('th:text-is("<i>5")'))
    assert row.locator("div").all_inner_texts()[:3] == [
        f"#5 {MARKUP}",
        "label 0",
        f"Label {MARKUP}.",
    ]
    assert page.locator("img, script, i").count() == 0


def test_a_narrow_window_scrolls_only_its_tables(page):
    page.set_viewport_size({"width": 420, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 420
