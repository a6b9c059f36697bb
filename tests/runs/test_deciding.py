"""A cascade through the server, and through a crash."""

import pytest

from tests.support.callers import answer_of, progress_in, wait_for_branches
from tests.support.flows import until

GRAPH = """\
import asyncio
from pathlib import Path

from fanflow import END, START, GraphBuilder, Join, Vote, branch_results, extract_query, tagged

VOTE = Vote(arbiter="c")


def voter(name):
    async def node(state):
        with Path("calls").open("a") as calls:
            calls.write(name)
        while Path(f"hold-{name}").exists():
            await asyncio.sleep(0.02)
        return tagged(name, extract_query(state)["abc".index(name)])

    return node


def build_graph(settings):
    builder = GraphBuilder().edge("merge", END)
    builder.node("merge", lambda s: VOTE.merge(branch_results(s)), join=Join(until=VOTE.decided))
    for name in "abc":
        builder.node(name, voter(name), standby=name == "c").edge(START, name).edge(name, "merge")
    return builder.build()
"""


def calls_in(project):
    return "".join(sorted((project.folder / "calls").read_text()))


def test_a_stream_tells_of_the_standby_that_was_skipped(project):
    project.write("app/graph.py", GRAPH)
    with project.serve().caller().stream("xxz") as events:
        told = [each for each in map(progress_in, events) if each.get("source") == "c"]
    assert told == [{"source": "c", "status": "skipped", "text": "", "error": None}]


@pytest.mark.parametrize(
    ("ballots", "held", "answer", "calls"),
    [("xxz", "b", "x", "abb"), ("xyz", "b", "z", "abbc"), ("xyz", "c", "z", "abcc")],
)
@pytest.mark.slow
def test_after_a_kill_only_the_branch_in_flight_is_called_again(
    project, ballots, held, answer, calls
):
    project.write("app/graph.py", GRAPH)
    project.write(f"hold-{held}", "")
    server = project.serve()
    with server.caller().stream(ballots) as events:
        task = next(events)["task"]
        wait_for_branches(events, *"ab".replace(held, ""))
        until(lambda: held in calls_in(project))
        server.kill()
    (project.folder / f"hold-{held}").unlink()
    assert answer_of(project.serve().caller().settled(task)) == answer
    assert calls_in(project) == calls
