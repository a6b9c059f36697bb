import asyncio
import threading

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from fanflow import FlowError, Join, JoinFailed, branch_results, chain, tagged
from fanflow.attempt import current_attempt
from fanflow.state.channels import REPORTS
from tests.support.graphs import THREAD, Hangs, after, answers, data, fails, fan, logs, run, wired


async def statuses(state):
    return {"output": {result.source: result.status for result in branch_results(state)}}


def asks(name):
    return lambda state: tagged(name, interrupt(f"{name}?"))


def counted(calls, name):
    async def node(state):
        calls.append(name)
        return await answers(name)(state)

    return node


async def test_by_default_a_failure_cancels_the_rest_and_applies_no_writes():
    slow = Hangs()

    async def fails_last(state):
        await slow.started.wait()
        await asyncio.sleep(0.02)
        raise ValueError("broken")

    graph = fan(x=answers("x"), y=fails_last, z=slow).build(InMemorySaver())
    with pytest.raises(JoinFailed, match="y: ValueError: broken") as caught:
        await graph.ainvoke({"log": []}, THREAD)
    assert isinstance(caught.value.__cause__, ValueError)
    assert caught.value.errors == {"y": "ValueError: broken"}
    assert caught.value.at.startswith("tests/engine/fan_out/test_joins.py:")
    assert slow.cancelled
    assert (await graph.aget_state(THREAD)).values["log"] == ["p"]
    assert graph.get_state(THREAD).values["log"] == ["p"]


async def test_a_failed_branch_skips_its_later_steps_and_keeps_its_earlier_writes():
    builder = wired("START x x2 x3 j END, START y j", join=Join(require=1), x2=fails())
    state = await run(builder)
    assert state["log"] == ["x", "y", "j"]
    assert data(state)["errors"] == {"x": "ValueError: broken"}


async def test_the_join_fails_as_soon_as_too_few_can_succeed():
    with pytest.raises(JoinFailed, match='"j" needs 2 of 3 branches') as caught:
        await run(fan(x=fails("a"), y=fails("b"), z=Hangs(), join=Join(require=2)))
    assert caught.value.errors == {"x": "ValueError: a", "y": "ValueError: b"}


async def test_a_failed_join_gives_the_hint_of_each_branch():
    def down(hint):
        def node(state):
            raise FlowError("down", hint=hint)

        return node

    with pytest.raises(JoinFailed) as caught:
        await run(fan(x=down("set A"), y=down("set B"), z=down("set A"), join=Join(require=1)))
    assert caught.value.hint == "set A; set B"


async def test_require_zero_lets_every_branch_fail():
    state = await run(fan(x=fails(), y=fails(), j=statuses, join=Join(require=0)))
    assert state["output"] == {"x": "failed", "y": "failed"}


async def test_first_goes_on_and_cancels_the_rest():
    slow = Hangs()
    quick = after(slow.started, answers("z"))
    state = await run(fan(x=slow, y=fails(), z=quick, j=statuses, join=Join(first=1)))
    assert state["output"] == {"x": "cancelled", "y": "failed", "z": "ok"}
    assert slow.cancelled


async def test_first_takes_exactly_that_many_even_in_a_tie():
    state = await run(fan(x=logs("x"), y=logs("y"), z=logs("z"), join=Join(first=2)))
    assert state["log"] == ["p", "x", "y", "j"]


async def test_first_requires_that_many_and_is_capped_at_the_branches():
    with pytest.raises(JoinFailed):
        await run(fan(x=logs("x"), y=fails(), join=Join(first=2, require=1)))
    assert data(await run(fan(x=logs("x"), y=logs("y"), join=Join(first=5))))["errors"] == {}


async def test_a_longer_branch_that_loses_takes_no_further_step():
    builder = wired("START x x2 j END, START y j", join=Join(first=1), j=statuses)
    state = await run(builder)
    assert (state["log"], state["output"]) == (["x", "y"], {"x": "cancelled", "y": "ok"})


async def test_the_deadline_cuts_off_a_slow_branch():
    slow = Hangs()
    state = await run(fan(x=answers("x"), y=slow, join=Join(require=1, timeout=0.3)))
    assert data(state)["errors"] == {"y": "timed out after 0.3 s"}
    assert "[y]\n(no answer: timed out after 0.3 s)" in state["output"]["output_text"]
    assert slow.cancelled


async def test_the_deadline_covers_every_step_and_every_queued_branch():
    paths = "START x x2 j END, START y j, START z j"
    join = Join(require=0, timeout=0.3, max_concurrency=1)
    state = await run(wired(paths, join=join, x=logs("x"), y=Hangs(), j=statuses))
    assert (state["log"], set(state["output"].values())) == (["x"], {"timeout"})


async def test_the_deadline_fails_a_join_that_needs_all():
    with pytest.raises(JoinFailed, match="y: timed out"):
        await run(fan(x=answers("x"), y=Hangs(), join=Join(timeout=0.3)))


async def test_a_join_holds_with_one_branch():
    state = await run(fan(x=Hangs(), j=statuses, join=Join(require=0, timeout=0.01)))
    assert state["output"] == {"x": "timeout"}


async def test_a_blocked_sync_branch_does_not_hold_up_the_join():
    release = threading.Event()
    builder = fan(x=lambda s: release.wait(60), y=answers("y"), j=statuses, join=Join(first=1))
    assert (await run(builder))["output"] == {"x": "cancelled", "y": "ok"}
    release.set()


@pytest.mark.parametrize(("join", "most"), [(Join(max_concurrency=3), 3), (None, 64)])
async def test_branches_run_up_to_the_limit_and_no_further(join, most):
    running, peak, full = 0, 0, asyncio.Event()

    async def busy(state):
        nonlocal running, peak
        running += 1
        peak = max(peak, running)
        if running == most:
            asyncio.get_running_loop().call_later(0.05, full.set)
        await full.wait()
        running -= 1

    await run(fan(join=join, **{f"b{n}": busy for n in range(most + 6)}))
    assert peak == most


async def test_a_branchs_own_timeout_or_cancellation_is_a_plain_failure():
    async def own_timeout(state):
        raise TimeoutError

    async def own_cancellation(state):
        raise asyncio.CancelledError

    def exhausted(state):
        return next(iter([]))

    builder = fan(x=own_timeout, y=own_cancellation, z=exhausted, j=statuses, join=Join(require=0))
    assert set((await run(builder))["output"].values()) == {"failed"}


async def test_cancelling_a_run_leaves_no_task_behind():
    before = asyncio.all_tasks()
    x, y = Hangs(), Hangs()
    task = asyncio.create_task(run(fan(x=x, y=chain(logs("y"), y), join=Join(require=0))))
    await x.started.wait()
    await y.started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (x.cancelled, y.cancelled) == (True, True)
    assert asyncio.all_tasks() == before


async def test_paused_branches_resume_without_calling_a_finished_one_again():
    calls = []
    graph = fan(x=asks("x"), y=asks("y"), z=counted(calls, "z")).build(InMemorySaver())
    paused = await graph.ainvoke({"log": []}, THREAD)
    assert (await graph.aget_state(THREAD)).next == ("x", "y")
    replies = {pause.id: f"yes to {pause.value}" for pause in paused["__interrupt__"]}
    state = await graph.ainvoke(Command(resume=replies), THREAD)
    assert state["output"]["output_text"] == (
        "[x]\nyes to x?\n\n---\n\n[y]\nyes to y?\n\n---\n\n[z]\nfrom z"
    )
    assert calls == ["z"]


async def test_a_paused_branch_that_loses_asks_nothing():
    async def later(state):
        await asyncio.sleep(0.05)

    graph = fan(x=asks("x"), y=later, j=statuses, join=Join(first=1)).build(InMemorySaver())
    state = await graph.ainvoke({"log": []}, THREAD)
    assert state["output"] == {"x": "cancelled", "y": "ok"}
    assert "__interrupt__" not in state


async def test_successes_count_across_a_resume():
    builder = fan(x=asks("x"), y=asks("y"), z=answers("z"), j=statuses, join=Join(first=2))
    graph = builder.build(InMemorySaver())
    pauses = {p.value: p.id for p in (await graph.ainvoke({"log": []}, THREAD))["__interrupt__"]}
    state = await graph.ainvoke(Command(resume={pauses["y?"]: "yes"}), THREAD)
    assert state["output"] == {"x": "cancelled", "y": "ok", "z": "ok"}


async def test_failures_and_conflicts_count_across_a_resume():
    def then(update):
        return lambda state: interrupt("?") and update()

    cases = [
        (fails(), then(lambda: 1 / 0), "JOIN_FAILED"),
        (lambda s: {"note": "x"}, then(lambda: {"note": "y"}), "PARALLEL_WRITE_CONFLICT"),
    ]
    for x, y, code in cases:
        graph = fan(x=x, y=y, join=Join(require=1)).build(InMemorySaver())
        await graph.ainvoke({"log": []}, THREAD)
        with pytest.raises(FlowError) as caught:
            await graph.ainvoke(Command(resume="go"), THREAD)
        assert caught.value.code == code


class LosesTheWinner(InMemorySaver):
    """A saver that crashes after storing the losers' reports, and not the winner's."""

    crashes = True

    async def aput_writes(self, config, writes, *args, **options):
        statuses = [value["branch"]["status"] for key, value in writes if key == REPORTS]
        if not (self.crashes and statuses == ["ok"]):
            await super().aput_writes(config, writes, *args, **options)

    async def aput(self, config, checkpoint, *args):
        if self.crashes and checkpoint["channel_values"].get(REPORTS):
            raise ConnectionError("the crash")
        return await super().aput(config, checkpoint, *args)


@pytest.mark.parametrize(
    ("winner_again", "loser_again", "answered"),
    [
        (fails(), answers("b"), "b"),
        (chain(fails()), answers("b"), "b"),
        (Hangs(), answers("b"), "b"),
        (answers("a"), Hangs(), "a"),
    ],
)
async def test_a_race_whose_winner_was_lost_in_a_crash_is_run_again(
    winner_again, loser_again, answered
):
    saver, options = LosesTheWinner(), {"join": Join(first=1), "c": fails("stored")}
    with pytest.raises(ConnectionError):
        first = fan(a=after_yielding(answers("a")), b=Hangs(), **options).build(saver)
        await first.ainvoke({"log": []}, THREAD, durability="sync")
    saver.crashes = False

    again = fan(a=winner_again, b=loser_again, **options | {"c": answers("c")}).build(saver)
    state = await again.ainvoke(None, THREAD)
    assert list(data(state)["results"]) == [answered]
    assert data(state)["errors"]["c"] == "ValueError: stored"
    assert state["log"] == ["p", answered, "j"]


def after_yielding(node):
    async def later(state):
        await asyncio.sleep(0)
        return await node(state)

    return later


async def test_the_deadline_restarts_on_resume():
    async def asks_on_the_loop(state):
        return tagged("x", interrupt("?"))

    builder = fan(x=asks_on_the_loop, y=answers("y"), j=statuses, join=Join(timeout=0.5))
    graph = builder.build(InMemorySaver())
    await graph.ainvoke({"log": []}, THREAD)
    await asyncio.sleep(0.6)
    assert (await graph.ainvoke(Command(resume="go"), THREAD))["output"] == {"x": "ok", "y": "ok"}


async def test_a_node_timeout_is_a_branchs_status_or_else_the_runs_error():
    limit = {"x": {"timeout": 0.01}}
    state = await run(fan(x=Hangs(), y=logs("y"), options=limit, join=Join(require=1)))
    assert data(state)["errors"] == {"x": "timed out after 0.01 s"}
    with pytest.raises(FlowError, match=r'node "x" timed out after 0\.01 s'):
        await run(wired("START x END", x=Hangs(), options=limit))


@pytest.fixture
def backoffs(monkeypatch):
    waits, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: waits.append(seconds) or sleep(0))
    return waits


async def test_retries_back_off_with_jitter(backoffs):
    tries = iter([fails(), Hangs(), fails(), logs("x")])

    async def flaky(state):
        return await next(tries)(state)

    options = {"x": {"retries": 3, "timeout": 0.3}}
    assert (await run(wired("START x END", x=flaky, options=options)))["log"] == ["x"]
    assert all(most / 2 <= wait < most for wait, most in zip(backoffs, [0.25, 0.5, 1], strict=True))


async def test_the_last_failure_is_raised_when_retries_run_out(backoffs):
    with pytest.raises(ValueError, match="broken"):
        await run(wired("START x END", x=fails(), options={"x": {"retries": 2}}))
    assert len(backoffs) == 2


async def sends_then_fails(state):
    current_attempt.get().accepted_sends += 1
    raise ValueError("broken")


@pytest.mark.parametrize("node", [sends_then_fails, chain(sends_then_fails)], ids=["node", "chain"])
async def test_a_send_that_an_agent_may_have_accepted_is_not_retried(backoffs, node):
    with pytest.raises(ValueError, match="broken"):
        await run(wired("START x END", x=node, options={"x": {"retries": 2}}))
    assert backoffs == []


async def test_a_pause_or_a_cancellation_is_not_retried(backoffs):
    retried = {"x": {"retries": 2}}
    graph = wired("START x END", x=asks("x"), options=retried).build(InMemorySaver())
    assert "__interrupt__" in await graph.ainvoke({"log": []}, THREAD)
    await run(fan(x=Hangs(), y=logs("y"), options=retried, join=Join(first=1)))
    assert backoffs == []


@pytest.mark.parametrize(
    "options",
    [{"require": -1}, {"require": "any"}, {"first": 0}, {"timeout": 0}, {"max_concurrency": 1.5}],
)
def test_a_bad_join_is_refused(options):
    with pytest.raises(FlowError, match=rf"Join\({next(iter(options))}="):
        Join(**options)


def fails_once(calls):
    async def node(state):
        calls.append("flaky")
        if calls.count("flaky") == 1:
            raise ValueError("once")

    return node


async def test_a_retry_keeps_the_answer_to_its_pause(monkeypatch):
    monkeypatch.setattr("fanflow.engine.node.FIRST_BACKOFF_SECONDS", 0)
    flaky = fails_once([])

    async def node(state):
        answer = interrupt("?")
        await flaky(state)
        return tagged("x", answer)

    graph = fan(x=node, y=logs("y"), options={"x": {"retries": 1}}).build(InMemorySaver())
    await graph.ainvoke({"log": []}, THREAD)
    state = await graph.ainvoke(Command(resume="yes"), THREAD)
    assert data(state)["results"]["x"] == {"output_text": "yes"}


async def test_a_retried_chain_resumes_in_the_try_that_paused(monkeypatch):
    monkeypatch.setattr("fanflow.engine.node.FIRST_BACKOFF_SECONDS", 0)
    calls = []
    steps = chain(counted(calls, "one"), fails_once(calls), asks("x"))
    graph = fan(x=steps, y=logs("y"), options={"x": {"retries": 2}}).build(InMemorySaver())
    [pause] = (await graph.ainvoke({"log": []}, THREAD))["__interrupt__"]
    state = await graph.ainvoke(Command(resume={pause.id: "yes"}), THREAD)
    assert data(state)["results"]["x"] == {"output_text": "yes"}
    assert calls == ["one", "flaky", "one", "flaky"]
