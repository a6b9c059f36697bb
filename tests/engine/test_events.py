import pytest

from fanflow import AgentError, Join, JoinFailed, chain
from fanflow.attempt import current_attempt
from fanflow.events import BranchEvent, Chunk, NodeEvent, Watcher
from tests.support.graphs import Hangs, answers, data, fails, fan, logs, wired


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
