"""The page of `--report`, in a real browser."""

import csv
from itertools import combinations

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
    assert quiz.found["recommended"]["why"] in page.locator(".advice").inner_text()


def test_the_cases_that_differ_are_shown_failures_first(page, quiz):
    shown = page.locator("#cases .id").all_inner_texts()
    differing = {n for n, each in enumerate(quiz.answers) if len(set(each.values())) > 1}
    assert shown[:2] == ["<i>30", "<i>20"]
    assert set(shown) == {f"<i>{number}" for number in differing | {20, 30}}


def test_the_users_text_stays_text(page):
    row = page.locator("#cases tr", has=page.locator('.id:text-is("<i>5")'))
    texts = row.locator(".text").all_inner_texts()
    assert texts[:3] == [f"#5 {MARKUP}", "label 0", f"Label {MARKUP}."]
    assert page.locator("img, script, i").count() == 0


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Nine branches that reason at length, of which one is free, with no expected answers."""
    skills = {f"model_number_{n}": 0.9 for n in range(8)} | {"dear": 1}
    prices = {"model_number_0": 0, "dear": 50}
    with quiz_in(tmp_path_factory.mktemp("wide"), skills, prices=prices, cases=60) as quiz:
        quiz.answers[0] = dict.fromkeys(skills, 7) | {"dear": 0}
        for row in quiz.answers:
            row |= {name: f"{'is hard. ' * 60}\nAnswer: {each}" for name, each in row.items()}
        quiz.create("--merge", "cascade")
        (quiz.folder / "cases.csv").write_text("input\n" + "".join(f"#{n}\n" for n in range(60)))
        quiz.found = quiz.evaluate("--max-difference=0.2", "--report", "report.html")
        return quiz


@pytest.fixture
def wide_page(browser, wide):
    page = browser.new_page(viewport={"width": 1280, "height": 720})
    page.goto((wide.folder / "report.html").as_uri())
    yield page
    page.close()


def test_with_a_reference_it_shows_the_bound_and_where_the_advice_differs(wide_page, wide):
    best = wide.found["recommended"]
    assert f"The bound is {best['difference_at_most']:.1%}" in wide_page.inner_text(".advice")
    rows = wide_page.locator("#differing tbody tr")
    assert rows.count() == round(60 * (1 - best["score"])) > 0
    assert rows.first.locator(".text").all_inner_texts() == ["#0", "0", "7"]


def test_a_ballot_is_shown_with_its_reply_a_click_away_and_whether_the_arbiter_was_asked(wide_page):
    row = wide_page.locator("#cases tbody tr").first
    assert "The arbiter, dear, was not asked." in row.inner_text()
    assert "The arbiter, dear, was asked." in wide_page.locator("#cases tr").last.inner_text()
    assert "is hard" not in row.inner_text()
    row.get_by_text("Whole replies").click()
    assert row.inner_text().count("is hard.") == 8 * 60


def test_nine_branches_fit_the_window_and_the_header_stays(wide_page):
    wide_page.locator("#cases tbody tr").last.scroll_into_view_if_needed()
    assert wide_page.locator("#cases thead th").first.bounding_box()["y"] == pytest.approx(0, abs=1)
    assert wide_page.evaluate("document.documentElement.scrollWidth") == 1280


def test_no_label_covers_another_and_a_free_model_has_no_price(wide_page):
    boxes = [each.bounding_box() for each in wide_page.locator("svg .point text").all()]
    for a, b in combinations(boxes, 2):
        sides = (("x", "width"), ("y", "height"))
        assert any(min(a[s] + a[n], b[s] + b[n]) - max(a[s], b[s]) < 2 for s, n in sides)
    free = wide_page.locator("svg .point", has_text="model_number_0").first.locator("circle")
    assert free.get_attribute("cx") == wide_page.locator("svg text", has_text="free").get_attribute(
        "x"
    )


def test_a_narrow_window_scrolls_only_the_scores(page):
    page.set_viewport_size({"width": 420, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 420
