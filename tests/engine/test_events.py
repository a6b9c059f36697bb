import pytest

from fanflow import END, START, AgentError, GraphBuilder, Join, JoinFailed, chain
from fanflow.attempt import current_attempt
from fanflow.events import BranchEvent, Chunk, DraftChunk, NodeEvent, Watcher
from tests.support.graphs import Hangs, Logged, answers, data, fails, fan, logs, merge, wired


async def watched(builder, **options):
    events = []
    config = Watcher(events.append, **options).attach({})
    return events, await builder.build().ainvoke({"log": []}, config)


async def test_each_branch_starts_and_ends_once():
    paths = "START x x2 j END, START y j, START z z2 j"
    nodes = {"x2": chain(answers("x")), "y": fails(), "z2": Hangs()}
    events, _ = await watched(wired(paths, join=Join(first=1), **nodes))
    branches = [(e.source, e.status, e.text) for e in events if isinstance(e, BranchEvent)]
    assert sorted(branches) == [
        ("x", "ok", "from x"),
        ("x", "running", ""),
        ("y", "failed", ""),
        ("y", "running", ""),
        ("z", "cancelled", ""),
        ("z", "running", ""),
    ]
    assert {e.name for e in events if isinstance(e, NodeEvent)} == {"x", "x2", "y", "z", "z2", "j"}


async def test_only_the_exit_nodes_chunks_are_passed_on():
    def speaks(word):
        def node(state):
            if send := current_attempt.get().send_chunk:
                send(word)

        return node

    builder = fan(x=speaks("x"), y=speaks("y"), j=chain(speaks("early"), speaks("last")))
    events, _ = await watched(builder, wants_chunks=True)
    assert [event for event in events if isinstance(event, Chunk)] == [Chunk("last")]


async def test_hidden_errors_are_logged_and_our_own_are_passed_on(caplog):
    async def unreachable(state):
        raise AgentError("no answer from there")

    builder = fan(x=fails("secret"), y=unreachable, z=logs("z"), join=Join(require=1))
    events, state = await watched(builder, hides_errors=True)
    errors = data(state)["errors"]
    assert errors["y"] == "no answer from there"
    assert errors["x"].removeprefix("internal error, logged as ") in caplog.text
    assert "secret" in caplog.text
    assert "secret" not in str((events, state))


async def test_a_failed_join_hides_errors_from_inner_graphs_too():
    inner = fan(a=fails("secret"), b=logs("b")).build()
    with pytest.raises(JoinFailed) as caught:
        await watched(fan(x=inner, y=logs("y")), hides_errors=True)
    assert "secret" not in str(caught.value)


async def test_drafts_name_their_item_even_from_inside_a_chain():
    async def speak(state):
        current_attempt.get().new_draft()(state["item"])

    builder = GraphBuilder(Logged).node("worker", chain(speak)).node("j", merge, node_kind="merge")
    builder.fan_out(START, lambda state: ["p", "q"], "worker").edge("worker", "j").edge("j", END)
    events, _ = await watched(builder, wants_drafts=True)
    drafts = {(each.name, each.text) for each in events if isinstance(each, DraftChunk)}
    assert drafts == {("worker[0]", "p"), ("worker[1]", "q")}


async def test_details_come_only_if_wanted_and_never_fail_a_run():
    circle = []
    circle.append(circle)
    builder = fan(x=lambda state: {"log": [circle]}, y=lambda state: {"log": ["y" * 300_000]})

    events, _ = await watched(builder, wants_details=True)
    ended = [each for each in events if isinstance(each, NodeEvent) and each.status == "ok"]
    assert {each.name: each.details["data"] for each in ended if each.name != "j"} == {
        "p": {"log": ["p"]},
        "x": "(a dict that JSON cannot hold)",
        "y": "(300,013 characters, too many to keep)",
    }
    events, _ = await watched(builder)
    assert {each.details for each in events if isinstance(each, NodeEvent)} == {None}
