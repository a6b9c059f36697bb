import asyncio
import json
from dataclasses import replace
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanflow import BranchResult, FlowError, Vote
from fanflow.merges.vote_result import VoteResult

PENDING, FAILED = object(), object()
BY_DATA = Vote(lambda result: result.output["output_data"])


def text_of(ballot):
    return json.dumps(ballot) if isinstance(ballot, dict) else str(ballot)


def results(*ballots, weights=()):
    """Of the branches a, b, c and so on."""
    made = []
    for position, ballot in enumerate(ballots):
        status = {id(PENDING): "pending", id(FAILED): "failed"}.get(id(ballot), "ok")
        said = (
            {"text": text_of(ballot), "output": {"output_data": ballot}} if status == "ok" else {}
        )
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
            "decided_by": "plurality",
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


def test_replies_are_voted_on_by_their_final_answers_and_numbers_by_value():
    output = Vote().merge(results("900", "So the answer is 1,000.", "**$1000**"))["output"]
    assert output["output_text"] == "So the answer is 1,000."
    assert output["output_data"]["votes"] == {"900": ["a"], "1000": ["b", "c"]}


def test_with_choices_the_answer_is_spelt_as_listed_and_a_reply_with_none_is_named():
    vote = Vote(choices=["Refund", "Bug"])
    output = vote.merge(results("Not a bug.", "Label: REFUND", {"label": "refund"}))["output"]
    assert (output["output_text"], output["output_data"]["answer"]) == ("Refund", "Refund")
    assert output["output_data"]["votes"] == {"Refund": ["b", "c"]}
    assert output["output_data"]["errors"] == {
        "a": "it cast no ballot: it gave none of the choices"
    }


def invoice(total=103, date="2026-01-02", name="Acme", **more):
    return {"total": total, "date": date, "vendor": {"name": name}, "lines": [1, 2], **more}


def test_a_record_is_voted_on_field_by_field():
    given = results(invoice(total=999), invoice(date="2026-02-01"), invoice(103.0, name="ACNE"))
    output = Vote().merge(given)["output"]
    data = output["output_data"]
    assert data["answer"] == json.loads(output["output_text"]) == invoice()
    assert (data["disputed"], [*data["fields"]]) == ([], ["total", "date", "vendor.name"])
    assert data["fields"]["total"] == {"999": ["a"], "103": ["b", "c"]}


def test_a_field_with_no_majority_is_disputed_and_a_null_or_an_omission_can_win():
    given = results(
        invoice(name="A", tax=5, note="x"), invoice(name="B", tax=None), invoice(name="C", tax=None)
    )
    data = data_of(Vote(), given)
    assert (data["answer"], data["disputed"]) == (invoice(name="A", tax=None), ["vendor.name"])
    assert data["warnings"][0].startswith("A tie")
    picked = data_of(Vote(["total", "vendor.name"]), given)
    assert picked["answer"] == {"total": 103, "vendor": {"name": "A"}}


def test_data_that_only_goes_with_a_text_is_no_record():
    given = [BranchResult(n, text="yes", output={"output_data": {"took": n}}) for n in "ab"]
    assert data_of(Vote(), given)["answer"] == "yes"


@pytest.mark.parametrize(
    ("options", "ballots", "weights", "sentence"),
    [
        ({}, "xxy", (), 'Decided by vote: "x" ("x" by a, b; "y" by c).'),
        ({}, "xyz", (), 'A tie, which goes to the earliest branch: "x" ('),
        ({}, "xxy", (1, 1, 3), 'Decided by weight: "y"'),
        ({}, "xxyz", (), 'Ahead, with no majority: "x"'),
        ({"arbiter": "c"}, "xxy", (), 'Decided by the arbiter: "y"'),
        ({"agree": 2, "arbiter": "d"}, "xyyz", (), 'Decided by vote: "y"'),
        ({"agree": 2}, "xxyyy", (), 'Decided by the first branches to agree: "x"'),
        (
            {},
            [{"n": 1}, {"n": 2}, {"n": 2}],
            (),
            "Decided by vote, field by field: the branches differ on n.",
        ),
    ],
)
def test_one_sentence_says_why_the_answer_won(options, ballots, weights, sentence):
    data = data_of(Vote(**options), results(*ballots, weights=weights))
    assert VoteResult.read(data).explain().startswith(sentence)
    assert ("warnings" in data) is sentence.startswith("A tie")


@pytest.mark.parametrize(
    ("options", "ballots", "is_decided"),
    [
        ({"agree": 2, "arbiter": "d"}, ["x", "x", PENDING, PENDING], True),
        ({"agree": 2, "arbiter": "d"}, ["x", "y", PENDING, PENDING], False),
        ({"agree": 2, "arbiter": "d"}, ["x", "y", "y", PENDING], True),
        ({"agree": 2, "arbiter": "d"}, ["x", "y", "z", PENDING], False),
        ({"agree": 2}, ["x", "x", PENDING, PENDING, PENDING], True),
        ({"agree": 2}, [PENDING, PENDING, "x", "x"], False),
        ({"otherwise": "ask"}, ["x", PENDING], False),
        ({"otherwise": "ask"}, ["x", "x", PENDING], True),
        ({}, [invoice(), invoice(), PENDING], True),
        ({}, [invoice(), invoice(1), PENDING], False),
    ],
)
def test_when_enough_agree(options, ballots, is_decided):
    assert Vote(**options).decided(results(*ballots)) is is_decided


@pytest.mark.parametrize(
    ("options", "ballots", "outcome"),
    [
        ({}, ["x", "y", "z"], "NO_AGREEMENT"),
        ({}, ["x", FAILED, FAILED], "NO_AGREEMENT"),
        ({}, ["", FAILED], "NO_VOTES"),
        ({}, ["x", "y", "y"], "y"),
        ({"agree": 3}, ["x", "y", "y"], "NO_AGREEMENT"),
        ({"arbiter": "c"}, ["x", "y", "z"], "z"),
        ({"arbiter": "c"}, ["x", "y", FAILED], "NO_AGREEMENT"),
        ({}, [invoice(1), invoice(2), invoice(3)], "NO_AGREEMENT"),
    ],
)
def test_otherwise_fail_gives_no_answer_that_too_few_agree_on(options, ballots, outcome):
    assert outcome_of(Vote(otherwise="fail", **options), results(*ballots)) == outcome


def outcome_of(vote, given):
    try:
        return data_of(vote, given)["answer"]
    except FlowError as error:
        return error.code


WEIGHTS = st.sampled_from([1, 1, 1, 2, 3, 0.1, 0.2, 0.3, 0, -1])
TEXTS = st.sampled_from([*"xxyyz", "", FAILED])
VALUES = st.sampled_from([1, 1, 1, 2, None, {}, {"n": 1}, {"n": 1}, {"n": 2}])
RECORDS = st.fixed_dictionaries({"p": VALUES}, optional={"q": VALUES}) | st.sampled_from(
    [FAILED, "x"]
)
RULES = st.sampled_from(
    [
        *({"agree": agree, "otherwise": to} for agree in (None, 1, 2, 3) for to in (None, "fail")),
        *({"agree": 2, "arbiter": arbiter} for arbiter in "ad"),
    ]
)


@pytest.mark.parametrize("kind", [TEXTS, RECORDS], ids=["texts", "records"])
@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.data(), RULES, st.permutations(range(7)))
def test_stopping_once_it_is_decided_gives_the_answer_of_the_full_vote(kind, data, rules, order):
    voters, vote = data.draw(st.lists(st.tuples(kind, WEIGHTS), max_size=7)), Vote(**rules)
    ballots, weights = [each for each, _ in voters], [each for _, each in voters]
    full = outcome_of(vote, results(*ballots, weights=weights))
    for count in range(8):
        so_far = [each if n in order[:count] else PENDING for n, each in enumerate(ballots)]
        if vote.decided(partial := results(*so_far, weights=weights)):
            assert outcome_of(vote, partial) == full
    assert vote.decided(partial)


@pytest.mark.parametrize(
    "options",
    [
        *({"key": each} for each in (3, asyncio.sleep, [], [1])),
        *({"choices": each} for each in ("ab", [], ["a", "A."], ["a", " "], [1, 2])),
        {"key": ["a"], "choices": ["x", "y"]},
        {"arbiter": ["a"]},
        {"agree": 0},
        {"otherwise": "guess"},
    ],
)
def test_a_wrong_argument_is_refused(options):
    with pytest.raises(FlowError) as raised:
        Vote(**options)
    assert raised.value.code == "INVALID_ARGUMENT"
