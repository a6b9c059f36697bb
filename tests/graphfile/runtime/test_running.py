"""What a file's nodes are given, what they write, and where the run goes next."""

import asyncio
import sys
from types import SimpleNamespace

import pytest

from fanflow import (
    END,
    START,
    Agent,
    AgentError,
    FlowError,
    GraphBuilder,
    HumanMessage,
    InvalidGraph,
    JoinFailed,
    extract_latest_text,
    extract_query,
    tagged,
)
from fanflow.testing import Fake, fake_agents
from tests.support.graph_files import TRIP, Conversation, adding, edited, one_node, texts, verdict

# REPLIES has more than most runs ask for.
pytestmark = pytest.mark.filterwarnings("ignore:the key .* matched no call")

REPLIES = {
    "brief": "Somewhere near.",
    "food": {"ideas": ["tapas", "paella"]},
    "sights": {"ideas": ["castle"], "idea_count": 99},
    "draft": {"plan": "first plan"},
    "critic": verdict("good", score=0.9),
    "redo": Fake("second plan", "third plan"),
}
TYPED = "state_schema: {n: {type: integer}, tags: {type: list}, note: {type: string}}"


@pytest.fixture
def steps(monkeypatch):
    """The module `steps`, for python nodes to name."""
    module = SimpleNamespace()
    monkeypatch.setitem(sys.modules, "steps", module)
    return module


async def test_a_run_gives_its_answer_its_state_and_its_artifact(tmp_path):
    trip = Conversation(tmp_path, TRIP)
    with fake_agents(REPLIES):
        state = await trip.ask()
    values = {"ideas": ["tapas", "paella", "castle"], "idea_count": 3, "plan": "first plan"}
    assert state["output"] == {
        "output_text": "first plan",
        "output_data": {
            "state": values,
            "artifacts": ["trip.md"],
            "verdicts": {"critic": {**verdict("good", score=0.9), "count": 1}},
            "errors": {},
            "warnings": [],
        },
    }
    assert state.keys() == {"messages", "metadata", "output", *values}
    assert (trip.artifacts / "trip.md").read_text() == "first plan"


async def test_a_node_gets_the_request_and_its_keys_or_else_the_output_before_it(tmp_path):
    text = edited(TRIP, ("{id: food,", "{id: food, prompt: 'Find {food}.',"))
    with fake_agents(REPLIES) as calls:
        await Conversation(tmp_path, text).ask("Spain in May")
    (food,), (draft,), (critic,) = (texts(calls, name) for name in ("food", "draft", "critic"))
    assert all("Spain in May" in call.text for call in calls)
    assert food.startswith("Find {food}.")
    assert "Somewhere near." in food
    assert "idea_count" not in food
    assert "ideas:\n- tapas\n- paella\n- castle" in draft
    assert "Somewhere near." not in draft
    assert "first plan" in critic
    assert "0.85" in critic


async def test_the_five_merges_follow_the_declared_order_whichever_finishes_first(tmp_path):
    text = """
    id: merges
    state_schema:
      all: {type: list, merge: append_list}
      sum: {type: integer, merge: sum_int}
      text: {type: string, merge: concat_str}
      last: {type: dict, merge: last_write}
      first: {type: float, merge: first_write}
      a: {type: string, merge: first_write}
    parallel_groups: [{id: g, branches: [a, m, z], join: finalize}]
    nodes:
      - {id: z, writes_state: &keys [all, sum, text, last, first]}
      - {id: a, writes_state: *keys}
      - {id: m, writes_state: *keys}
    edges: [{from: a, to: finalize}, {from: m, to: finalize}, {from: z, to: finalize}]
    """
    done = {name: asyncio.Event() for name in "amz"}

    def branch(name, number, after):
        async def reply(_):
            if after:
                await done[after].wait()
            done[name].set()
            return {"all": [name], "sum": number, "text": name, "last": {name: 1}, "first": number}

        return reply

    graph = Conversation(tmp_path, text)
    with fake_agents(
        {"a": branch("a", 1, None), "m": branch("m", 2, "a"), "z": branch("z", 0, "m")}
    ):
        await graph.ask()
    assert graph.data["state"] == {
        "all": ["z", "a", "m"],
        "sum": 3,
        "text": "zam",
        "last": {"m": 1},
        "first": 0.0,
        "a": None,
    }


async def test_the_reviser_gets_the_draft_and_the_suggestions_once(tmp_path):
    critic = Fake(verdict("again", "add a beach"), verdict("again"), verdict("good"))
    trip = Conversation(tmp_path, edited(TRIP, ("ions: 2", "ions: 3")))
    with fake_agents({**REPLIES, "critic": critic}) as calls:
        await trip.ask()
    first, second = texts(calls, "redo")
    assert "first plan" in first
    assert "add a beach" in first
    assert "second plan" in second
    assert "add a beach" not in second
    assert (trip.text, trip.data["warnings"]) == ("third plan", [])


async def test_after_max_iterations_verdicts_the_run_ends_and_says_so(tmp_path, caplog):
    trip = Conversation(tmp_path, TRIP)
    with fake_agents({**REPLIES, "critic": verdict("again")}) as calls:
        await trip.ask()
    assert [call.node for call in calls[4:]] == ["critic", "redo", "critic"]
    assert trip.text == "second plan"
    (warning,) = trip.data["warnings"]
    assert 'max_iterations: "critic" still said "again" in verdict 2' in warning
    assert warning in caplog.text


@pytest.mark.parametrize(("route", "answer"), [("good", "booked"), ("again", "first plan")])
async def test_the_last_verdict_may_still_leave_the_loop_by_its_own_edge(tmp_path, route, answer):
    text = edited(
        TRIP,
        ("ions: 2", "ions: 1"),
        ("to: finalize", "to: book"),
        adding("nodes", "{id: book}"),
        adding("edges", "{from: book, to: finalize}"),
    )
    trip = Conversation(tmp_path, text)
    with fake_agents({**REPLIES, "critic": verdict(route), "book": "booked"}):
        await trip.ask()
    assert trip.text == answer


async def test_a_judge_may_send_the_run_back_to_every_branch(tmp_path):
    back = "{from: critic, to: food, when: judge.route == again}"
    text = edited(
        TRIP,
        ("  - {id: redo, kind: llm}\n", ""),
        ("{from: redo, to: critic}", back),
        ("to: redo", "to: sights"),
    )
    trip = Conversation(tmp_path, text)
    with fake_agents({**REPLIES, "critic": verdict("again", "cheaper")}) as calls:
        await trip.ask()
    assert ["cheaper" in each for each in texts(calls, "sights")] == [False, True]
    assert trip.data["state"]["idea_count"] == 6


async def test_a_loop_inside_a_branch_ends_at_the_join(tmp_path):
    text = edited(
        TRIP,
        adding("nodes", "{id: taster, kind: judge}"),
        ("food, to: draft", "food, to: taster"),
        adding("edges", "{from: taster, to: food, when: judge.route == more}"),
        adding("edges", "{from: taster, to: draft, when: judge.route == enough}"),
    )
    trip = Conversation(tmp_path, text)
    with fake_agents({**REPLIES, "taster": verdict("more")}) as calls:
        await trip.ask()
    assert [len(texts(calls, name)) for name in ("food", "taster", "draft")] == [2, 2, 1]
    assert trip.text == "first plan"


async def test_two_judges_that_share_a_loop_each_have_the_bound(tmp_path):
    text = edited(
        TRIP,
        ("ions: 2", "ions: 3"),
        ("to: finalize", "to: boss"),
        ("redo, to: critic", "redo, to: draft"),
        adding("nodes", "{id: boss, kind: judge}"),
        adding("edges", "{from: boss, to: redo, when: judge.route == no}"),
        adding("edges", "{from: boss, to: finalize, when: judge.route == yes}"),
    )
    trip = Conversation(tmp_path, text)
    with fake_agents({**REPLIES, "boss": verdict("no")}):
        await trip.ask()
    assert {name: v["count"] for name, v in trip.data["verdicts"].items()} == {
        "critic": 3,
        "boss": 2,
    }


async def test_groups_in_a_row_each_join_once(tmp_path):
    text = edited(
        TRIP,
        adding("parallel_groups", "{id: costs, branches: [train, plane], join: critic}"),
        adding("nodes", "{id: train, writes_state: [ideas]}", "{id: plane, writes_state: [ideas]}"),
        ("draft, to: critic", "draft, to: train"),
        adding("edges", "{from: draft, to: plane}", "{from: train, to: critic}"),
        adding("edges", "{from: plane, to: critic}"),
    )
    trip = Conversation(tmp_path, text)
    with fake_agents(
        {**REPLIES, "train": {"ideas": ["rail"]}, "plane": {"ideas": ["air"]}}
    ) as calls:
        await trip.ask()
    assert trip.data["state"]["ideas"] == ["tapas", "paella", "castle", "rail", "air"]
    assert len(texts(calls, "draft")) == 1
    (judged,) = texts(calls, "critic")
    assert "[train]\n- rail\n\n---\n\n[plane]\n- air" in judged


async def test_a_failed_branch_fails_the_run_unless_the_group_allows_it(tmp_path):
    lenient = Conversation(tmp_path, edited(TRIP, ("join: draft", "join: draft, require: 1")))
    with fake_agents({**REPLIES, "food": AgentError("closed")}) as calls:
        await lenient.ask()
        with pytest.raises(JoinFailed, match="food: closed"):
            await Conversation(tmp_path, TRIP).ask()
    assert lenient.data["errors"] == {"food": "closed"}
    assert lenient.data["state"]["ideas"] == ["castle"]
    assert "- food: closed" in texts(calls, "draft")[0]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (("join: draft", "join: draft, first: 1"), "cancelled, as others answered first"),
        (("{id: food,", "{id: food, timeout: 0.01,"), "timed out after 0.01 s"),
    ],
)
async def test_a_branch_that_never_answers_is_cut_off(tmp_path, change, reason):
    trip = Conversation(tmp_path, edited(TRIP, change, ("join: draft", "join: draft, require: 1")))
    with fake_agents({**REPLIES, "food": lambda _: asyncio.Event().wait()}):
        await trip.ask()
    assert trip.data["errors"] == {"food": reason}


async def test_a_new_turn_starts_with_the_keys_and_the_verdicts_cleared(tmp_path):
    trip = Conversation(tmp_path, edited(TRIP, ("last_write", "first_write")))
    with fake_agents({**REPLIES, "draft": Fake({"plan": "one"}, {"plan": "two"})}):
        await trip.ask()
        await trip.ask("And in June?")
    assert trip.data["state"] == {
        "ideas": ["tapas", "paella", "castle"],
        "idea_count": 3,
        "plan": "two",
    }
    assert trip.data["verdicts"]["critic"]["count"] == 1


@pytest.mark.parametrize("runner", ["{}", "{exclude_tools: [file.write]}"])
@pytest.mark.parametrize(
    ("bad", "fault"),
    [
        ("I refuse.", "it is not a JSON object"),
        ('{"n": 1, "tags": ["cut', "it is not a JSON object"),
        ({"n": "many", "tags": []}, '"n" should be a valid integer'),
        ({"n": 1}, '"tags" is missing'),
    ],
)
async def test_a_reply_that_does_not_fit_is_retried_once(tmp_path, runner, bad, fault):
    graph = Conversation(tmp_path, one_node(f"writes_state: [n, tags], runner: {runner}", TYPED))
    with fake_agents(default=Fake(bad, '```json\n{"n": 2, "tags": [{"a": 1}]}\n```', bad)) as calls:
        await graph.ask()
        assert graph.data["state"] == {"n": 2, "tags": [{"a": 1}], "note": None}
        assert fault in calls[1].text
        with pytest.raises(
            FlowError, match=f'node "solo" does not fit its schema: {fault}'
        ) as error:
            await graph.ask()
    assert len(calls) == 4
    assert error.value.code == "INVALID_REPLY"
    assert error.value.at.endswith("g.yaml:3")


@pytest.mark.parametrize("bad", [verdict("maybe"), verdict("good", score=9)])
async def test_a_verdict_must_have_a_declared_route_and_a_score_up_to_one(tmp_path, bad):
    with (
        fake_agents({**REPLIES, "critic": bad}),
        pytest.raises(FlowError, match='"critic" does not fit'),
    ):
        await Conversation(tmp_path, TRIP).ask()


async def test_a_count_is_the_models_own_where_there_are_two_lists(tmp_path):
    top = "state_schema: {a: {type: list}, b: {type: list}, a_count: {type: integer}}"
    graph = Conversation(tmp_path, one_node("writes_state: [a, b, a_count]", top))
    with fake_agents(default={"a": ["x"], "b": [], "a_count": 7}):
        await graph.ask()
    assert graph.text == "a:\n- x\n\nb:\n(none)\n\na_count:\n7"


async def test_retries_try_the_node_again(tmp_path):
    graph = Conversation(tmp_path, one_node("retries: 1"))
    with fake_agents(default=Fake(AgentError("busy"), "done")):
        await graph.ask()
    assert graph.text == "done"


async def test_an_agent_branch_adds_its_text_or_its_data(tmp_path):
    text = edited(
        TRIP,
        ("food, kind: llm", "food, kind: agent, agent: 'demo:echo'"),
        ("sights, kind: llm", "sights, kind: agent, agent: guide, prompt: Look around."),
    )
    trip = Conversation(tmp_path, text)
    guide = {"output_text": "Two things.", "output_data": {"ideas": ["tower", "bridge"]}}
    with fake_agents({**REPLIES, "food": "Eat.", "sights": guide}) as calls:
        await trip.ask("Porto")
    assert trip.data["state"]["ideas"] == ["Eat.", "tower", "bridge"]
    assert trip.data["state"]["idea_count"] == 3
    assert texts(calls, "sights") == [
        "Look around.\n\nPorto\n\nThe answer so far:\nSomewhere near."
    ]


async def test_a_graph_of_agents_runs_with_no_model(tmp_path):
    graph = Conversation(tmp_path, one_node("kind: agent, agent: 'demo:echo'"), agent=None)
    await graph.ask("안녕")
    assert graph.text == "안녕"
    assert not graph.artifacts.exists()


async def test_a_python_node_sees_the_state_and_returns_its_keys(tmp_path, steps):
    async def pick(state):
        return {"plan": f"{extract_query(state)}: {state['ideas'][-1]} of {state['idea_count']}"}

    steps.pick = pick
    steps.list = lambda state: {"ideas": [extract_latest_text(state)]}
    text = edited(
        TRIP,
        ("draft, kind: llm", "draft, kind: python, call: 'steps:pick'"),
        ("sights, kind: llm", "sights, kind: python, call: 'steps:list'"),
    )
    trip = Conversation(tmp_path, text)
    with fake_agents(REPLIES):
        await trip.ask("Porto")
    assert trip.text == "Porto: Somewhere near. of 3"


@pytest.mark.parametrize(
    ("returned", "answer"),
    [
        ("said", "said"),
        ({"output": {"output_text": "said"}, "n": 1}, "said"),
        (tagged("solo", "said"), "said"),
        ({"messages": tagged("solo", "said")["messages"][0]}, "said"),
        ({"n": 1, "note": "said"}, "said"),
        (None, ""),
    ],
)
async def test_a_python_node_may_answer_in_any_usual_way(tmp_path, steps, returned, answer):
    steps.f = lambda state: returned
    graph = Conversation(
        tmp_path, one_node("kind: python, call: 'steps:f', writes_state: [n, note]", TYPED)
    )
    await graph.ask()
    assert graph.text == answer


@pytest.mark.parametrize(
    ("returned", "code"),
    [({"tags": []}, "UNKNOWN_STATE_KEY"), ({"n": "x"}, "INVALID_REPLY"), ([], "INVALID_UPDATE")],
)
async def test_a_python_node_is_held_to_what_the_file_says_of_it(tmp_path, steps, returned, code):
    steps.f = lambda state: returned
    graph = Conversation(
        tmp_path, one_node("kind: python, call: 'steps:f', writes_state: [n]", TYPED)
    )
    with pytest.raises(FlowError, match='node "solo"') as error:
        await graph.ask()
    assert error.value.code == code


def test_all_that_the_project_does_not_supply_is_an_error_at_load(tmp_path, steps, monkeypatch):
    (tmp_path / "broken_steps.py").write_text("\nx = 1 / 0\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    text = edited(
        TRIP,
        ("brief, kind: llm", "brief, runner: {mode: plan, force_tool: web.search}"),
        ("food, kind: llm", "food, kind: python, call: 'steps:absent'"),
        ("sights, kind: llm", "sights, kind: python, call: 'no_such_module:f'"),
        ("draft, kind: llm", "draft, kind: python, call: 'broken_steps:f'"),
    )
    with pytest.raises(InvalidGraph) as error:
        Conversation(tmp_path, text, agent=None).load()
    assert [(each.code, each.at) for each in error.value.problems] == [
        ("INVALID_ARGUMENT", "g.yaml:11"),
        ("UNKNOWN_TOOL", "g.yaml:11"),
        ("UNKNOWN_FUNCTION", "g.yaml:12"),
        ("UNKNOWN_FUNCTION", "g.yaml:13"),
        ("PROJECT_ERROR", "broken_steps.py:2"),
    ]


def test_a_model_must_be_given_as_an_agent(tmp_path):
    with pytest.raises(FlowError, match="needs an Agent, not a str"):
        Conversation(tmp_path, TRIP, agent="llama3").load()


def test_a_loaded_graph_runs_synchronously_and_as_a_node_of_another(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trip = Conversation(tmp_path, TRIP, agent=Agent("m"), checkpointer=None).load()
    outer = GraphBuilder().node("trip", trip).edge(START, "trip").edge("trip", END).build()
    with fake_agents(REPLIES):
        for graph in (trip.with_config(tags=["copied"]), outer):
            state = graph.invoke({"messages": [HumanMessage("Where to?")]})
            assert state["output"]["output_text"] == "first plan"
    assert len(list(tmp_path.glob(".flow/artifacts/*/trip.md"))) == 2
