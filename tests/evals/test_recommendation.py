"""The options, the recommendation and the warnings, on panels that are made by a seeded chance."""

import random
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from fanflow import BranchResult, FlowError, Vote
from fanflow.evals.score_matrix import Arrangement, ScoreMatrix
from fanflow.evals.statistics import beats, cases_needed, interval_of
from tests.support.evals import by_chance, findings_of, measured_of

CHEAP_AND_DEAR = {"a": 0.85, "b": 0.85, "c": 0.6, "dear": 0.95}
PRICES = {"a": 0.001, "b": 0.001, "c": 0.001, "dear": 0.05}


def codes(found):
    return [each.code for each in found.warnings]


def by_the_vote(row, way, weights):
    """Whether it is right, and how many it asks."""
    results = [
        BranchResult(name, text="" if row[name] is None else str(row[name]), weight=weights[name])
        for name in row
        if name in way.members
    ]
    vote = Vote(arbiter=way.arbiter, agree=way.agree)
    for waiting in ({way.standby, way.arbiter}, {way.arbiter}, set()):
        so_far = [replace(e, status="pending") if e.source in waiting else e for e in results]
        if vote.decided(so_far):
            break
    try:
        answer = vote.merge(so_far)["output"]["output_text"]
    except FlowError:
        answer = None
    return answer == "0", len(results) - len(waiting - {None})


@pytest.mark.parametrize(("seed", "size"), [(0, 3), (1, 4), (2, 5), (3, 22)])
def test_any_arrangement_does_what_the_vote_does_case_by_case(seed, size):
    chance, names = random.Random(seed), [f"b{n}" for n in range(size)]
    weights = {name: chance.choice([0.1, 0.2, 0.3, 1]) for name in names}
    rows = [{name: chance.choice([0, 0, 1, 2, None]) for name in names} for _ in range(40)]
    matrix = ScoreMatrix(measured_of(rows), weights)

    for members in (*list(combinations(names, 2))[:3], tuple(names[1:]), tuple(names)):
        ways = [Arrangement(members)]
        for arbiter in members[:3]:
            others = tuple(each for each in members if each != arbiter)
            standbys = (None, *others) if len(others) == 3 else (None,)
            ways += [Arrangement(others, arbiter, standby) for standby in standbys]
        for way in ways:
            scores, usage, _ = matrix.simulate(way)
            rights, asked = zip(*(by_the_vote(row, way, weights) for row in rows), strict=True)
            assert (scores.tolist(), usage.calls) == (list(rights), sum(asked))


def test_cheap_branches_that_are_checked_by_a_dear_one_are_recommended():
    found = findings_of(by_chance(CHEAP_AND_DEAR, 600, seed=1), PRICES).as_json()

    best, dear = found["recommended"], found["branches"]["dear"]
    assert (best["kind"], best["branches"], best["arbiter"]) == ("cascade", ("a", "b"), "dear")
    assert best["cost"] < 0.4 * dear["cost"]
    assert {k: v for k, v in best.items() if k not in ("why", "apply")} in found["options"]
    combined = [each for each in found["options"] if each["kind"] != "single"]
    assert len(found["options"]) - len(combined) == 4
    for each in combined:
        assert each["interval"][0] < each["score"] < each["interval"][1]
        rivals = (other for other in found["options"] if other is not each)
        is_beaten = any(o["score"] >= each["score"] and o["cost"] <= each["cost"] for o in rivals)
        assert not is_beaten or len(each["branches"]) == 4  # The flow as it is, is always listed.


def test_a_wider_tolerance_buys_a_cheaper_option():
    found = findings_of(by_chance(CHEAP_AND_DEAR, 600, seed=1), PRICES, tolerance=0.2)
    assert found.advice.option.usage.cost == 0.6


def test_there_is_no_advice_until_every_cost_is_known():
    found = findings_of(by_chance(CHEAP_AND_DEAR, 600, seed=1), {"dear": 0.05}).as_json()

    assert found["recommended"] is None
    assert "the cost of a, b and c is not known" in found["notes"][0]
    assert "price=(IN, OUT)" in found["notes"][0]


def test_two_of_three_wins_where_a_third_cheap_branch_spares_the_dear_one():
    skills = dict.fromkeys("abc", 0.85) | {"dear": 0.97}
    rows = by_chance(skills, 600, seed=1, wrong_answers=1000)

    best = findings_of(rows, PRICES | {"b": 0.002}).advice.option

    assert best.arrangement == Arrangement(("a", "b", "c"), "dear", standby="b")


def test_a_cheaper_option_that_is_passed_over_is_called_lucky():
    found = findings_of(by_chance(CHEAP_AND_DEAR, 30, seed=3), PRICES)

    chosen = found.advice.option
    assert chosen.arrangement == Arrangement(("dear",))
    assert any(e.score >= chosen.score and e.cost < chosen.cost for e in found.options)
    assert found.advice.why.endswith("may only have been lucky.")


def test_a_vote_that_drowns_its_best_branch_hurts():
    found = findings_of(
        by_chance({"a": 0.5, "b": 0.5, "c": 0.9}, 300, seed=2, wrong_answers=1), PRICES
    )

    assert codes(found) == ["MERGE_HURTS"]
    assert found.advice.option.arrangement == Arrangement(("c",))
    assert found.advice.why.startswith("It beats every other branch")


def test_a_vote_that_helps_is_kept_and_thirty_cases_cannot_tell():
    rows = by_chance(dict.fromkeys("abc", 0.7), 1000, seed=3, wrong_answers=50)
    many, few = findings_of(rows, PRICES), findings_of(rows[:30], PRICES)

    assert (codes(many), many.advice.option.size) == ([], 3)
    assert "by more than chance" in many.advice.why
    assert codes(few) == ["TOO_FEW_CASES"]
    assert few.advice.option.score >= few.flow.score - 0.01


def test_the_flow_as_it_stands_may_be_the_best():
    rows = [{name: int(name in wrong) for name in "abcde"} for wrong in combinations("abcde", 2)]
    prices = dict.fromkeys("abcde", 0)

    advice = findings_of(rows * 30, prices).advice

    assert (advice.option.score, advice.option.is_current) == (1, True)


def test_enough_cases_can_tell_that_two_are_alike():
    rows = [dict.fromkeys("abc", n % 2) for n in range(1000)]
    assert (codes(findings_of(rows)), codes(findings_of(rows[:30]))) == ([], ["TOO_FEW_CASES"])


def test_no_right_answer_gives_no_advice():
    found = findings_of([dict.fromkeys("abc", 1)] * 20)
    assert (found.advice, [each.code for each in found.warnings]) == (None, ["MOSTLY_WRONG"])
    assert "no answer is right" in found.no_advice


@pytest.mark.slow
def test_among_equally_good_branches_a_winner_is_seldom_claimed():
    """Each tosses a coin, so no vote of them is any better either."""
    claims = 0
    for seed in range(200):
        chance = random.Random(seed)
        rows = [{name: chance.randint(0, 1) for name in "abcde"} for _ in range(100)]
        found = findings_of(rows, dict.fromkeys("abcde", 1))
        claims += "MERGE_HURTS" in codes(found) or "beats" in found.advice.why
    assert claims < 10


def test_a_gain_of_four_points_shows_one_time_in_five_with_100_cases():
    chance = np.random.default_rng(0)
    gains = chance.choice([1.0, -1.0, 0.0], (400, 100), p=[0.07, 0.03, 0.9])
    shown = np.mean([beats(each.clip(0), (-each).clip(0)) for each in gains])
    assert 0.1 < shown < 0.3


def test_the_figures_are_those_of_the_textbooks():
    def scores(*counts):
        return np.repeat([each for each, _ in counts], [each for _, each in counts]).astype(float)

    assert interval_of(scores((1, 81), (0, 182))) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert interval_of(scores((0.4, 2), (0.6, 2))) == pytest.approx((0.3163, 0.6837), abs=1e-4)
    assert interval_of(scores((1, 1))) == pytest.approx((0.2065, 1), abs=1e-4)
    assert beats(scores((1, 6)), scores((0, 6)))  # 1 in 64.
    assert not beats(scores((1, 5)), scores((0, 5)))
    assert not beats(scores((1, 6)), scores((0, 6)), among=4)
    one, other = scores((1, 14), (0, 86)), scores((0, 14), (1, 10), (0, 76))
    assert cases_needed(one, other, 0.01) == 1200
