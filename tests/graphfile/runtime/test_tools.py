"""Tools, exclusions, budgets and artifacts."""

import asyncio

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from fanflow import Agent, AgentError, FlowError
from fanflow.testing import Fake, fake_agents
from tests.support.graph_files import (
    TRIP,
    Conversation,
    calling,
    edited,
    one_node,
    texts,
    verdict,
)

SEARCH = ("web.search", {"query": "q"})
IDEAS = {"ideas": ["x"]}
REPLIES = {
    "brief": "",
    "food": IDEAS,
    "sights": IDEAS,
    "draft": {"plan": "p"},
    "critic": verdict("good"),
}


@pytest.fixture
def used():
    return []


@pytest.fixture
def tools(used):
    async def search(query: str) -> str:
        """Search the web."""
        used.append("search")
        await asyncio.sleep(0)
        return f"found {query}"

    def shell(command: str) -> str:
        used.append("shell")
        return "ran"

    return {"web.search": search, "shell.exec": shell}


def writing(path, content="text"):
    return calling(("file.write", {"path": path, "content": content}))


async def test_tools_may_be_given_by_name_in_a_list_or_on_the_agent(tmp_path):
    @tool
    def web_search(query: str) -> str:
        """Search the web."""
        return f"found {query}"

    ways = [{"tools": {"web.search": web_search}}, {"tools": [web_search]}]
    for options in [*ways, {"agent": Agent("m", tools=[web_search.func])}]:
        with fake_agents(default=Fake(calling(SEARCH), lambda result: f"I {result}")):
            graph = Conversation(tmp_path, one_node(), **options)
            await graph.ask()
        assert graph.text == "I found q"


@pytest.mark.parametrize(
    ("given", "fault"),
    [
        ({"file.write": print}, "taken"),
        ({"a.b": lambda: "", "a_b": lambda: ""}, "taken"),
        ({"검색": lambda: ""}, "an invalid name"),
        (["web.search"], "not a function"),
    ],
)
def test_a_tool_that_cannot_be_offered_is_an_error_at_load(tmp_path, given, fault):
    with pytest.raises(FlowError, match=fault):
        Conversation(tmp_path, one_node(), tools=given).load()


async def test_an_excluded_tool_is_not_run(tmp_path, tools, used):
    graph = Conversation(tmp_path, one_node("runner: {exclude_tools: [web.search]}"), tools=tools)
    with fake_agents(default=Fake(calling(SEARCH, ("shell.exec", {"command": "x"})), "done")):
        await graph.ask()
    assert used == ["shell"]


async def test_a_branch_is_never_given_file_write_or_shell_exec(tmp_path, tools, used):
    trip = Conversation(tmp_path, TRIP, tools=tools)
    shell = calling(("shell.exec", {"command": "x"}))
    food = Fake(writing("food.md"), shell, calling(SEARCH), IDEAS)
    with fake_agents({**REPLIES, "food": food, "draft": Fake(shell, {"plan": "p"})}):
        await trip.ask()
    assert used == ["search", "shell"]
    assert [path.name for path in trip.artifacts.iterdir()] == ["trip.md"]


@pytest.mark.parametrize("budget", ["max_total_tool_calls", "max_web_search_calls"])
async def test_a_budget_holds_across_branches_and_starts_afresh_each_turn(
    tmp_path, tools, used, budget
):
    trip = Conversation(tmp_path, edited(TRIP, ("ions: 2", f"ions: 2, {budget}: 4")), tools=tools)
    for turn in (1, 2):
        greedy = {name: Fake(calling(SEARCH, SEARCH), IDEAS) for name in ("food", "sights")}
        # That leaves one call for the branches' four. A fake is shown only a round's last result,
        # and so one of them sees a refusal, in whichever order the four arrive.
        brief = Fake(calling(SEARCH, SEARCH, SEARCH), "")
        with fake_agents({**REPLIES, **greedy, "brief": brief}) as calls:
            await trip.ask()
        assert len(used) == 4 * turn
    assert any(f"{budget} is used up" in call.text for call in calls)


async def test_a_nodes_own_budget_limits_only_that_tool_of_that_node(tmp_path, tools, used):
    text = edited(
        TRIP, ("{id: brief,", "{id: brief, guardrails: {tool_call_budget: {web.search: 1}},")
    )
    brief = Fake(calling(SEARCH), calling(SEARCH), calling(("shell.exec", {"command": "x"})), "")
    with fake_agents({**REPLIES, "brief": brief, "food": Fake(calling(SEARCH), IDEAS)}):
        await Conversation(tmp_path, text, tools=tools, checkpointer=None).ask()
    assert used == ["search", "shell", "search"]


async def test_a_budget_holds_across_resumes_and_counts_a_branch_that_failed(tmp_path, tools, used):
    text = edited(
        TRIP,
        ("ions: 2", "ions: 2, max_total_tool_calls: 3"),
        ("join: draft", "join: draft, require: 1"),
        ("{id: sights,", "{id: sights, runner: {mode: plan},"),
    )
    food = Fake(calling(SEARCH), AgentError("down"))
    sights = Fake(calling(SEARCH), calling(SEARCH, SEARCH), IDEAS)
    async with AsyncSqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:
        trip = Conversation(tmp_path, text, tools=tools, checkpointer=saver)
        with fake_agents({**REPLIES, "food": food, "sights": sights}):
            await trip.ask()
            assert len(used) == 1
            await trip.answer("yes")
            assert len(used) == 2
            await trip.answer("yes")
    assert len(used) == 3
    assert trip.data["errors"] == {"food": "down"}


async def test_a_model_that_will_not_call_its_forced_tool_is_told_twice(tmp_path, tools):
    graph = Conversation(
        tmp_path, one_node("runner: {mode: plan, force_tool: web.search}"), tools=tools
    )
    with fake_agents(default="No need.") as calls, pytest.raises(AgentError, match="told twice"):
        await graph.ask()
    assert len(calls) == 2


async def test_the_answer_is_the_latest_text_under_the_artifacts_name(tmp_path):
    text = edited(
        TRIP,
        ("{id: brief,", "{id: brief, artifacts: {primary: notes/brief.md},"),
        ("{id: draft,", "{id: draft, artifacts: {primary: ./trip.md},"),
    )
    critic = Fake(verdict("again"), verdict("good"))
    trip = Conversation(tmp_path, text)
    with fake_agents({**REPLIES, "brief": "요약", "critic": critic, "redo": "Not the artifact."}):
        await trip.ask()
    assert trip.text == "p"
    assert trip.data["artifacts"] == ["notes/brief.md", "trip.md"]
    assert (trip.artifacts / "notes/brief.md").read_text(encoding="utf-8") == "요약"


async def test_what_file_write_saved_outranks_the_nodes_own_words(tmp_path):
    graph = Conversation(
        tmp_path, one_node("artifacts: {primary: a.md}", "finalize: {artifact: a.md}")
    )
    with fake_agents(default=Fake(writing("a.md", "old"), writing("./a.md", "new"), "Saved.")):
        await graph.ask()
    assert graph.text == (graph.artifacts / "a.md").read_text() == "new"


async def test_file_write_cannot_leave_the_runs_folder(tmp_path):
    outside = tmp_path / "outside"
    graph = Conversation(tmp_path, one_node())
    for folder in (outside, graph.artifacts):
        folder.mkdir()
    (graph.artifacts / "link").symlink_to(outside)
    paths = [
        "../outside/a",
        str(outside / "a"),
        "x/../../outside/a",
        "..\\outside\\a",
        "link/a",
        "",
        "a\0",
    ]
    with fake_agents(default=Fake(*map(writing, paths), "done")) as calls:
        await graph.ask()
    assert all("is not a file inside the run's folder" in each for each in texts(calls, "solo")[1:])
    assert len(calls) == len(paths) + 1
    assert list(outside.iterdir()) == graph.data["artifacts"] == []


async def test_an_artifact_that_cannot_be_written_fails_the_run_clearly(tmp_path):
    graph = Conversation(tmp_path, one_node(top="finalize: {artifact: a.md}"))
    graph.artifacts.write_text("in the way")
    with (
        fake_agents(default="text"),
        pytest.raises(FlowError, match="cannot write the artifact"),
    ):
        await graph.ask()
