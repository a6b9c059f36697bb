"""Running a flow on cases: every branch answers, and the flow is scored as it is built."""

import asyncio
from functools import partial

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt

from fanflow import (
    END,
    START,
    AgentError,
    AIMessage,
    FlowError,
    FlowState,
    GraphBuilder,
    Join,
    Vote,
    branch_results,
    call_agent,
    call_llm,
    chain,
    extract_query,
    load_graph,
    tagged,
)
from fanflow.budget import Budget
from fanflow.evals.scoring import Scorer
from fanflow.testing import fake_agents
from tests.support.agents import Booking, sdk_agent
from tests.support.evals import MODEL, asks, evaluate, flow_of, lists, measure, retime

STANDBY = {"standby": True}
CONTAINS = Scorer("contains")
# A question is what a, b and c say to it. `-` fails.
ROWS = {"xxy": "x", "xyy": "y", "-xx": "x", "yyx": "x", "---": "x"}


def says(place):
    def reply(question):
        if question[place] == "-":
            raise AgentError("it is down")
        tokens = {"input_tokens": 1, "output_tokens": 0, "total_tokens": 1}
        return AIMessage(question[place], usage_metadata=tokens)

    return reply


@pytest.fixture
def calls():
    with fake_agents({"a": says(0), "b": says(1), "c": says(2)}, default=says(0)) as made:
        yield made


pytestmark = pytest.mark.filterwarnings("ignore:.* matched no call")


def picked(fields, *names):
    return tuple(fields[name] for name in names)


async def test_a_standby_answers_every_case_and_the_flow_pays_only_when_it_would(tmp_path, calls):
    graph = flow_of("abc", vote=Vote(arbiter="c"), options={"c": STANDBY})

    found = await evaluate(graph, ROWS, tmp_path)

    assert len(calls) == 15
    assert picked(found["flow"], "score", "wrong", "failed") == (0.6, 1, 1)
    assert picked(found["flow"], "calls", "cost", "agreement") == (9, 0.009, 0)
    assert "3 failed" in found["flow"]["commonest_error"]
    assert picked(found["branches"]["a"], "score", "calls", "failed", "wrong") == (0.2, 3, 2, 2)
    assert picked(found["branches"]["c"], "score", "calls", "cost") == (0.6, 4, 0.004)
    # Without c, a wins the tie of "xyy". Without a, b's "y" stands on "yyx" all the same.
    assert [each["worth"] for each in found["branches"].values()] == [0, 0.2, 0.2]


async def test_a_second_run_asks_only_what_failed_and_a_new_merge_nothing_more(tmp_path, calls):
    first = await evaluate(flow_of("abc", vote=Vote()), ROWS, tmp_path)
    calls.clear()

    again = await evaluate(flow_of("abc", vote=Vote()), ROWS, tmp_path)
    listed = await evaluate(flow_of("abc"), ROWS, tmp_path, scorer=CONTAINS, offline=True)

    assert sorted(each.text for each in calls) == ["---", "---", "---", "-xx"]
    assert (again["flow"]["score"], again["options"]) == (first["flow"]["score"], first["options"])
    assert picked(listed["flow"], "score", "failed") == (0.8, 1)
    assert [each["worth"] for each in listed["branches"].values()] == [0, 0, 0.2]


@pytest.mark.parametrize(
    ("join", "options", "answer", "seconds", "paid"),
    [
        (Join(first=1), {}, "y", 2, 3),
        (Join(first=1), {"b": STANDBY, "c": STANDBY}, "x", 5, 1),
        (Join(first=1, hedge=1), {"b": STANDBY, "c": STANDBY}, "y", 3, 3),
        (Join(require=1, timeout=4), {}, "y", 4, 3),
        (Join(max_concurrency=1), {}, "x", 16, 3),
    ],
)
async def test_races_and_times_go_by_the_recording(
    tmp_path, calls, join, options, answer, seconds, paid
):
    def merge(state):
        answers = [each.content for each in state["messages"][1:]]
        assert answers == [each.text for each in branch_results(state) if each.status == "ok"]
        return {"output": {"output_text": answers[0]}}

    graph = flow_of("abc", merge=merge, join=join, options=options)
    await measure(graph, {"xyz": answer}, tmp_path)
    retime(tmp_path, a=5, b=2, c=9)

    found = await evaluate(graph, {"xyz": answer}, tmp_path, offline=True)

    assert picked(found["flow"], "score", "p50_seconds", "calls") == (1, seconds, paid)
    assert found["branches"]["c"]["p95_seconds"] == 9


async def test_calls_at_once_overlap_and_calls_in_turn_add_up(tmp_path, calls):
    async def a(state):
        await asyncio.gather(*(call_llm(MODEL, text) for text in "xyz"))
        return tagged("a", await call_llm(MODEL, "x"))

    graph = flow_of("ab", a=a, after={"fn": asks("after")})
    await measure(graph, {"xx": "x"}, tmp_path)
    retime(tmp_path, a=2, b=1, after=10)

    found = await evaluate(graph, {"xx": "x"}, tmp_path, offline=True)

    assert picked(found["flow"], "p50_seconds", "calls") == (14, 6)


async def test_only_the_branches_that_count_can_conflict(tmp_path):
    class State(FlowState, total=False):
        pick: str

    def graph(join):
        builder = GraphBuilder(State).node("merge", lambda s: {"output": s["pick"]}, join=join)
        builder.node("a", lambda s: {"pick": "x"})
        builder.node("b", lambda s: {"pick": "y"}, standby=bool(join.first))
        return builder.edge(START, "a").edge(START, "b").edge([*"ab"], "merge").edge("merge", END)

    (alone,) = await measure(graph(Join(first=1)).build(), {"?": "x"}, tmp_path)
    (both,) = await measure(graph(Join()).build(), {"?": "x"}, tmp_path)

    assert alone.flow.score == 1
    assert 'both write "pick"' in both.flow.error


async def test_a_branch_that_the_router_passes_over_answers_and_is_not_paid_for(tmp_path, calls):
    builder = GraphBuilder().node("a", asks("a")).node("b", asks("b"))
    builder.node("merge", lists, join=Join(require=1)).edge([*"ab"], "merge").edge("merge", END)
    graph = builder.conditional_edge(START, lambda state: "a", [*"ab"]).build()

    found = await evaluate(graph, {"xy": "y", "xx": "x"}, tmp_path, scorer=CONTAINS)

    assert picked(found["flow"], "score", "calls") == (0.5, 2)
    assert [picked(e, "score", "worth") for e in found["branches"].values()] == [(0.5, 0.5), (1, 0)]


async def invokes(inner, state):
    return tagged("a", await inner.ask(extract_query(state)))


@pytest.mark.parametrize("around", [chain, lambda inner: partial(invokes, inner)])
async def test_side_effects_do_not_run_at_any_depth_and_it_says_so(tmp_path, calls, around):
    def acts(state):
        pytest.fail("it ran")

    inner = GraphBuilder().node("mail", acts, side_effects=True).node("a", asks("a"))
    inner = inner.edge(START, "mail").edge("mail", "a").edge("a", END).build()
    graph = flow_of("ab", a=around(inner), after={"fn": acts, "side_effects": True})

    found = await evaluate(graph, {"xy": "x"}, tmp_path, scorer=CONTAINS)

    assert found["flow"]["score"] == 1
    assert "Not run, as marked with side_effects: after and mail." in found["notes"]


async def test_a_flow_inside_a_branch_pays_only_for_what_it_would_start(tmp_path, calls):
    inner = flow_of("abc", vote=Vote(arbiter="c"), options={"c": STANDBY})
    graph = flow_of(["team", "b"], vote=Vote(), team=inner)

    found = await evaluate(graph, {"xxy": "x", "xyy": "y"}, tmp_path)

    assert picked(found["branches"]["team"], "score", "calls") == (1, 5)
    assert found["flow"]["calls"] == 7


async def test_a_case_is_asked_unless_the_flow_would_not_have_come_to_it(tmp_path, calls):
    def b(state):
        return interrupt("Which one?")

    graph = flow_of("ab", join=Join(first=1), options={"b": STANDBY}, b=b)

    spared, paused = await measure(graph, {"x": "x", "-": "x"}, tmp_path, scorer=CONTAINS)

    assert (spared.flow.score, spared.branches["b"].error) == (1, "it paused to ask: Which one?")
    assert (paused.flow.score, paused.flow.question) == (0, "Which one?")


async def test_a_relayed_question_is_a_pause(tmp_path):
    async def books(state):
        return tagged("a", await call_agent(agent.url, "Book it", relay=True))

    with sdk_agent(kind=Booking) as agent:
        graph = flow_of("ab", a=books, b=lambda state: tagged("b", "x"))
        (measured,) = await measure(graph, {"?": "x"}, tmp_path)

    assert measured.flow.question == "Class?"


async def test_nothing_is_stored_in_the_flows_own_checkpointer(tmp_path, calls):
    saver = InMemorySaver()
    graph = flow_of("ab", vote=Vote()).copy({"checkpointer": saver})

    (measured,) = await measure(graph, {"xx": "x"}, tmp_path)

    assert (measured.flow.score, list(saver.list(None))) == (1, [])


async def test_an_error_in_the_users_code_fails_one_case(tmp_path, calls):
    def after(state):
        return {"output": {"output_text": str(1 / int(extract_query(state)[0]))}}

    graph = flow_of("ab", after={"fn": after})
    measured = await measure(graph, {"00": "1", "11": "1"}, tmp_path)

    assert [each.flow.score for each in measured] == [0, 1]
    assert measured[0].flow.error.startswith("ZeroDivisionError")


async def test_with_no_expected_answers_there_is_still_cost_and_agreement(tmp_path, calls):
    found = await evaluate(flow_of("abc"), dict.fromkeys(["xxx", "xxy", "x-y", "yyy"]), tmp_path)

    assert picked(found["flow"], "score", "calls", "cost", "agreement") == (None, 11, 0.011, 0.5)
    assert picked(found["branches"]["b"], "score", "worth", "failed") == (None, None, 1)
    assert (found["options"], found["recommended"], found["warnings"]) == ([], None, [])


async def test_worth_is_unknown_where_the_merge_asks_a_model(tmp_path, calls):
    async def writes(state):
        return {"output": await call_llm(MODEL, branch_results(state)[0].text)}

    found = await evaluate(flow_of("ab", merge=writes), {"xy": "x", "yy": "y"}, tmp_path)

    assert picked(found["flow"], "score", "calls") == (1, 6)
    assert [each["worth"] for each in found["branches"].values()] == [None, None]
    assert picked(found["recommended"], "branches", "calls") == (("a",), 2)


async def test_no_branch_is_to_be_removed_for_an_outage(tmp_path, calls):
    found = await evaluate(flow_of("abc", vote=Vote()), {"xx-": "x", "yy-": "y"}, tmp_path)

    assert found["recommended"] is None
    assert "as c failed on 2 of the cases" in found["notes"][0]


async def test_a_list_of_the_answers_is_not_blamed_for_matching_none(tmp_path, calls):
    found = await evaluate(flow_of("ab"), {f"xy{n}": "x" for n in range(12)}, tmp_path)

    (warning,) = found["warnings"]
    assert (found["flow"]["score"], warning["code"]) == (0, "MOSTLY_WRONG")
    assert r"the answer is '[a]\nx\n\n---\n\n[b]\ny', and 'x' is expected" in warning["message"]
    assert found["recommended"]["branches"] == ("a",)


async def test_one_branch_is_compared_with_nothing(tmp_path, calls):
    found = await evaluate(flow_of("a", vote=Vote()), {"x": "x"}, tmp_path)

    assert (found["flow"]["score"], found["recommended"]) == (1, None)
    assert found["notes"] == ["No recommendation, as the flow has one branch."]


async def test_a_judge_is_recorded_and_is_not_the_flows_cost(tmp_path, calls):
    async def judge(output, case):
        return (await call_llm(MODEL, output["output_text"]))["output_text"] == case["expected"]

    graph, scorer, budget = flow_of("abc", vote=Vote()), Scorer("judge", judge), Budget()
    found = await evaluate(graph, {"xxy": "x"}, tmp_path, scorer=scorer, budget=budget)
    again = await evaluate(graph, {"xxy": "x"}, tmp_path, scorer=scorer, offline=True)

    assert picked(found["flow"], "score", "calls") == (1, 3)
    assert (budget.spent.calls, again) == (5, found)


async def test_a_question_that_comes_twice_is_paid_for_once(tmp_path, calls):
    measured = await measure(flow_of("ab"), [("xy", "x"), ("xy", "y")], tmp_path)

    assert ([each.flow.usage.calls for each in measured], len(calls)) == ([2, 2], 2)


async def test_a_spent_budget_stops_it_and_no_case_is_scored_on_half_its_replies(tmp_path, calls):
    async def in_turn(state):
        await call_llm(MODEL, "first")
        return tagged("a", await call_llm(MODEL, extract_query(state)))

    graph, rows = flow_of("ab", vote=Vote(), a=in_turn), {f"xx{n}": "x" for n in range(6)}
    some = await measure(graph, rows, tmp_path, budget=Budget(0.004), concurrency=1)
    assert [(each.flow.score, each.branches["a"].error) for each in some] == [(1, None)] * len(some)
    assert 0 < len(some) < 6

    assert len(await measure(graph, rows, tmp_path)) == 6
    assert len(calls) == 13


async def test_a_recording_that_cannot_be_written_stops_it(tmp_path, calls, monkeypatch):
    def full(entry):
        raise OSError(28, "No space left on device")

    await measure(flow_of("ab"), {"xx": "x"}, tmp_path)
    monkeypatch.setattr("fanflow.calls.recording.file._line_of", full)

    with pytest.raises(FlowError, match="No space left"):
        await measure(flow_of("ab"), {f"xy{n}": "x" for n in range(9)}, tmp_path, concurrency=1)
    assert len(calls) == 4


async def test_a_graph_files_vote_is_scored_and_leaves_no_artifact(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "graph.yaml").write_text(
        """
        id: triage
        state_schema: {label: {type: string}}
        parallel_groups: [{id: sort, branches: [a, b, c], join: finalize, vote: {key: label}}]
        nodes:
          - {id: a, writes_state: [label]}
          - {id: b, writes_state: [label]}
          - {id: c, writes_state: [label]}
        edges: [{from: a, to: finalize}, {from: b, to: finalize}, {from: c, to: finalize}]
        finalize: {artifact: answer.md}
        """
    )
    graph = load_graph("graph.yaml", agent=MODEL)

    with fake_agents({"a": {"label": "Ham"}}, default={"label": "Spam"}):
        found = await evaluate(graph, {"?": "Spam"}, tmp_path, scorer=Scorer("exact"))

    assert found["flow"]["score"] == 1
    assert [picked(e, "score", "worth") for e in found["branches"].values()] == [
        (0, 0),
        (1, 1),
        (1, 1),
    ]
    assert sorted(each.name for each in tmp_path.iterdir()) == ["graph.yaml", "replies.jsonl"]
