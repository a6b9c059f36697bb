"""Standbys, `until` and `hedge`, on a clock that skips its waits."""

import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from fanflow import END, START, FlowError, Join, JoinFailed, Vote, branch_results, chain, tagged
from fanflow.events import BranchEvent, Watcher
from fanflow.state.channels import REPORTS
from tests.support.clock import now, skipping
from tests.support.graphs import THREAD, fan, wired

FAILS, ASKS = object(), object()


class Flow:
    """Scripted branches, each an answer or (seconds, answer). Capitals are standbys."""

    def __init__(self, join, vote=None, saver=None, **branches):
        self.starts, self.branches, self.events = [], branches, []

        async def merge(state):
            self.statuses = {each.source: each.status for each in branch_results(state)}
            self.ended = now()
            return {"log": ["j"], **(vote.merge(branch_results(state)) if vote else {})}

        nodes = {name: self._node(name) for name in branches}
        options = {name: {"standby": name.isupper()} for name in branches}
        self.builder = fan(join=join, options=options, j=merge, **nodes)
        self.graph = self.builder.build(saver or InMemorySaver())

    def _node(self, name):
        async def node(state):
            script = self.branches[name]
            seconds, answer = script if isinstance(script, tuple) else (1, script)
            self.starts.append((name, now()))
            if answer is ASKS:
                answer = interrupt(name)
            await asyncio.sleep(seconds)
            if answer in (FAILS, "fail"):
                raise ValueError("down")
            return {"log": [name], **tagged(name, answer)}

        return node

    def run(self, *answers, **config):
        """Run the flow, answering each pause's first question. `asked` collects the questions."""

        async def converse():
            self.asked, watched = [], Watcher(self.events.append).attach({**THREAD, **config})
            state = await self.graph.ainvoke({"log": []}, watched)
            for answer in answers:
                self.asked.append(sorted(pause.value for pause in state["__interrupt__"]))
                first = min(state["__interrupt__"], key=lambda pause: pause.value.lower())
                await asyncio.sleep(100)
                state = await self.graph.ainvoke(Command(resume={first.id: answer}), watched)
            assert "__interrupt__" not in state
            return state

        return skipping(converse())

    @property
    def called(self):
        return "".join(name for name, _ in self.starts)


@pytest.mark.parametrize(
    ("b", "arbiter", "text", "called"),
    [
        ("refund", "other", "Refund.", "ab"),
        ("spam", "other", "other", "abC"),
        (FAILS, "other", "other", "abC"),
        ("spam", FAILS, "Refund.", "abC"),
    ],
)
def test_a_cascade(b, arbiter, text, called):
    vote = Vote(arbiter="C")
    flow = Flow(Join(until=vote.decided), vote, a="Refund.", b=b, C=arbiter)
    assert (flow.run()["output"]["output_text"], flow.called) == (text, called)


@pytest.mark.parametrize(("rest", "status"), [("de", "cancelled"), ("DE", "skipped")])
def test_three_of_five_that_agree_end_the_vote(rest, status):
    flow = Flow(
        Join(until=Vote().decided), Vote(), a="x", b="x", c="x", **dict.fromkeys(rest, (9, "y"))
    )
    assert flow.run()["output"]["output_data"]["errors"] == {}
    assert (flow.ended, [flow.statuses[name] for name in rest]) == (1, [status] * 2)
    events = [
        each for each in flow.events if isinstance(each, BranchEvent) and each.source == rest[0]
    ]
    assert [each.status for each in events] == (
        ["skipped"] if rest == "DE" else ["running", status]
    )


@pytest.mark.parametrize(
    ("a", "starts", "ended", "statuses"),
    [
        ((0.29, "x"), [], 0.29, "ok skipped skipped"),
        ((0.1, FAILS), [0.1], 0.3, "failed ok skipped"),
        ((0.4, "x"), [0.3], 0.4, "ok cancelled skipped"),
        ((9, "x"), [0.3], 0.5, "cancelled ok skipped"),
    ],
)
def test_a_hedge_starts_only_for_a_slow_or_failed_branch(a, starts, ended, statuses):
    flow = Flow(Join(first=1, hedge=0.3), a=a, B=(0.2, "y"), C="z")
    flow.run()
    assert ([time for _, time in flow.starts[1:]], flow.ended) == (starts, ended)
    assert " ".join(flow.statuses.values()) == statuses


@pytest.mark.parametrize(
    ("join", "branches", "starts"),
    [
        (Join(first=1, hedge=2), {"a": (9, "x"), "B": (9, "x"), "C": "x"}, [0, 2, 4]),
        (Join(first=1, hedge=2, max_concurrency=1), {"a": (9, FAILS), "B": "x"}, [0, 9]),
        (Join(first=1), {"a": FAILS, "b": (5, FAILS), "C": FAILS, "D": "x"}, [0, 0, 5, 6]),
        (Join(first=1), {"A": FAILS, "B": "x", "C": "x"}, [0, 1]),
        (Join(require=2), {"A": "x", "b": "x", "c": FAILS, "D": "x"}, [0, 0, 1]),
        (Join(require=1, hedge=2), {"a": "x", "b": (9, "x"), "C": "x"}, [0, 0]),
        (Join(require=0, timeout=3), {"a": (9, "x"), "B": "x"}, [0]),
        (Join(until=lambda results: False), {"a": "x", "B": "x", "C": "x"}, [0, 1, 2]),
        (Join(require=2, until=lambda results: True), {"a": "x", "B": "x", "C": "x"}, [0, 1]),
    ],
)
def test_when_each_standby_starts(join, branches, starts):
    flow = Flow(join, **branches)
    flow.run()
    assert [time for _, time in flow.starts] == starts
    assert {name for name in branches if flow.statuses[name] == "skipped"} == {*branches} - {
        *flow.called
    }


def test_a_join_that_its_standbys_cannot_save_fails_without_them():
    flow = Flow(Join(require=3), a=FAILS, b=FAILS, c="x", D="x")
    with pytest.raises(JoinFailed, match="needs 3 of 4"):
        flow.run()
    assert flow.called == "abc"


def test_until_sees_every_branch_after_each_end_and_its_error_fails_the_run():
    seen = []

    def until(results):
        seen.append(" ".join(each.status for each in results))
        return {"ok failed pending": False}.get(seen[-1], len(seen) > 2 and 1 / 0)

    with pytest.raises(ZeroDivisionError):
        Flow(Join(until=until), a="x", b=(2, FAILS), C="x").run()
    assert seen == ["ok pending pending", "ok failed pending", "ok failed ok"]


def test_a_paused_branch_holds_the_standbys_back_and_the_hedges_clock_starts_again():
    flow = Flow(Join(first=1, hedge=2), a=(9, ASKS), b=(5, FAILS), C="x", D="x")
    assert flow.run("x")["log"] == ["p", "C", "j"]
    assert (flow.asked, flow.starts) == ([["a"]], [("a", 0), ("b", 0), ("a", 105), ("C", 107)])


@pytest.mark.parametrize("join", [Join(first=1), Join(require=1)])
def test_a_standby_may_pause_too(join):
    flow = Flow(join, a=ASKS, B=ASKS, C="x")
    assert flow.run("fail", "x")["log"] == ["p", "B", "j"]
    assert (flow.asked, flow.statuses["C"]) == ([["a"], ["B"]], "skipped")


def test_on_a_resume_until_judges_all_that_was_stored_and_no_part_of_it():
    def two_and_no_dissent(results):
        texts = [each.text for each in results if each.status == "ok"]
        return len(texts) > 1 and len(set(texts)) == 1

    class InDeclaredOrder(InMemorySaver):  # A database returns writes in this order.
        def get_tuple(self, config):
            stored = super().get_tuple(config)
            if stored:
                stored.pending_writes.sort(key=lambda w: w[2]["index"] if w[1] == REPORTS else -1)
            return stored

    branches = {"a": (2, "x"), "b": (3, "x"), "c": "y", "D": ASKS}
    flow = Flow(Join(until=two_and_no_dissent), saver=InDeclaredOrder(), **branches)
    flow.run("y")
    assert flow.statuses["D"] == "ok"


def test_a_hedged_standby_that_had_paused_goes_on_at_once():
    flow = Flow(Join(first=2, hedge=2), a=(5, "x"), B=ASKS, C="x")
    flow.run("x")
    assert flow.starts == [("a", 0), ("B", 2), ("B", 105)]


def test_a_pause_in_a_nested_graph_comes_out_alone():
    inner = Flow(Join(first=1), a=ASKS, B="x")
    outer = Flow(Join(first=1), a="unused", B="unused")
    outer.graph = fan(
        x=chain(inner.builder.build()),
        Y=inner._node("B"),
        join=Join(first=1),
        options={"Y": {"standby": True}},
    ).build(InMemorySaver())
    assert outer.run("fail")["log"] == ["p", "p", "B", "j", "j"]
    assert (outer.asked, inner.called) == ([["a"]], "aaB")


def test_langgraphs_own_limit_keeps_the_order_and_does_not_stall():
    flow = Flow(Join(require=2), A="x", b=ASKS, c=FAILS, D="x")
    assert flow.run("x", max_concurrency=1)["log"] == ["p", "A", "b", "j"]
    assert flow.statuses == {"A": "ok", "b": "ok", "c": "failed", "D": "skipped"}


def test_each_pass_of_a_loop_decides_afresh():
    flow, answers = Flow(Join(first=1), a="x", B="x"), iter([FAILS, "x", FAILS])

    async def again(state):
        flow.branches["a"] = next(answers)

    async def onward(state):
        return END if state["log"].count("j") == 3 else "p"

    nodes = {"p": again, "a": flow._node("a"), "B": flow._node("B")}
    builder = wired(
        "START p a j, p B j", join=Join(first=1), options={"B": {"standby": True}}, **nodes
    )
    flow.graph = builder.conditional_edge("j", onward, ["p", END]).build(max_iterations=3)
    assert flow.run()["log"] == ["B", "j", "a", "j", "B", "j"]


@pytest.mark.parametrize(
    ("picked", "called"), [(["a"], "a"), (["a", "C"], "aC"), (["B", "C"], "B")]
)
def test_a_standby_counts_only_if_its_router_picks_it(picked, called):
    async def route(state):
        return picked

    flow = Flow(Join(first=1), a="x", B="x", C="x")
    options = {name: {"standby": True} for name in "BC"}
    nodes, join = (
        {name: flow._node(name) for name in "aBC"},
        Join(until=lambda r: r[0].source != "a"),
    )
    builder = wired("a j END, B j, C j", join=join, options=options, **nodes)
    flow.graph = builder.conditional_edge(START, route, list("aBC")).build()
    flow.run()
    assert flow.called == called


class LosesOneReport(InMemorySaver):
    """A saver that crashes at the end of the fan-out, having stored all reports but one."""

    lost = None

    async def aput_writes(self, config, writes, *args, **options):
        if not any(
            key == REPORTS and each["branch"]["source"] == self.lost for key, each in writes
        ):
            await super().aput_writes(config, writes, *args, **options)

    async def aput(self, config, checkpoint, *args):
        if self.lost and checkpoint["channel_values"].get(REPORTS):
            raise ConnectionError("the crash")
        return await super().aput(config, checkpoint, *args)


@pytest.mark.parametrize(
    ("lost", "b_again", "called", "text"),
    [("b", "y", "bC", "z"), ("b", "x", "b", "x"), ("C", "y", "", "x"), ("nobody", "y", "", "x")],
)
def test_after_a_crash_it_decides_again_from_what_was_stored(lost, b_again, called, text):
    vote, saver = Vote(arbiter="C"), LosesOneReport()
    flow, saver.lost = Flow(Join(until=vote.decided), vote, saver, a="x", b="x", C="z"), lost
    with pytest.raises(ConnectionError):
        skipping(flow.graph.ainvoke({"log": []}, THREAD, durability="sync"))
    saver.lost, flow.branches["b"], flow.starts = None, b_again, []
    state = skipping(flow.graph.ainvoke(None, THREAD))
    assert (flow.called, state["output"]["output_text"]) == (called, text)
    assert state["log"].count("j") == 1


async def is_async(results):
    return True


@pytest.mark.parametrize(
    "options", [{"until": Vote()}, {"until": is_async}, {"until": any, "first": 1}, {"hedge": 0}]
)
def test_a_bad_join_is_refused(options):
    with pytest.raises(FlowError) as raised:
        Join(**options)
    assert raised.value.code == "INVALID_ARGUMENT"


def test_until_requires_one_unless_it_is_told():
    assert [Join(until=any, **given).require for given in ({}, {"require": "all"})] == [1, "all"]
