"""The flow as an MCP tool, called by the `mcp` package's own client."""

import asyncio
from contextlib import asynccontextmanager, closing

import httpx
import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from fanflow import END, START, GraphBuilder, Mcp, call_tool
from tests.support.callers import Caller, RpcError, answer_of, state_of
from tests.support.commands import FLOW
from tests.support.dev import served_locally
from tests.support.flows import SECRET, answer_to
from tests.support.mcp_server import COMMAND, is_alive
from tests.support.projects import create, edit
from tests.support.servers import Project, served

MODES = ["auto", "legacy"]


@asynccontextmanager
async def client_of(caller, key=None, mode="auto"):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60) as http,
        Client(streamable_http_client(f"{caller.url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


async def ask(caller, question, *, key=None, mode="auto", on_progress=None, **more):
    async with client_of(caller, key, mode) as client:
        arguments = {"question": question, **more}
        return await client.call_tool("ask", arguments, progress_callback=on_progress)


def text_of(result):
    return result.content[0].text


@pytest.mark.parametrize("mode", MODES)
async def test_a_call_is_a_stored_run_whose_branches_are_its_progress(caller, mode):
    question, progress = f"hello {mode} down:c", []

    async def note(step, total, message):
        progress.append((step, message))

    async with client_of(caller, mode=mode) as client:
        [tool] = (await client.list_tools()).tools
    result = await ask(caller, question, mode=mode, on_progress=note)

    assert (tool.name, tool.description) == ("ask", "Does as it is told.")
    assert tool.input_schema["required"] == ["question"]
    assert (result.is_error, text_of(result).endswith(f"[b]\nb: {question}")) == (False, True)
    assert result.structured_content["output_data"]["errors"] == {"c": "c is unreachable"}
    assert answer_of(caller.get({"id": result.structured_content["task_id"]})) == text_of(result)
    assert [step for step, _ in progress] == [1, 2, 3, 4, 5, 6]
    assert {"a: running", "b: ok", "c: failed: c is unreachable"} < {said for _, said in progress}


async def test_a_pause_says_how_to_go_on_and_a_conversation_is_remembered(caller):
    paused = await ask(caller, "by mcp ask:a")
    conversation = paused.structured_content["conversation"]
    answered = await ask(caller, "this", conversation=conversation)
    recalled = await ask(caller, "recall", conversation=conversation)

    assert paused.is_error
    assert "waiting for an answer: What should a say?" in text_of(paused)
    assert f'the answer as `question`, and "{conversation}" as `conversation`' in text_of(paused)
    assert "[a]\na: this" in text_of(answered)
    assert text_of(recalled) == "by mcp ask:a | recall"


@pytest.mark.parametrize(
    ("question", "more", "reason"),
    [
        ("by mcp fail:end", {}, "internal error, logged as"),
        (" ", {}, "the question is empty"),
        (7, {}, "`question` is not valid"),
        ("?", {"thread": "t"}, "`thread` is not valid"),
        ("?", {"data": [1]}, "`data` is not valid"),
        ("?", {"data": {"ids": [2**64]}}, "past 64 bits"),
        ("?", {"conversation": "\0"}, "printable characters"),
    ],
)
async def test_a_failure_is_the_tools_error_and_shows_no_secret(caller, question, more, reason):
    result = await ask(caller, question, **more)
    assert (result.is_error, reason in text_of(result)) == (True, True)
    assert SECRET not in result.model_dump_json()


async def test_there_is_no_other_tool(caller):
    async with client_of(caller) as client:
        with pytest.raises(MCPError, match='the one tool here is "ask"'):
            await client.call_tool("tell", {})


@pytest.mark.parametrize("mode", MODES)
async def test_a_caller_who_gives_up_cancels_the_run(caller, stage, mode):
    question = f"by {mode} hold:a"
    call = asyncio.create_task(ask(caller, question, mode=mode))
    await asyncio.to_thread(stage.reached, question, "a")
    call.cancel()

    await asyncio.to_thread(stage.reached, question, "cut:a")
    assert "end" not in stage.record(question)


async def test_giving_up_cancels_through_flow_dev_too(own_stage):
    with served_locally(own_stage.build_graph) as caller:
        call = asyncio.create_task(ask(caller, "hold:a"))
        await asyncio.to_thread(own_stage.reached, "hold:a", "a")
        call.cancel()
        await asyncio.to_thread(own_stage.reached, "hold:a", "cut:a")


async def test_it_has_the_keys_and_the_limits_of_a2a(own_stage):
    limits = {"api_keys": "one,two", "max_runs": 1, "max_body_bytes": 2000}
    with served(own_stage.build_graph, **limits) as caller:
        one, two = (Caller(caller.url, key) for key in ("one", "two"))
        task = {"id": (await ask(caller, "mine", key="one")).structured_content["task_id"]}
        assert state_of(one.get(task)) == "completed"
        with pytest.raises(RpcError):
            two.get(task)

        async with httpx.AsyncClient(base_url=caller.url) as http:
            assert (await http.post("/mcp", json={})).status_code == 401
            big = await http.post("/mcp", json="x" * 2000, headers={"Authorization": "Bearer one"})
            assert big.status_code == 413

        one.start("hold:a")
        assert "reached its limit of runs" in text_of(await ask(caller, "more", key="two"))


@pytest.mark.parametrize(
    ("origin", "is_refused"),
    [
        ("https://other.example", True),
        ("null", True),
        ("https://flow.example", False),
        ("http://localhost:6274", False),
    ],
)
def test_another_sites_page_is_refused_even_with_a_key(own_stage, origin, is_refused):
    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    headers = {"Origin": origin, "Host": "flow.example", "Authorization": "Bearer key"}
    headers["Accept"] = "application/json, text/event-stream"
    settings = {"public_url": "https://flow.example/a", "api_keys": "key"}
    with served(own_stage.build_graph, **settings) as caller:
        response = httpx.post(f"{caller.url}/mcp", json=listing, headers=headers)
    assert response.status_code == (403 if is_refused else 200)


async def test_files_and_any_text_reach_the_caller():
    files = [
        {"media_type": "image/png", "base64": "AAAA"},
        {"filename": "my notes.pdf", "media_type": "application/pdf", "base64": "BBBB"},
        {"filename": "big.csv", "media_type": "text/csv", "url": "https://files.example/1"},
    ]
    answer = {"output": {"output_text": "안녕", "output_data": [2**60 + 1], "files": files}}
    graph = GraphBuilder().node("n", lambda state: answer).edge(START, "n").edge("n", END)
    with served(lambda settings: graph.build()) as caller:
        reply = await call_tool(Mcp(f"{caller.url}/mcp"), "ask", "?")
    assert (reply["output_text"], reply["files"]) == ("안녕", files)
    assert reply["output_data"]["output_data"] == [2**60 + 1]


@pytest.mark.slow
async def test_a_run_that_a_shutdown_cut_off_is_finished_by_the_next_server(tmp_path):
    with closing(Project(tmp_path, FLOW_DRAIN_SECONDS="0")) as project:
        first = project.serve()
        call = asyncio.create_task(ask(first.caller(), "hold:a"))
        await asyncio.to_thread(project.stage.reached, "hold:a", "a")
        first.process.terminate()
        cut = await call
        project.stage.release("hold:a")

        assert (cut.is_error, "goes on when it is back" in text_of(cut)) == (True, True)
        task = project.serve().caller().settled({"id": cut.structured_content["task_id"]})
        assert answer_of(task) == answer_to("hold:a")


@pytest.mark.slow
def test_without_the_extra_a2a_is_served_and_mcp_says_what_to_install(tmp_path):
    with closing(Project(tmp_path)) as project:
        caller = project.serve(without=["mcp", "mcp.server"]).caller()
        response = httpx.post(f"{caller.url}/mcp", json={})
        assert answer_of(caller.send("hi")) == answer_to("hi")
        assert (response.status_code, "fanflow[mcp]" in response.text) == (404, True)
        assert "fanflow[mcp]" in project.flow("mcp", without=["mcp", "mcp.server"]).err


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
async def test_flow_mcp_keeps_prints_off_the_wire_and_leaves_no_process(tmp_path, mode, caplog):
    branch = f"--branch=own=mcp:variable@{' '.join(COMMAND)}"
    project = create(tmp_path / "p", "--package=billing", branch, "--branch=echo")
    nodes = project / "billing/nodes.py"
    edit(nodes, '"variable", build_agent_context(state))', '"pid")\n    print("in a node")')
    nodes.write_text(f'{nodes.read_text()}\nprint("on import", flush=True)\n')
    command = StdioServerParameters(command=FLOW, args=["mcp"], cwd=project)

    with (tmp_path / "log").open("w") as log:
        async with Client(stdio_client(command, log), mode=mode) as client:
            result = await client.call_tool("ask", {"question": "hello"})

    answers = result.structured_content["output_data"]["results"]
    assert answers["echo"]["output_text"] == "hello"
    assert not is_alive(int(answers["own"]["output_text"]))
    assert [each for each in caplog.records if each.name.startswith("mcp.client")] == []
    said = (tmp_path / "log").read_text()
    assert ("on import" in said, "in a node" in said, "Traceback" in said) == (True, True, False)


async def test_a_client_that_reads_only_text_can_follow_up_and_our_own_gets_only_the_answer(caller):
    answer, follow_up = (await ask(caller, "in text")).content
    conversation = follow_up.text.split('"')[1]
    assert text_of(await ask(caller, "recall", conversation=conversation)) == "in text | recall"
    assert (await call_tool(Mcp(f"{caller.url}/mcp"), "ask", "in text"))[
        "output_text"
    ] == answer.text
