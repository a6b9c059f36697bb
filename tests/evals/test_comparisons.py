"""The built-in scores, on answers and cases as models and people write them."""

import pytest

from fanflow import Agent, FlowError, Vote, call_llm, extract_query, tagged
from fanflow.evals.comparisons import COMPARISONS, grade
from fanflow.evals.scoring import Scorer
from fanflow.testing import fake_agents
from tests.support.evals import evaluate, flow_of

RECORD = {"total": 103, "vendor": {"name": "Acme", "vat": None}, "lines": [1, 2]}


@pytest.mark.parametrize(
    ("name", "answer", "expected", "score"),
    [
        ("match", "**Refund**", "refund", 1),
        ("match", "They want money. The answer is refund.", "Refund", 1),
        ("match", "Answer: $12.00", "3 * 4 = <<3*4=12>>12\n#### 12", 1),
        ("match", "3 * 4 is 12", "3 * 4 = 12\n#### 12", 0),
        ("match", "3 weeks", "3 days", 0),
        ("match", "Lima, Peru", ["Lima", "Lima, Peru"], 1),
        ("match", "lima.", '["Lima", "Lima, Peru"]', 1),
        ("match", "Lima", "['Lima', 'Lima, Peru']", 1),
        ("match", '["Lima"]', ["Lima", "Lima, Peru"], 0),
        ("match", "2", "[1, 2]", 0),
        ("match", [1, 2], "[1, 2]", 1),
        ("match", RECORD | {"total": "103.0", "more": 1}, RECORD, 1),
        ("match", '```json\n{"Total": 9, "vendor": {"name": "ACME"}}\n```', RECORD, 0.5),
        ("match", "I cannot tell.", {"total": 1}, 0),
        ("match", "I cannot tell.", {"total": 1, "vat": None}, 0),
        ("exact", "So:\nAnswer: Lima", "Lima", 1),
        ("exact", "Answer: lima", "Lima", 0),
        ("exact", "a", "['a', 'b']", 0),
        ("contains", "That is beyond what I know", "B", 0),
        ("contains", "That is beyond what I know", "no", 0),
        ("contains", "That is beyond what I know", "I", 0),
        ("contains", "I pick (B), no doubt", "B", 1),
        ("contains", "I pick (B), no doubt", "No", 1),
        ("contains", "It is 2.5 kg", "5 kg", 0),
        ("contains", "It is 2. 5 kg, then", "5 kg", 1),
        ("contains", "H2O", "2", 0),
        ("contains", "About .5", "5", 0),
        ("contains", "Use 1.2.3", "1.2", 0),
        ("exact", "x = 1\nprint('Answer:', x)", "x = 2\nprint('Answer:', x)", 0),
        ("contains", "수도는 서울입니다", "서울", 1),
        ("contains", "It costs $1,200.", "Twice 600.\n#### 1200", 1),
        ("contains", "It is in Lima.", ["Cusco", "Lima"], 1),
    ],
)
def test_how_an_answer_scores(name, answer, expected, score):
    assert grade(COMPARISONS[name], answer, expected) == score


@pytest.mark.parametrize("vote", [None, Vote()])
async def test_a_reply_scores_the_same_with_the_vote_that_is_recommended(tmp_path, vote):
    with fake_agents(default="Answer: Yes. It is in Lima."):
        graph = flow_of("abc", vote=vote)
        found = await evaluate(graph, {"q": "Lima"}, tmp_path, scorer=Scorer("contains"))
    assert found["flow"]["score"] == found["recommended"]["score"] == 1


def reads_wrongly(field):
    async def node(state):
        return tagged(field, {"output_data": {"a": 1, "b": 2, "c": 3, field: 999}})

    return node


async def test_records_are_scored_by_field_and_so_are_the_votes_on_them(tmp_path):
    graph = flow_of("abc", vote=Vote(), **{name: reads_wrongly(name) for name in "abc"})
    found = await evaluate(
        graph, [(f"q{n}", {"a": 1, "b": 2, "c": 3}) for n in range(30)], tmp_path
    )

    assert (found["flow"]["score"], found["branches"]["b"]["score"]) == (1, pytest.approx(2 / 3))
    assert found["branches"]["b"]["fields"] == {"a": 1, "b": 0, "c": 1}
    assert (found["recommended"]["kind"], found["recommended"]["score"]) == ("vote", 1)
    assert found["notes"] == []


async def test_no_vote_on_records_is_promised_a_score_that_only_a_function_could_give(tmp_path):
    graph = flow_of("abc", vote=Vote(), **{name: reads_wrongly(name) for name in "abc"})
    scorer = Scorer("own", lambda output, case: output["output_data"]["answer"]["a"] == 1)
    found = await evaluate(graph, {"q": None}, tmp_path, scorer=scorer)

    assert "vote" not in [each["kind"] for each in found["options"]]
    assert any(note.startswith("Votes are left out") for note in found["notes"])


async def test_a_judge_is_asked_only_about_what_does_not_plainly_match(tmp_path):
    async def answers(state):
        return tagged("a", await call_llm(Agent("tiny"), extract_query(state)))

    def reply(text):
        if "<expected>" not in text:
            return text
        return {"city": "Same place.\nAnswer: **Yes**", "town": "No."}.get(text.split()[1], "Hm")

    rows = {"Lima": "lima", "city": "Lima", "town": "Lima", "village": "Lima"}
    with fake_agents(default=reply) as calls:
        scorer = Scorer.named("judge:ollama:qwen3:4b")
        found = (
            await evaluate(flow_of("a", vote=Vote(), a=answers), rows, tmp_path, scorer=scorer)
        )["flow"]

    assert (found["score"], found["wrong"], found["failed"], found["calls"]) == (0.5, 1, 1, 4)
    assert "the judge said neither yes nor no" in found["commonest_error"]
    assert [each.agent.model for each in calls].count("qwen3:4b") == 3


@pytest.mark.parametrize("name", ["judge", "judge:openai", "judge:opnai:gpt-5", "judge:gpt-5.4"])
def test_a_judge_needs_a_provider_and_a_model(name):
    with pytest.raises(FlowError, match="names no judge"):
        Scorer.named(name)
