"""What the page says of a run is what happened."""

import asyncio
import re
import threading

import pytest
from langgraph.types import interrupt
from playwright.sync_api import expect

from fanflow import (
    AgentError,
    AIMessage,
    Card,
    Join,
    call_agent,
    chain,
    tagged,
)
from fanflow.testing import Fake, fake_agents
from tests.support import paid
from tests.support.agents import nobody_listening
from tests.support.dev import served_locally
from tests.support.flows import SECRET
from tests.support.graphs import answers, fails, fan, wired
from tests.support.page import (
    answer,
    ask,
    button,
    card,
    expect_nodes,
    expect_run,
    expect_status,
    merged,
    visit,
)

pytestmark = pytest.mark.services

DOWN = AgentError("it is down")


def test_a_quick_branch_is_visible_while_a_slow_one_runs(page, caller, stage):
    ask(page, "hold:a")

    expect(card(page, "c")).to_contain_text("c: hold:a")
    expect_nodes(page, a="running", b="ok", c="ok")
    expect_status(card(page, "a"), "running")
    expect(answer(page)).to_have_count(0)
    expect(page.locator(".note")).to_have_count(0)

    stage.release("hold:a")
    expect(answer(page).locator(".prose")).to_have_text(merged("hold:a"))
    expect(page.locator(".row .name")).to_have_text(["c", "a", "b", "merge", "end"])
    expect(page.locator(".answer .data")).to_be_hidden()
    page.locator(".answer").get_by_text("Data", exact=True).click()
    expect(page.locator(".answer .data")).to_be_visible()
    expect(page.locator(".answer .data")).to_contain_text('"output_text": "a: hold:a"')


def test_a_failure_shows_its_reason(page, caller):
    ask(page, "down:a fail:end")

    expect(card(page, "a")).to_contain_text("a is unreachable")
    expect(card(page, "a")).to_contain_text("Help: start it")
    expect(page.locator(".run .problem")).to_contain_text(f"ValueError: {SECRET}")
    expect_nodes(page, a="failed", merge="ok", end="failed")


def test_a_sequence_shows_each_step_and_saves_no_time(page, template):
    template("-t", "flow-sequential")
    ask(page, "Cats sleep.")

    expect_run(page, "ok")
    expect(page.locator(".card h3")).to_have_text(["agent_a", "agent_b"])
    expect(page.locator(".saving, .note")).to_have_count(0)


def test_only_the_chosen_routes_light_up(page, template):
    template("-t", "flow-route")
    ask(page, "keywords and stats, please")

    expect_run(page, "ok")
    expect(page.locator(".node:not([data-status]) text")).to_have_text(["summary"])
    expect(page.locator(".edge:not([data-taken])")).to_have_count(2)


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
        expect(card(page, "a").locator(".used")).to_have_text(
            "1 call, 1,000 tokens in, 100 out, $0.0030"
        )
        page.locator(".usage summary").click()
        expect(page.locator(".usage dd").last).to_be_visible()
        expect(page.locator(".usage dt")).to_have_text(["a", "b"])
        expect(page.locator(".usage dd").last).to_have_text("2 calls, cost unknown")


def test_a_run_with_a_failed_branch_is_not_plainly_done(page, caller):
    ask(page, "down:a")

    expect_run(page, "warning")
    expect(page.locator(".status")).to_have_text("Done: 1 of 3 branches failed")
    expect_status(page.locator("#history .icon"), "warning")


def test_a_failure_inside_a_branch_is_not_plainly_done(page, show):
    inner = fan(x=answers("x"), y=fails(), join=Join(require=1))
    show(fan(a=inner.build(), b=answers("b")))
    ask(page, "hi")

    expect(page.locator(".status")).to_have_text("Done: 1 warning")
    expect(page.locator(".run .problem")).to_have_text("In a, y failed: ValueError: broken")


@pytest.fixture
def judged(page, template, monkeypatch):
    """Run flow-research, whose judge takes these routes in turn, and then the last for ever."""

    def run(*routes, status="ok"):
        verdict = {"reason": "It cites nothing.", "suggestions": ["Add sources."], "score": 0.5}
        script = {
            "plan": {"research_plan": "Look."},
            **{side: {f"{side}_notes": ["Seen."]} for side in ("background", "evidence", "risks")},
            "merge": "A report.",
            "judge": Fake(
                *(DOWN if each is DOWN else {**verdict, "route": each} for each in routes)
            ),
            "revise": "A better report.",
        }
        with nobody_listening() as nowhere, fake_agents(script):
            monkeypatch.setenv("OLLAMA_HOST", nowhere)
            template("-t", "flow-research")
            ask(page, "Where to?")
            expect_run(page, status)

    return run


def test_a_loop_shows_each_pass(page, judged):
    judged("revise", "finalize")

    expect(answer(page).locator(".prose")).to_have_text("A better report.")
    expect(page.locator('.node[data-node="judge"] .count')).to_have_text("×2")
    expect(page.locator('.row[data-node="judge"] .bar')).to_have_count(2)
    expect(page.locator(".edge:not([data-taken])")).to_have_count(0)


def test_a_judge_that_fails_on_its_second_pass_has_a_card_for_it(page, judged):
    judged("revise", DOWN, status="failed")

    expect(card(page, "judge").locator("h3")).to_have_text(["judge, pass 1", "judge, pass 2"])
    expect_status(card(page, "judge").last, "failed")
    expect(card(page, "judge").last).to_contain_text("it is down")


def test_a_judge_that_never_passes_is_heard(page, judged):
    judged("revise", status="warning")

    expect(page.locator(".status")).to_have_text("Done: 1 warning")
    expect(page.locator(".run .problem")).to_contain_text(
        '"judge" still said "revise" in verdict 3'
    )
    expect(card(page, "judge").locator("h3")).to_have_text([f"judge, pass {n}" for n in (1, 2, 3)])
    verdict = "revise, with a score of 0.5: It cites nothing.Add sources."
    expect(card(page, "judge").locator(".said")).to_have_text([verdict] * 3)
    with page.expect_popup() as opened:
        page.get_by_label("Artifacts").get_by_role("link", name="report.md").click()
    expect(opened.value.locator("body")).to_have_text("A better report.")


def show_timeline(page, caller, times):
    """Open a completed run with these events in place of its own. Only `merge` is no branch."""
    events = []
    for time, name, status in times:
        node = {"type": "NodeEvent", "node": name, "name": name, "status": status, "time": time}
        branch = {"type": "BranchEvent", "source": name, "status": status, "time": time}
        node["leg"] = branch["leg"] = int(time > 60)
        is_alone = name == "merge" or status == "paused"
        events += [node] if is_alone else [branch, node] if status == "running" else [node, branch]
    path = f"/dev/runs/{caller.send('from another caller')['id']}"
    news = caller.http.get(path).json() | {"events": events}
    page.route(f"**{path}?*", lambda route: route.fulfill(json=news))
    page.get_by_role("link", name="from another caller").press("Enter")
    expect_run(page, "ok")


def test_the_timeline_blames_the_right_branch_and_leaves_out_a_pause(page, caller):
    """c takes 1 s and a 4 s; then, after a minute's wait for a person, b takes 1 s."""
    times = [(0, "c", "running"), (0, "b", "running"), (0, "b", "paused"), (0, "a", "running")]
    times += [(1, "c", "ok"), (4, "a", "ok")]
    times += [(64, "b", "running"), (65, "b", "ok"), (65, "merge", "running"), (67, "merge", "ok")]
    show_timeline(page, caller, times)

    expect(page.locator(".row .time")).to_have_text(["1.0 s", "1.0 s", "4.0 s", "2.0 s"])
    expect(page.locator(".note")).to_have_text("a held up merge by 3.0 s.")
    expect(page.locator(".saving")).to_have_text("1.0 s saved of about 8.0 s in a row")


@pytest.mark.parametrize(
    ("spans", "notes"),
    [
        ({"c": (0, 3), "a": (2, 3), "b": (2, 4)}, ["b held up merge by 1.0 s."]),
        ({"c": (0, 3), "a": (2, 3.01), "b": (2, 3.02)}, []),
        ({"c": (0, 3), "a": (3.1, 3.5), "b": (3.6, 4)}, []),
        ({"c": (0, 0.001), "a": (0.002, 2.002)}, ["a held up merge by 2.0 s."]),
    ],
    ids=["a cold start", "a close finish", "one at a time", "one at once"],
)
def test_the_timeline_blames_no_branch_for_going_first(page, caller, spans, notes):
    spans = spans | {"merge": (5, 6)}
    times = [(start, name, "running") for name, (start, _) in spans.items()]
    times += [(end, name, "ok") for name, (_, end) in spans.items()]
    show_timeline(page, caller, sorted(times, key=lambda each: each[0]))

    expect(page.locator(".note")).to_have_text(notes)


@pytest.mark.parametrize("count", [4, 20], ids=["a row each", "one row for all"])
def test_the_timeline_blames_only_the_item_that_was_still_running(page, template, count):
    others_ended = threading.Event()

    async def last_to_answer(text):
        await asyncio.to_thread(others_ended.wait, 60)
        await asyncio.sleep(0.5)
        return "late"

    with fake_agents({"worker[2]": last_to_answer}, default="fine"):
        template("-t", "flow-map")
        ask(page, ";".join(f"item {number}" for number in range(count)))
        ended = page.locator('.row[data-node^="worker"] .bar[data-status="ok"]')
        expect(ended).to_have_count(count - 1)
        others_ended.set()
        expect_run(page, "ok")

    expect(page.locator(".note")).to_have_text([re.compile(r"^worker\[2\] held up merge by")])
    expect(page.locator(".bar.slowest")).to_have_count(1)


def test_a_merge_that_never_ran_was_not_held_up(page, show):
    async def slow_failure(state):
        await asyncio.sleep(0.3)
        raise ValueError

    show(fan(x=answers("x"), y=slow_failure))
    ask(page, "hi")

    expect_run(page, "failed")
    expect(page.locator(".row .name")).to_have_text(["p", "x", "y"])
    expect(page.locator(".note")).to_have_count(0)


def test_failed_items_come_first_with_their_inputs(page, template):
    failing = {f"worker[{number}]": AgentError("no good") for number in (7, 21, 39)}
    with fake_agents(failing, default="fine"):
        template("-t", "flow-map")
        ask(page, ";".join(f"item {number}" for number in range(40)))
        expect(page.locator(".status")).to_have_text("Done: 3 of 40 items failed")

    expect(page.locator(".node .count")).to_have_text("3 of 40 failed")
    expect_nodes(page, worker="warning")
    inputs = [f"item {number}" for number in (7, 21, 39, *range(7), 8, 9)]
    expect(page.locator(".card .input p")).to_have_text(inputs)
    expect(page.locator('.row[data-node="worker"] .bar')).to_have_count(40)
    button(page, "Show all 40").click()
    expect(page.locator(".card")).to_have_count(40)


def test_data_is_exact_and_needs_no_text(page, show):
    number = 2**63 - 1
    output = {"output_data": {"id": number}}
    show(
        fan(
            x=lambda state: tagged("x", output),
            y=lambda state: {"log": ["noted"]},
            j=lambda state: {"output": output},
        )
    )
    ask(page, "hi")

    for place in (answer(page), card(page, "x").locator(".said")):
        expect(place).to_have_text(f'{{ "id": {number} }}')
    expect(card(page, "y").locator(".data")).to_have_text('{ "log": [ "noted" ] }')


def test_with_no_branch_selected_the_answer_says_so(page, template):
    template("-t", "flow-map")
    ask(page, ";")

    expect(answer(page)).to_have_text("No branch ran, so there was nothing to merge.")


def test_a_card_counts_what_its_node_did_before_a_pause(page, show):
    async def work(state):
        await asyncio.sleep(1)
        return tagged("x", await call_agent("demo:echo", "hi"))

    node = chain(work, lambda state: interrupt("Go on?") and {})
    show(wired("START x END", x=node, options={"x": {"node_kind": "llm"}}))
    ask(page, "hi")
    page.get_by_label("Go on?").fill("yes")
    page.keyboard.press("Enter")

    expect_run(page, "ok")
    expect(card(page, "x").locator("header .time")).to_have_text(re.compile(r"\d s$"))
    expect(card(page, "x").locator(".used")).to_contain_text("1 call")
