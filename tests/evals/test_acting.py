"""Measuring repeats no action, and a replay gives the figures that a real run would."""

import asyncio
from dataclasses import replace

import pytest
from langgraph.types import interrupt

from fanflow import (
    END,
    START,
    Agent,
    AgentError,
    AIMessage,
    GraphBuilder,
    Mcp,
    Vote,
    call_llm,
    call_tool,
    extract_query,
    load_graph,
    tagged,
)
from fanflow.budget import Budget
from fanflow.calls.recording.file import Recording
from fanflow.calls.send import intercept
from fanflow.evals.replies import REPLIES, finish_fresh_run, open_replies
from fanflow.evals.runner import CaseRunner
from fanflow.evals.scoring import Scorer
from fanflow.evals.tools import ToolLog, graph_file_tools
from fanflow.testing import fake_agents
from tests.support.evals import MATCH, MODEL, cases_of, evaluate, flow_of, lists, measure, retime
from tests.support.graph_files import calling, one_node
from tests.support.mcp_server import over_http

CONTAINS = Scorer("contains")
TOKENS = {"input_tokens": 1, "output_tokens": 0, "total_tokens": 1}

pytestmark = pytest.mark.filterwarnings("ignore:.* matched no call")


def echo(text):
    """It calls the tool that a question names, as in `use refund`, and repeats anything else."""
    if text.startswith("use "):
        return calling((text.split()[1], {}))
    return AIMessage(text, usage_metadata=TOKENS)


@pytest.fixture(autouse=True)
def calls():
    with fake_agents(default=echo) as made:
        yield made


def with_tools(*tools):
    async def a(state):
        return tagged("a", await call_llm(Agent("tiny", tools=tools), extract_query(state)))

    return flow_of("a", vote=Vote(), a=a)


@pytest.mark.parametrize("offline", [True, False])
async def test_a_tool_runs_once_for_each_case_and_its_calls_count_in_a_replay(tmp_path, offline):
    refunds = []

    async def refund() -> str:
        """Refund."""
        refunds.append(None)
        return (await call_llm(MODEL, f"refund {len(refunds)}"))["output_text"]

    graph, budget = with_tools(refund), Budget()
    rows = {"use refund A": "refund 1", "use refund B": "refund 2"}
    live = await evaluate(graph, rows, tmp_path, budget=budget, concurrency=1)
    replayed = await evaluate(graph, rows, tmp_path, offline=offline)

    assert (len(refunds), replayed) == (2, live)
    assert [live["branches"]["a"][key] for key in ("score", "calls", "cost")] == [1, 6, 0.002]
    assert budget.spent.calls == 6


async def test_a_tool_that_pauses_is_not_run_again_to_find_its_question(tmp_path):
    questions = ["Refund it?"]

    def refund() -> str:
        """Refund."""
        return interrupt(questions.pop())

    for offline in (False, True):
        (case,) = await measure(with_tools(refund), {"use refund": "x"}, tmp_path, offline=offline)
        assert (case.branches["a"].error, case.missed) == ("it paused to ask: Refund it?", 0)


async def test_a_tool_that_is_under_way_when_the_money_runs_out_is_not_run_again(tmp_path):
    refunds = []

    async def refund() -> str:
        """Refund."""
        refunds.append(await call_llm(MODEL, "first"))
        return (await call_llm(MODEL, "second"))["output_text"]

    graph, rows = with_tools(refund), {"use refund": "second"}
    assert await measure(graph, rows, tmp_path, budget=Budget(0.001)) == []
    (case,) = await measure(graph, rows, tmp_path)

    assert (case.branches["a"].score, len(refunds)) == (1, 1)


@pytest.mark.parametrize(("text", "worth"), [(None, [0.5, 0]), ("Changed.", [None, None])])
async def test_what_follows_the_merge_runs_once_for_a_case(tmp_path, text, worth):
    ran = []

    def after(state):
        ran.append(extract_query(state))
        return {"output": {"output_text": text} if text else state["output"]}

    graph = flow_of("ab", b=lambda state: tagged("b", "y"), after={"fn": after})
    found = await evaluate(graph, {"x": "x", "y": "y"}, tmp_path, scorer=CONTAINS)

    assert sorted(ran) == ["x", "y"]
    assert [each["worth"] for each in found["branches"].values()] == worth
    assert any("Worth is left out" in note for note in found["notes"]) == bool(text)


async def test_a_node_that_is_not_declared_as_the_merge_is_not_run_again(tmp_path):
    ran = []
    builder = GraphBuilder().node("send", lambda state: ran.append(None) or lists(state))
    for name in "ab":
        builder.node(name, lambda state, name=name: tagged(name, "x"))
        builder.edge(START, name).edge(name, "send")

    await measure(builder.edge("send", END).build(), {"?": "x"}, tmp_path, scorer=CONTAINS)

    assert len(ran) == 1


@pytest.mark.parametrize(
    ("of_node", "of_call", "error"),
    [(9, 5, None), (7, 5, "timed out after 7 s"), (9, 3, "the model tiny timed out after 3 s")],
)
async def test_a_replay_times_out_where_the_recorded_calls_would(tmp_path, of_node, of_call, error):
    async def a(state):
        await call_llm(MODEL, "first", timeout=of_call)
        return tagged("a", await call_llm(MODEL, "x"))

    graph = flow_of("ab", a=a, options={"a": {"timeout": of_node}})
    await measure(graph, {"x": "x"}, tmp_path)
    retime(tmp_path, a=4, b=1)

    (case,) = await measure(graph, {"x": "x"}, tmp_path, offline=True)

    assert case.branches["a"].error == error


async def test_a_flow_that_a_node_invokes_itself_is_part_of_its_cost(tmp_path):
    inner = flow_of("cd")

    async def a(state):
        return tagged("a", await inner.ask("x"))

    found = await evaluate(flow_of("ab", a=a), {"x": "x"}, tmp_path)

    assert (found["branches"]["a"]["calls"], found["flow"]["calls"]) == (2, 3)


async def test_a_flow_after_the_merge_does_not_hide_the_branches(tmp_path):
    graph = flow_of("ab", after={"fn": flow_of("cd")})

    found = await evaluate(graph, {"x": "x"}, tmp_path, scorer=CONTAINS)

    branches = {name: (each["score"], each["calls"]) for name, each in found["branches"].items()}
    assert branches == {"a": (1, 1), "b": (1, 1), "c": (None, 1), "d": (None, 1)}


async def test_the_branches_of_a_flow_that_is_the_only_node_are_counted_once(tmp_path):
    graph = GraphBuilder().node("in", flow_of("ab")).edge(START, "in").edge("in", END).build()

    found = await evaluate(graph, {"x": "x"}, tmp_path)

    assert [each["calls"] for each in (found["flow"], *found["branches"].values())] == [2, 1, 1]


@pytest.mark.slow
async def test_tools_are_named_before_they_are_offered_and_not_in_a_replay(tmp_path, calls):
    def refund() -> str:
        """Refund."""
        return "Done."

    async def b(state):
        await asyncio.sleep(0.01)
        return tagged("b", await call_tool(Mcp(url), "shout", "hi"))

    named = []
    log = ToolLog(lambda names: named.append((names, [each.node for each in calls])))
    log.expected.append("mail")
    with over_http() as url, intercept(log):
        model = Agent("tiny", tools=[refund])
        graph = flow_of("ab", a=lambda s: call_llm(model, "use refund"), b=b)
        await measure(graph, {"?": "x"}, tmp_path)
        sent = log.requests
        await measure(graph, {"?": "x"}, tmp_path)

    shout = f"shout (MCP, {url.removesuffix('/mcp')})"
    assert named[0] == (["mail", "refund"], [])
    assert (named[1][0], log.runs, log.requests) == ([shout], {"refund": 1, shout: 1}, sent)


def test_a_graph_files_tools_are_known_before_it_runs(tmp_path):
    (tmp_path / "graph.yaml").write_text(one_node("interrupt_before: true"))
    agent = Agent("tiny", tools=[Mcp(["files"])])

    graph = load_graph(tmp_path / "graph.yaml", agent=agent, tools={"web.search": lambda: ""})

    assert list(graph_file_tools(graph)) == ["web_search", "any tool (MCP, files)"]


async def run_in_project(*, says, fresh=False, offline=False, stop_after=None):
    """The answers of three cases, to which the model now says `says`."""

    def reply(question):
        if says[int(question)] == "-":
            raise AgentError("it is down")
        return says[int(question)]

    cases = cases_of(dict.fromkeys("012", "x"))[:stop_after]
    with fake_agents(default=reply), open_replies(fresh=fresh, offline=offline) as recording:
        runner = CaseRunner(recording, Budget(), offline=offline)
        measured = await runner.run(flow_of("a", vote=Vote()), cases, MATCH, 1)
        if not (offline or stop_after):
            finish_fresh_run(recording)
    return "".join(each.flow.answer or "-" for each in measured)


@pytest.mark.parametrize(
    ("between", "seen", "at_last"),
    [
        (None, None, "bbd"),
        ({}, "bbc", "ddd"),
        ({"offline": True}, "bba", "ddd"),
        ({"stop_after": 1}, "b", "ddd"),
    ],
)
async def test_only_the_next_run_with_fresh_goes_on_from_a_stopped_one(
    tmp_path, monkeypatch, between, seen, at_last
):
    monkeypatch.chdir(tmp_path)
    await run_in_project(says="aaa")
    await run_in_project(says="bbb", fresh=True, stop_after=2)

    if between is not None:
        assert await run_in_project(says="ccc", **between) == seen
    assert await run_in_project(says="ddd", fresh=True) == at_last


async def test_a_request_that_fails_under_fresh_does_not_get_its_old_reply_back(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    await run_in_project(says="aaa")
    await run_in_project(says="b-b", fresh=True)

    assert await run_in_project(says="ccc") == "bcb"
    assert list(REPLIES.parent.iterdir()) == [REPLIES]


async def test_a_graph_files_node_with_side_effects_does_not_run(tmp_path):
    path = tmp_path / "graph.yaml"
    path.write_text(one_node("kind: agent, agent: payments, side_effects: true"))

    with fake_agents(default="paid") as made:
        found = await evaluate(load_graph(path), {"x": "x"}, tmp_path)

    assert made == []
    assert any(note.startswith("Not run, as marked with side_effects") for note in found["notes"])


async def test_cases_with_one_text_and_different_data_run_at_once(tmp_path):
    both, case = asyncio.Barrier(2), cases_of([("Describe it.", "x")])[0]

    async def a(state):
        await asyncio.wait_for(both.wait(), 5)
        return tagged("a", "x")

    cases = [replace(case, request=replace(case.request, data={"n": n})) for n in range(2)]
    with Recording(tmp_path / "replies.jsonl") as recording:
        results = await CaseRunner(recording, Budget()).run(flow_of("a", a=a), cases, MATCH, 2)

    assert [each.flow.error for each in results] == [None, None]
