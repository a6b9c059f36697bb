"""A group's `vote` and `hedge`, and a node's `standby`."""

import re

import pytest

from fanflow import AgentError, InvalidGraph
from fanflow.graphfile.format.compiled import compiled_text
from fanflow.graphfile.read import read_text
from fanflow.testing import Fake, fake_agents
from tests.support.agents import ROOT
from tests.support.graph_files import Conversation, edited, problems, texts

TRIAGE = re.search(r"(?s)```yaml\n(.*?)```", (ROOT / "docs/merging.md").read_text("utf-8"))[1]
VOTE = "vote: {key: label, arbiter: strong}"
PANEL = """\
id: panel
parallel_groups: [{id: ask, branches: [a, b, c], join: write, vote: true}]
nodes: [{id: a}, {id: b}, {id: c, standby: true}, {id: write}]
edges:
  [{from: a, to: write}, {from: b, to: write}, {from: c, to: write}, {from: write, to: finalize}]
"""

pytestmark = pytest.mark.filterwarnings("ignore:.* matched no call")


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize(
    ("local", "label", "votes"),
    [
        ("refund", "Refund.", {"refund": ["mini", "local"]}),
        ("spam", "spam", {"refund": ["mini"], "spam": ["local", "strong"]}),
    ],
)
async def test_the_manuals_cascade(tmp_path, local, label, votes, is_compiled):
    reading = read_text(TRIAGE, "g.yaml")
    graph = Conversation(tmp_path, compiled_text(reading.outline.file) if is_compiled else TRIAGE)
    labels = {"mini": "Refund.", "local": local, "strong": "spam"}
    with fake_agents({name: {"label": each} for name, each in labels.items()}) as calls:
        await graph.ask()
    assert (graph.text, graph.data["state"], graph.data["votes"]) == (
        label,
        {"label": label},
        votes,
    )
    assert (graph.data["errors"], reading.warnings) == ({}, [])
    assert len(calls) == sum(map(len, votes.values()))


@pytest.mark.parametrize("vote", ["vote: true", "vote: {key: label}"])
async def test_agents_that_answer_in_text_vote_and_the_state_has_the_winner(tmp_path, vote):
    changes = [("prompt: Is it a refund or spam?", "kind: agent, agent: any"), (VOTE, vote)]
    graph = Conversation(tmp_path, re.sub(r", model: \w+", "", edited(TRIAGE, *changes)))
    with fake_agents({"mini": "ham", "local": "spam", "strong": "eggs"}):
        await graph.ask()
    assert (graph.data["answer"], graph.data["state"]) == ("ham", {"label": "ham"})


async def test_the_join_gets_the_winner_alone(tmp_path):
    graph = Conversation(tmp_path, PANEL)
    with fake_agents({"a": "Oslo", "b": "Bergen", "c": "bergen", "write": "Go."}) as calls:
        await graph.ask()
    assert texts(calls, "write")[0].endswith("The answer so far:\nBergen")
    assert (graph.text, graph.data["answer"]) == ("Go.", "bergen")


@pytest.mark.parametrize("mini", [Fake({"label": "x"}, delay=600), AgentError("down")])
async def test_a_hedge_and_a_fallback(tmp_path, mini):
    graph = Conversation(tmp_path, edited(TRIAGE, (VOTE, "first: 1, hedge: 0.01")))
    with fake_agents({"strong": {"label": "spare"}}, default=mini):
        await graph.ask()
    assert graph.data["state"] == {"label": "spare"}


async def test_a_standby_asks_for_approval_only_if_it_is_needed(tmp_path):
    graph = Conversation(
        tmp_path, edited(PANEL, ("standby: true", "standby: true, interrupt_before: true"))
    )
    with fake_agents(default="Oslo"):
        await graph.ask()
    assert graph.questions == []
    with fake_agents({"a": "Bergen"}, default="Oslo") as calls:
        await graph.ask()
        assert graph.questions == ['Run "c"? (yes/no)']
        await graph.answer("yes")
    assert (graph.data["answer"], len(calls)) == ("oslo", 4)


@pytest.mark.parametrize(
    ("change", "code", "line"),
    [
        (("arbiter: strong", "arbiter: strng"), "UNKNOWN_ARBITER", 5),
        ((VOTE, f"first: 1, {VOTE}"), "INVALID_FILE", 5),
        ((VOTE, f"require: all, {VOTE}"), "STANDBY_REQUIRED", 9),
        ((VOTE, "vote: majority"), "INVALID_FILE", 5),
        (("key: label", "key: lable"), "UNKNOWN_STATE_KEY", 5),
        (("writes_state: [label], model: qwen3", "model: qwen3"), "UNKNOWN_STATE_KEY", 5),
    ],
)
def test_a_mistake_has_its_line(change, code, line):
    assert [(p.code, p.at) for p in problems(edited(TRIAGE, change))] == [(code, f"g.yaml:{line}")]


async def test_a_vote_takes_choices_agree_and_otherwise(tmp_path):
    vote = "vote: {key: label, choices: [Refund, Spam, Other], agree: 2, otherwise: ask}"
    graph = Conversation(tmp_path, TRIAGE.replace(VOTE, vote))
    labels = {"mini": "refund!", "local": "Label: spam", "strong": "other"}
    with fake_agents({name: {"label": each} for name, each in labels.items()}) as calls:
        await graph.ask()
        await graph.answer("spam")
    assert (graph.text, graph.data["state"], len(calls)) == ("Spam", {"label": "Spam"}, 3)
    assert graph.data["decided_by"] == "person"


async def test_a_vote_on_several_keys_writes_each_ones_winner_and_tells_a_tie(tmp_path):
    text = TRIAGE.replace(VOTE, "vote: {key: [label, total]}").replace("[label]", "[label, total]")
    graph = Conversation(tmp_path, text.replace("  label:", "  total: {type: integer}\n  label:"))
    said = {"mini": ("a", 999), "local": ("b", 103), "strong": ("c", 103)}
    with fake_agents({name: {"label": a, "total": n} for name, (a, n) in said.items()}):
        await graph.ask()
    assert (graph.data["state"], graph.data["disputed"]) == (
        {"label": "a", "total": 103},
        ["label"],
    )
    assert graph.data["warnings"][0].startswith("A tie")


@pytest.mark.parametrize(
    "vote", ["{key: {a: b}}", "{choices: [a, A]}", "{otherwise: guess}", "{agree: 0}"]
)
def test_a_votes_wrong_option_has_its_line(vote):
    with pytest.raises(InvalidGraph) as raised:
        read_text(TRIAGE.replace(VOTE, f"vote: {vote}"), "g.yaml")
    (problem,) = raised.value.problems
    assert (problem.code, problem.at) == ("INVALID_FILE", "g.yaml:5")
