import pytest

from fanflow import BranchResult, FlowError, Vote
from fanflow.evals.scoring import Scorer, answer_of
from tests.support.evals import cases_of


async def score(how, output, expected, vote=None):
    scorer = Scorer(how) if isinstance(how, str) else Scorer("mine", how)
    output = {"output_text": output} if isinstance(output, str) else output
    return await scorer.score(output, answer_of(output, vote), cases_of({"?": expected})[0])


@pytest.mark.parametrize(
    ("how", "answer", "expected", "is_right"),
    [
        ("match", " Refund. ", "refund", True),
        ("match", "10\u202fam in New York", "10 am in new\xa0york", True),
        ("match", "a refund", "refund", False),
        ("match", "1,000.0", "1000", True),
        ("match", "18.", 18, True),
        ("match", "3.5", "3,5", True),
        ("match", "−2", "-2.00", True),
        ("match", "1,2", "12", False),
        ("match", "9007199254740993", "9007199254740992", False),
        ("match", "1e9999999999", "1", False),
        ("match", "NaN", "nan", True),
        ("match", "True", True, True),
        ("match", '{"b": 1.0, "a": []}', {"a": [], "b": 1}, True),
        ("exact", "True\n", "True", True),
        ("exact", "true", "True", False),
        ("exact", "1.0", "1", False),
        ("exact", "cafe\u0301", "caf\u00e9", True),
        ("contains", "It is a REFUND request.", "Refund", True),
        ("contains", "It is spam.", "refund", False),
        ("contains", "So $1,800.00 in all.", "1800", True),
        ("contains", "It is 118, or 18.5 or -18.", "18", False),
    ],
)
async def test_the_comparisons(how, answer, expected, is_right):
    assert await score(how, answer, expected) == is_right


@pytest.mark.parametrize(
    ("vote", "expected"), [(Vote(), "I say Yes."), (Vote("label"), "Yes"), (Vote(lambda r: 7), "7")]
)
async def test_under_a_vote_the_ballot_is_scored_as_it_was_written(vote, expected):
    result = BranchResult("a", text="I say Yes.", output={"output_data": {"label": "Yes"}})
    output = vote.merge([result])["output"]

    assert await score("exact", output, expected, vote) == 1
    assert await score("exact", output, "yes", vote) == 0


async def test_a_function_may_be_sync_or_async_and_may_grade():
    async def half(output, case):
        return 0.5

    assert await score(half, "a", None) == 0.5
    assert (
        await score(lambda output, case: output["output_text"] == case["expected"], "a", "a") == 1
    )


@pytest.mark.parametrize("given", [None, 2, -0.1, "1", float("nan")])
async def test_a_grade_that_is_none_names_the_case(given):
    with pytest.raises(FlowError, match=r"mine gave .* for the case 1"):
        await score(lambda output, case: given, "a", "a")


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("exakt", 'did you mean "exact"'),
        ("app/scores.py", "app.scores:is_right"),
        ("no_such_module:f", "No module named"),
        ("json:nothing", "no attribute"),
        ("json:loads", "too many positional"),
    ],
)
def test_a_score_that_cannot_be_used_is_refused(name, problem):
    with pytest.raises(FlowError) as raised:
        Scorer.named(name)
    assert problem in str(raised.value.problems[0])
