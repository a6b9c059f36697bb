"""Reading a vote's result back from an output's data, as it is stored."""

import pytest

from fanflow.merges.vote_result import VoteResult


@pytest.mark.parametrize(
    ("answer", "votes", "winners"),
    [
        ("refund", {"spam": ["a"], "refund": ["b", "c"]}, ["b", "c"]),
        (1.0, {"1": ["a"], '"1"': ["b"]}, ["a"]),
        ("1", {"1": ["a"], '"1"': ["b"]}, ["b"]),
        ({"b": 2, "a": 1}, {'{"a": 1, "b": 2}': ["a"]}, ["a"]),
    ],
)
def test_the_winners_are_found_for_any_kind_of_ballot(answer, votes, winners):
    assert VoteResult.read({"answer": answer, "votes": votes, "errors": {}}).winners == winners


@pytest.mark.parametrize(
    "data",
    [
        None,
        {"answer": "x"},
        {"answer": "x", "votes": 12},
        {"answer": "x", "votes": {"x": 12}},
        {"answer": "x", "votes": {"y": ["a"]}},
    ],
)
def test_a_flows_own_data_is_not_taken_for_a_vote(data):
    assert VoteResult.read(data) is None


def test_a_tie_that_version_0_1_stored_is_not_called_a_decision():
    result = VoteResult.read({"answer": "yes", "votes": {"yes": ["a"], "no": ["b"]}})
    assert result.explain() == 'Chosen: "yes" ("yes" by a; "no" by b).'
