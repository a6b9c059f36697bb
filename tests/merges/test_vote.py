import asyncio
from dataclasses import replace
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanflow import BranchResult, FlowError, Vote

PENDING, FAILED = object(), object()
BY_DATA = Vote(lambda result: result.output["output_data"])


def results(*ballots, weights=()):
    """Of the branches a, b, c and so on."""
    made = []
    for position, ballot in enumerate(ballots):
        status = {id(PENDING): "pending", id(FAILED): "failed"}.get(id(ballot), "ok")
        said = {"text": str(ballot), "output": {"output_data": ballot}} if status == "ok" else {}
        weight = weights[position] if weights else 1
        error = "down" if ballot is FAILED else None
        source = "abcdefg"[position]
        made.append(
            BranchResult(source, status, **said, error=error, weight=weight, position=position)
        )
    return made


def data_of(vote, given):
    return vote.merge(given)["output"]["output_data"]


@pytest.mark.parametrize(
    ("ballots", "weights", "answer"),
    [
        ("xyyx", (), "x"),
        ("xxy", (1, 1, 3), "y"),
        ("xxy", (1, 1, 2), "x"),
        ("yxx", (0.3, 0.1, 0.2), "y"),
        ([FAILED, "", "y"], (), "y"),
        (["no", " Straße. ", "STRASSE"], (), "strasse"),
        (["no", "e\u0301。", "é"], (), "é"),
    ],
)
def test_the_heaviest_ballot_wins_and_a_tie_goes_to_the_earliest_declared(ballots, weights, answer):
    heaviest_first = sorted(results(*ballots, weights=weights), key=lambda each: -each.weight)
    assert data_of(Vote(), heaviest_first)["answer"] == answer


def test_the_output_has_the_first_winners_text_and_files_and_every_ballot():
    given = results("spam", "Refund.", FAILED, "refund")
    given[1] = replace(given[1], output={"files": [{"url": "urn:form"}]})
    given += [BranchResult(status, status, position=9) for status in ("cancelled", "skipped")]
    assert Vote().merge(given)["output"] == {
        "output_text": "Refund.",
        "output_data": {
            "answer": "refund",
            "votes": {"spam": ["a"], "refund": ["b", "d"]},
            "results": {each.source: each.output for each in given if each.status == "ok"},
            "errors": {"c": "down"},
        },
        "files": [{"url": "urn:form"}],
    }


def test_a_field_is_compared_as_text_and_a_missing_one_is_named():
    data = data_of(
        Vote("label"), results({"label": "Spam."}, {"label": "spam"}, {}, {"label": None})
    )
    assert data["votes"] == {"spam": ["a", "b"]}
    assert data["errors"] == {"c": 'it cast no ballot: its data has no "label"'}


@pytest.mark.parametrize(
    ("ballots", "votes"),
    [
        (["A", "a", None], {"A": ["a"], "a": ["b"]}),
        ([0, False, []], {"0": ["a"], "false": ["b"], "[]": ["c"]}),
        ([1, 1.0, "1"], {"1": ["a", "b"], '"1"': ["c"]}),
        ([{"a": 1, "b": (2,)}, {"b": [2.0], "a": 1}], {'{"a": 1, "b": [2]}': ["a", "b"]}),
        ([{0, 8}, {8, 0}, (1,), [1]], {"[0, 8]": ["a", "b"], "[1]": ["c", "d"]}),
        ([Decimal("1.0"), Decimal("1.00")], {"1.0": ["a", "b"]}),
    ],
)
def test_what_a_function_gives_is_compared_as_it_is(ballots, votes):
    assert data_of(BY_DATA, results(*ballots))["votes"] == votes


def test_a_ballot_that_raises_abstains():
    vote, given = Vote(lambda result: 1 / int(result.text)), results("0", "2")
    assert vote.decided(given)
    assert data_of(vote, given)["errors"] == {
        "a": "it cast no ballot: ZeroDivisionError: division by zero"
    }


def test_with_no_ballot_there_is_no_answer():
    with pytest.raises(FlowError, match=r"no branch cast a ballot \(a: down\)") as raised:
        Vote().merge(results(FAILED, ""))
    assert raised.value.code == "NO_VOTES"


@pytest.mark.parametrize(
    ("arbiter", "ballots", "is_decided"),
    [
        (None, ["x", "x", "x", PENDING, PENDING], True),
        (None, ["x", "x", "y", PENDING, PENDING], False),
        (None, ["x", PENDING], True),
        (None, [PENDING, "x"], False),
        (None, [FAILED, PENDING], False),
        ("c", ["x", "X.", PENDING], True),
        ("c", ["x", "y", PENDING], False),
        ("c", ["x", FAILED, PENDING], False),
        ("c", [PENDING, PENDING, "y"], True),
        ("d", ["x", "x", PENDING, PENDING], False),
    ],
)
def test_when_it_is_decided(arbiter, ballots, is_decided):
    assert Vote(arbiter=arbiter).decided(results(*ballots)) is is_decided


WEIGHTS = st.sampled_from([1, 1, 1, 2, 3, 0.1, 0.2, 0.3, 0, -1])
VOTERS = st.lists(st.tuples(st.sampled_from([*"xxyyz", "", FAILED]), WEIGHTS), max_size=7)


@settings(derandomize=True, max_examples=500, deadline=None)
@given(VOTERS, st.permutations(range(7)))
def test_stopping_once_it_is_decided_gives_the_answer_of_the_full_vote(voters, order):
    def answer_of(given):
        try:
            return data_of(Vote(), given)["answer"]
        except FlowError:
            return None

    ballots, weights = [each for each, _ in voters], [each for _, each in voters]
    for count in range(8):
        so_far = [each if n in order[:count] else PENDING for n, each in enumerate(ballots)]
        if Vote().decided(partial := results(*so_far, weights=weights)):
            assert answer_of(partial) == answer_of(results(*ballots, weights=weights))
    assert Vote().decided(partial)


@pytest.mark.parametrize("options", [{"key": 3}, {"key": asyncio.sleep}, {"arbiter": ["a"]}])
def test_a_wrong_argument_is_refused(options):
    with pytest.raises(FlowError) as raised:
        Vote(**options)
    assert raised.value.code == "INVALID_ARGUMENT"
