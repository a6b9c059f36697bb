"""Using the page of `flow dev` in a browser."""

from playwright.sync_api import expect

MARKUP = '<img src="/x" onerror="document.title=1"><b>bold</b>&amp;'


def visit(page, caller):
    page.goto(f"{caller.url}/dev")
    expect_server(page, "ready")


def expect_server(page, state):
    expect(page.locator("body")).to_have_attribute("data-server", state)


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


def expect_run(page, status):
    expect_status(page.locator(".run"), status)


def expect_nodes(page, **statuses):
    for name, status in statuses.items():
        expect_status(page.locator(f'.node[data-node="{name}"]'), status)


def titles_of(caller):
    """Those of the stored runs, in the order in which they began."""
    runs = caller.http.get("/dev/runs?count=100").json()["runs"]
    return [run["title"] for run in sorted(runs, key=lambda run: run["created"])]


def merged(question):
    """The scripted flow's answer, whose rules are drawn and not written."""
    return "".join(f"[{name}]{name}: {question}" for name in "cab")
