"""Cases with no expected answers: the reference, and the bound on differing from it."""

import json

import numpy as np
import pytest
from langgraph.types import interrupt

from fanflow import AgentError, Join, Usage, Vote, branch_results, call_llm, create_registry_node
from fanflow.evals import recommendation
from fanflow.evals.answers_file import write_answers
from fanflow.evals.options import Option
from fanflow.evals.score_matrix import Arrangement, ScoreMatrix
from fanflow.evals.scoring import Scorer
from fanflow.evals.statistics import cases_to_bound, upper_bound
from fanflow.testing import fake_agents
from tests.support.evals import MODEL, evaluate, flow_of, measure, retime

pytestmark = pytest.mark.filterwarnings("ignore:.* matched no call")

PRICES = {"a": 0.001, "b": 0.001, "dear": 0.02}
BY_DEAR = Scorer("match", reference="dear")
CASCADE = {"vote": Vote(arbiter="dear"), "options": {"dear": {"standby": True}}}


def agents(**options):
    """A flow of three agents, whose costs are those that the evaluation is told."""
    nodes = {name: create_registry_node("demo:echo", source=name) for name in PRICES}
    return flow_of(PRICES, **options, **nodes)


def inputs(count):
    return [(str(number), None) for number in range(count)]


def wrong_on(*numbers):
    return lambda text: f"Answer: {'x' if int(text) in numbers else text}"


def broken_promises(trials=300, options=20, cases=400):
    """The share of trials that recommend one of many cheap options that all differ too often."""
    chance, broken = np.random.default_rng(0), 0

    def option(name, scores, cost):
        return Option(Arrangement((name,)), scores, scores.mean(), Usage(cases, cost=cost), 1)

    reference = option("dear", np.ones(cases), 10)
    for _ in range(trials):
        drawn = (chance.random((options, cases)) > 0.0501).astype(float)
        cheap = [option(str(n), scores, 1) for n, scores in enumerate(drawn)]
        broken += (
            recommendation.by_agreement([*cheap, reference], reference, 0.05).option != reference
        )
    return broken / trials


@pytest.fixture
def no_estimate(monkeypatch):
    monkeypatch.setattr(recommendation, "cases_to_bound", lambda *_: None)  # It takes the time.


def test_the_promise_breaks_in_under_one_trial_in_twenty(no_estimate):
    assert broken_promises() < 0.05


def test_that_simulation_catches_a_bound_that_is_not_corrected(no_estimate, monkeypatch):
    monkeypatch.setattr(recommendation, "upper_bound", lambda hits, n, _: upper_bound(hits, n, 1))
    assert broken_promises() > 0.25


def test_the_bound_is_clopper_and_pearsons():
    assert upper_bound(0, 59, 1) == pytest.approx(1 - 0.05 ** (1 / 59))
    assert upper_bound(5, 100, 2) == pytest.approx(0.1128, abs=1e-4)
    assert upper_bound(7, 7, 1) == 1
    assert (cases_to_bound(0, 0.05, 1), cases_to_bound(0.05, 0.05, 1)) == (59, None)


@pytest.mark.slow
async def test_it_recommends_the_cheapest_option_that_it_can_bound(tmp_path):
    def dear(text):
        return AgentError("down") if text == "0" else f"Let me see. The answer is {text}."

    fakes = {"a": wrong_on(*range(1, 20)), "b": wrong_on(*range(19, 40)), "dear": dear}
    with fake_agents(fakes):
        graph = agents(vote=Vote())
        found = await evaluate(graph, inputs(201), tmp_path, scorer=BY_DEAR, prices=PRICES)

    best = found["recommended"]
    assert (found["cases"], found["reference"], found["branches"]["dear"]["score"]) == (
        200,
        "dear",
        1,
    )
    assert (best["branches"], best["arbiter"], best["score"]) == (("a", "b"), "dear", 199 / 200)
    assert best["difference_at_most"] == pytest.approx(upper_bound(1, 200, among=6))
    assert best["why"].startswith(
        "On at most 5% of inputs like these it will answer otherwise than dear, "
        "with 95% confidence, at 29% of the cost. That is agreement, not truth"
    )
    assert "Left out: 1 input on which dear failed." in found["notes"]


@pytest.mark.parametrize(
    ("differing", "said"), [((), "about 90 inputs might show it"), ((1, 2), "unlikely to change")]
)
async def test_when_nothing_can_be_shown_the_reference_stands_alone(tmp_path, differing, said):
    with fake_agents({"dear": wrong_on()}, default=wrong_on(*differing)):
        graph = agents(**CASCADE)
        found = await evaluate(graph, inputs(10), tmp_path, scorer=BY_DEAR, prices=PRICES)

    best = found["recommended"]
    assert (best["kind"], best["branches"], best["difference_at_most"]) == ("single", ("dear",), 0)
    assert said in best["why"]
    assert best["why"].endswith("It costs more than the flow does now: $0.20 against $0.020.")


@pytest.mark.parametrize(
    ("scorer", "cheap", "dear", "agreement"),
    [
        (BY_DEAR, "a", '["a", "b"]', 0),
        (BY_DEAR, '{"x": 1, "y": 2}', '{"x": 1, "y": 3}', 0),
        (
            Scorer("f", lambda out, case: case["expected"] in out["output_text"], reference="dear"),
            "Oslo!",
            "Oslo",
            1,
        ),
        (Scorer("f", lambda out, case: 0.9, reference="dear"), "Oslo!", "Oslo", 0),
    ],
)
async def test_an_answer_is_the_references_wholly_or_not_at_all(
    tmp_path, scorer, cheap, dear, agreement
):
    with fake_agents({"dear": dear}, default=cheap):
        found = await evaluate(agents(**CASCADE), inputs(1), tmp_path, scorer=scorer)

    assert [each["score"] for each in found["branches"].values()] == [agreement, agreement, 1]


LABELLED = [(str(number), str(number)) for number in range(30)]


async def synthesize(state):
    return {"output": await call_llm(MODEL, state["messages"][0].text)}


def rank(state):
    best = max(branch_results(state), key=lambda each: each.text)
    return {"output": {"output_text": best.text.removeprefix("9 ")}}


@pytest.mark.parametrize(
    ("merge", "branch"), [(synthesize, wrong_on(1, 2, 3)), (rank, lambda text: f"9 {text}")]
)
async def test_a_flow_that_beats_its_branches_is_kept(tmp_path, merge, branch):
    with fake_agents({"merge": wrong_on(1)}, default=branch):
        prices = PRICES | {"merge": 0.01}
        found = await evaluate(agents(merge=merge), LABELLED, tmp_path, prices=prices)

    best = found["recommended"]
    assert (best["kind"], best["score"], best["apply"]) == ("keep", found["flow"]["score"], [])


@pytest.mark.parametrize("scorer", [Scorer("match"), BY_DEAR])
async def test_cases_that_go_to_a_person_are_shown_apart_and_not_traded(tmp_path, scorer):
    def odd(name):
        return lambda text: name if int(text) < 6 else text

    with fake_agents({name: odd(name) for name in PRICES}):
        graph = agents(vote=Vote(otherwise="ask"))
        found = await evaluate(graph, LABELLED, tmp_path, scorer=scorer, prices=PRICES)

    flow = found["flow"]
    assert (flow["asked"], flow["failed"], flow["wrong"], flow["score"]) == (6, 0, 0, 1)
    assert found["recommended"]["kind"] == "keep"


@pytest.mark.parametrize("scorer", [Scorer("match"), BY_DEAR])
async def test_a_refusal_is_not_traded_for_a_wrong_answer(tmp_path, scorer):
    def odd(name):
        return lambda text: name if int(text) < 2 else text

    with fake_agents({name: odd(name) for name in PRICES}):
        graph = agents(vote=Vote(otherwise="fail"))
        found = await evaluate(graph, LABELLED[:6], tmp_path, scorer=scorer, prices=PRICES)

    assert (found["flow"]["failed"], found["recommended"]["kind"]) == (2, "keep")
    assert found["recommended"]["why"].endswith("on the 2 cases that it refuses.")


@pytest.mark.parametrize(("dear", "alone", "in_cascade"), [(1, 1, 1), (3, 1, 0.5), (5, 0, 0.5)])
async def test_no_option_is_credited_with_an_answer_after_the_joins_timeout(
    tmp_path, dear, alone, in_cascade
):
    graph = agents(**CASCADE, join=Join(until=CASCADE["vote"].decided, timeout=4))
    with fake_agents({"a": wrong_on(0), "b": wrong_on(), "dear": wrong_on()}):
        await measure(graph, LABELLED[:2], tmp_path)
    retime(tmp_path, a=2, b=1, dear=dear)

    results = await measure(graph, LABELLED[:2], tmp_path, offline=True)

    matrix = ScoreMatrix(results, dict.fromkeys(PRICES, 1), timeout=4)
    assert matrix.scores["dear"].mean() == alone
    assert matrix.simulate(Arrangement(("a", "b"), "dear")).scores.mean() == in_cascade


async def test_there_is_no_advice_while_the_merges_cost_or_a_reply_is_missing(tmp_path):
    with fake_agents(default=wrong_on()):
        unpriced = await evaluate(agents(merge=synthesize), LABELLED[:4], tmp_path, prices=PRICES)
    prices = PRICES | {"merge": 0.01}
    graph = agents(merge=synthesize)
    partial = await evaluate(graph, LABELLED[:5], tmp_path, prices=prices, offline=True)

    assert (unpriced["recommended"], partial["recommended"]) == (None, None)
    assert "--price merge=DOLLARS" in unpriced["notes"][0]
    assert "Run it without --offline" in partial["notes"][0]


async def test_free_text_is_pointed_to_a_judge(tmp_path):
    with fake_agents({name: f"In {name}'s words." for name in PRICES}):
        found = await evaluate(agents(**CASCADE), inputs(2), tmp_path, scorer=BY_DEAR)

    [warning] = found["warnings"]
    assert warning["message"] == "the closest branch answers as dear does on 0.0% of the inputs"


async def test_a_flow_that_always_asks_has_no_score(tmp_path):
    with fake_agents(default=str):
        graph = agents(vote=Vote(), after={"fn": lambda state: interrupt("Go on?")})
        found = await evaluate(graph, LABELLED[:3], tmp_path, prices=PRICES)

    assert (found["flow"]["asked"], found["flow"]["score"]) == (3, None)


async def test_a_later_node_that_asks_does_not_hide_that_it_changes_other_answers(tmp_path):
    def after(state):
        if state["output"]["output_text"].endswith("0"):
            interrupt("Go on?")
        return {"output": {"output_text": "Something else."}}

    with fake_agents(default=wrong_on()):
        graph = agents(vote=Vote(), after={"fn": after})
        found = await evaluate(graph, LABELLED[:3], tmp_path, prices=PRICES)

    assert found["recommended"] is None
    assert "a node after the merge changes the score" in found["notes"][0]


async def test_the_answers_file_has_each_cases_data_and_no_score_for_a_question(tmp_path):
    with fake_agents(default="x"):
        graph = agents(vote=Vote(), after={"fn": lambda state: interrupt("Go on?")})
        results = await measure(graph, [({"n": 1}, "x")], tmp_path)

    write_answers(tmp_path / "all.jsonl", results, ["a"])

    row = json.loads((tmp_path / "all.jsonl").read_text())
    assert [row[key] for key in ("data", "score", "question", "a.score")] == [
        {"n": 1},
        None,
        "Go on?",
        1,
    ]


@pytest.mark.parametrize(("score", "shown"), [("match", "Oslo"), ("exact", "**Oslo**")])
async def test_an_answer_is_shown_as_it_was_compared(tmp_path, score, shown):
    with fake_agents(default="**Oslo**"):
        [case] = await measure(agents(), [("?", "Oslo")], tmp_path, scorer=Scorer(score))

    assert (case.branches["a"].answer, case.branches["a"].score) == (shown, shown == "Oslo")
