"""A Vote as a node, and a person who settles what it leaves open."""

from contextlib import closing
from typing import Literal

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from fanflow import (
    END,
    START,
    Agent,
    GraphBuilder,
    Join,
    Vote,
    branch_results,
    call_llm,
    create_registry_node,
    tagged,
)
from fanflow.testing import Fake, fake_agents
from tests.support.callers import answer_of, state_of, words_of
from tests.support.graphs import THREAD, wired
from tests.support.models import CHAT, says
from tests.support.projects import create, edit
from tests.support.scripted import scripted_in_thread
from tests.support.servers import Project


def flow(vote, **options):
    builder = GraphBuilder().node("merge", vote, **options).edge("merge", END)
    for name in "abc":
        builder.node(name, create_registry_node(name, source=name))
        builder.edge(START, name).edge(name, "merge")
    return builder.build(InMemorySaver())


@pytest.mark.parametrize("join", [None, Join(timeout=60)])
async def test_a_vote_as_a_node_waits_only_until_it_is_decided(join):
    with fake_agents({"c": Fake("no", delay=600)}, default="yes"):
        output = await flow(Vote(), join=join).ask("?")
    assert output["output_data"]["votes"] == {"yes": ["a", "b"]}


async def talk(vote, replies, *answers):
    graph, questions = flow(vote), []
    with fake_agents(dict(zip("abc", replies, strict=True))) as calls:
        state = await graph.ainvoke({"messages": [("user", "?")]}, THREAD)
        for answer in answers:
            questions.append(state["__interrupt__"][0].value)
            state = await graph.ainvoke(Command(resume=answer), THREAD)
    assert (len(calls), state["output"]["output_data"]["decided_by"]) == (3, "person")
    return questions, state["output"]


@pytest.mark.parametrize(
    ("typed", "answer", "text"),
    [("$2", "2", "Answer: 2"), ("c", "3", "3"), ("Seven", "Seven", "Seven")],
)
async def test_a_person_gives_a_ballot_a_branch_or_an_answer_of_their_own(typed, answer, text):
    (question,), output = await talk(Vote(otherwise="ask"), ["1", "Answer: 2", "3"], typed)
    assert '- "1" by a\n- "2" by b\n- "3" by c' in question
    assert (output["output_data"]["answer"], output["output_text"]) == (answer, text)


async def test_an_answer_that_is_no_choice_is_asked_for_again():
    vote = Vote(choices=["Refund", "Bug"], otherwise="ask")
    (first, second), output = await talk(vote, ["hm", "eh", "oh"], "maybe", "bug!")
    assert first.endswith("None of them cast a ballot.\n\nReply with one of: Refund, Bug.")
    assert (second, output["output_text"]) == (f"That does not settle it. {first}", "Bug")


@pytest.mark.parametrize(
    "answers",
    [
        ["total: 1,200\nVendor.name: y"],
        ["total: 1200", '{"total": 1200, "vendor": {"name": "Y"}}'],
        [{"total": 1200, "vendor.name": "Y"}],
        ["total: I make it 1200\nvendor.name: Y", "total: 1200\nvendor.name: Y"],
    ],
)
async def test_a_person_sees_and_settles_only_the_disputed_fields(answers):
    records = [{"day": 5, "total": n, "vendor": {"name": name}} for n, name in enumerate("XYZ")]
    questions, output = await talk(Vote(otherwise="ask"), records, *answers)
    assert ("total:\n- 0 by a" in questions[0], "day" in questions[0]) == (True, False)
    assert output["output_data"]["answer"] == {"day": 5, "total": 1200, "vendor": {"name": "Y"}}


@pytest.mark.slow
def test_a_person_settles_it_under_flow_run_and_over_a2a_after_a_restart(tmp_path):
    names = ("refund", "bug", "other")
    with scripted_in_thread() as model, closing(Project(tmp_path)) as project:
        model.on(CHAT, lambda request: says(f"Hm.\nAnswer: {request.body['model']}")(request))
        branches = [f"--branch={name}_fan=openai:{name}" for name in names]
        urls = [f"--base-url={name}_fan={model.url}" for name in names]
        project.folder = create(tmp_path / "p", "--choices", ",".join(names), *branches, *urls)
        edit(project.folder / "app/config.py", "=CHOICES)", '=CHOICES, otherwise="ask")')

        paused = project.flow("run", "--thread", "t", "?")
        assert '- "bug" by bug_fan' in paused.out + paused.err
        settled = project.flow("run", "--thread", "t", "Bug")
        assert (settled.out, 'Decided by a person: "bug"' in settled.err) == ("bug\n", True)

        server = project.serve()
        task = server.caller().send("?")
        assert (state_of(task), "Reply with one of" in words_of(task)) == ("input_required", True)
        server.kill()
        assert answer_of(project.serve().caller().send("other", task=task)) == "other"
        assert len(model.seen[CHAT]) == 6


@pytest.mark.services
async def test_a_real_models_replies_cast_ballots_or_are_named(service):
    def voter(name, **options):
        async def node(state):
            agent = Agent("smollm2", base_url=service("ollama"), **options)
            return tagged(name, await call_llm(agent, "What is the capital of France?"))

        return node

    vote = Vote(choices=["Paris", "Rome"])
    nodes = {
        "prose": voter("prose", options={"max_tokens": 12}),
        "typed": voter("typed", output=Literal["Paris"]),
    }
    graph = wired(
        "START prose j END, START typed j", **nodes, j=lambda s: vote.merge(branch_results(s))
    )
    data = (await graph.build().ask("?"))["output_data"]

    assert (data["answer"], "typed" in data["votes"]["Paris"]) == ("Paris", True)
    # A tiny model's words differ between processors.
    assert ("prose" in data["votes"]["Paris"]) is not ("prose" in data["errors"])
