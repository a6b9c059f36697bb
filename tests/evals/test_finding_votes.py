"""An evaluation scores a vote's answer, and the branches' ballots, wherever the vote is called."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from fanflow import (
    END,
    START,
    BranchResult,
    FlowError,
    GraphBuilder,
    Join,
    Vote,
    branch_results,
    chain,
    extract_query,
    tagged,
)
from fanflow.evals.scoring import Scorer
from tests.support.evals import evaluate, flow_of, lists, measure

VOTE = Vote("label")
# A question is the labels that a, b and c give it, and `-` fails. The vote is right on 8 of 12.
ROWS = {f"{labels}{n}": "x" for labels in ("xxy", "xyx", "yyx") for n in range(4)}


def labeller(index):
    async def node(state):
        if (label := extract_query(state)[index]) == "-":
            raise FlowError("it is down")
        return tagged("abc"[index], {"output_text": "My view.", "output_data": {"label": label}})

    return node


def flow_with(merge, **options):
    return flow_of("abc", merge=merge, **{"abc"[n]: labeller(n) for n in range(3)}, **options)


def scores(found):
    """Return the flow's score and each branch's, as numbers of cases."""
    return [
        round(e["score"] * found["cases"]) for e in (found["flow"], *found["branches"].values())
    ]


def helper(state):
    return VOTE.merge(branch_results(state))


async def calls_a_helper(state):
    return helper(state)


def uses_a_thread_pool(state):
    with ThreadPoolExecutor() as pool:
        return pool.submit(helper, state).result()


def makes_its_own_vote(state):
    return Vote(lambda result: result.output["output_data"]["label"]).merge(branch_results(state))


def takes_two_votes(state):
    Vote().merge(branch_results(state))
    output = helper(state)
    Vote().merge(branch_results(state))
    return output


@pytest.mark.parametrize(
    ("merge", "after"),
    [
        (calls_a_helper, None),
        (lambda state: helper(state), None),
        (uses_a_thread_pool, None),
        (makes_its_own_vote, None),
        (takes_two_votes, None),
        (chain(lambda state: {}, helper), None),
        (GraphBuilder().node("in", helper).edge(START, "in").edge("in", END).build(), None),
        (lambda state: {}, {"fn": helper}),
    ],
    ids=["async", "sync", "pool", "local", "two votes", "chain", "graph", "later node"],
)
async def test_a_keyed_vote_with_no_until_scores_8_of_12(tmp_path, merge, after):
    found = await evaluate(flow_with(merge, after=after), ROWS, tmp_path)

    assert scores(found) == [8, 8, 4, 8]
    assert [each["worth"] for each in found["branches"].values()] == pytest.approx(
        [1 / 3, 0, 0], abs=1e-9
    )


@pytest.mark.parametrize("concurrency", [1, 8])
async def test_a_case_that_fails_before_the_first_vote_is_scored_under_it(tmp_path, concurrency):
    def needs_a_vote(output, case):
        return output["output_data"]["answer"] == case["expected"]

    graph, scorer = flow_with(helper, join=Join()), Scorer("strict", needs_a_vote)
    rows = {"xx-": "x", "xyx": "x"}

    found = await evaluate(graph, rows, tmp_path, scorer=scorer, concurrency=concurrency)

    assert scores(found) == [1, 2, 1, 1]


async def test_a_case_that_is_answered_before_the_first_vote_is_scored_under_it(tmp_path):
    def merge(state):
        return {"output": {"output_text": "?"}} if "!" in extract_query(state) else helper(state)

    found = await evaluate(flow_with(merge), {"xxy!": "x", "xyx": "x"}, tmp_path, concurrency=1)

    assert scores(found) == [1, 2, 1, 1]


async def test_a_vote_among_other_voters_is_not_applied_to_the_branches(tmp_path):
    def votes_on_samples(state, source="a"):
        samples = [BranchResult(source, output={"output_data": {"size": 1}})]
        Vote("size").merge(samples)
        return tagged("a", "x")

    after = {"fn": lambda state: votes_on_samples(state, "sample") and None}
    graph = flow_of(
        "ab", merge=lists, after=after, a=votes_on_samples, b=lambda s: tagged("b", "y")
    )

    found = await evaluate(graph, {"?": "x"}, tmp_path, scorer=Scorer("contains"))

    assert scores(found) == [1, 1, 0]


async def test_the_vote_of_a_flow_that_is_one_node_of_another_is_scored(tmp_path):
    graph = GraphBuilder().node("in", flow_with(helper)).edge(START, "in").edge("in", END).build()

    (result,) = await measure(graph, {"xxy": "x"}, tmp_path)

    assert (result.flow.score, result.flow.answer) == (1, "x")


async def test_evaluations_at_once_do_not_see_each_others_votes(tmp_path):
    voted, listed = await asyncio.gather(
        evaluate(flow_with(helper), ROWS, tmp_path / "voted"),
        evaluate(flow_with(lists), ROWS, tmp_path / "listed"),
    )

    assert (scores(voted), scores(listed)) == ([8, 8, 4, 8], [0, 0, 0, 0])
