"""Sending, streaming, getting and listing."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from fanflow import END, START, GraphBuilder, HumanMessage, call_agent, call_agent_auto
from fanflow import create_registry_node as asking
from tests.support.agents import sdk_agent
from tests.support.callers import (
    RpcError,
    answer_of,
    message,
    progress_in,
    rpc,
    state_of,
    wait_for_branches,
    words_of,
)
from tests.support.flows import SECRET, answer_to
from tests.support.servers import served


def test_the_answer_is_one_artifact_of_text_and_data(caller):
    task = caller.send("시장 조사 🙂")
    [artifact] = task["artifacts"]
    assert answer_of(task) == answer_to("시장 조사 🙂")
    assert artifact["parts"][1]["data"]["results"]["a"] == {"output_text": "a: 시장 조사 🙂"}
    assert caller.get(task) == task
    assert [each["parts"] for each in task["history"]] == [[{"text": "시장 조사 🙂"}]]


def test_many_callers_at_once_each_get_their_own_answer(caller):
    questions = [f"question {number}" for number in range(30)]
    with ThreadPoolExecutor(30) as pool:
        tasks = list(pool.map(caller.send, questions))
    assert list(map(answer_of, tasks)) == list(map(answer_to, questions))


def test_a_stream_tells_of_each_branch_as_it_starts_and_ends(caller):
    with caller.stream("told down:b1") as stream:
        events = list(stream)
    progress = [each for each in map(progress_in, events) if each]
    assert [each for each in progress if each["source"] == "a"] == [
        {"source": "a", "status": "running", "text": "", "error": None},
        {"source": "a", "status": "ok", "text": "a: told down:b1", "error": None},
    ]
    assert {"source": "b", "status": "failed", "text": "", "error": "b1 is unreachable"} in progress
    assert len(progress) == 6
    assert [next(iter(each)) for each in events if "statusUpdate" not in each] == [
        "task",
        "artifactUpdate",
    ]
    assert state_of(events[-1]["statusUpdate"]) == "completed"


def test_a_quick_branch_is_heard_of_while_a_slow_one_runs(caller, stage):
    with caller.stream("slow hold:a") as events:
        task = next(events)["task"]
        wait_for_branches(events, "b", "c")
        assert state_of(caller.get(task)) == "working"
        stage.release("slow hold:a")
        wait_for_branches(events, "a")


def test_chunks_arrive_as_they_are_made_and_the_answer_replaces_them(caller, stage):
    with caller.stream("chunks hold:end") as events:
        updates = (each["artifactUpdate"] for each in events if "artifactUpdate" in each)
        first = next(updates)
        stage.release("chunks hold:end")
        seen = [
            (each["artifact"]["parts"], each.get("append"), each.get("lastChunk"))
            for each in (first, *updates)
        ]
    assert seen == [
        ([{"text": "first "}], None, None),
        ([{"text": "second"}], True, None),
        ([{"text": "first second"}, {"data": {"n": 2}}], None, True),
    ]


def test_a_run_outlives_its_stream_and_a_subscriber_misses_nothing(caller, stage):
    with caller.stream("again chunks hold:end") as events:
        task = next(events)["task"]
        next(each for each in events if "artifactUpdate" in each)
    with caller.subscribe(task) as events:
        assert state_of(next(events)["task"]) == "working"
        wait_for_branches(events, "a", "b", "c")
        assert next(events)["artifactUpdate"]["artifact"]["parts"] == [{"text": "first "}]
        stage.release("again chunks hold:end")
        assert state_of(list(events)[-1]["statusUpdate"]) == "completed"
    with pytest.raises(RpcError, match="-32004"), caller.subscribe(task):
        pass


def test_data_and_files_reach_the_nodes_for_their_own_turn_only(caller):
    parts = [
        {"data": {"year": 2024}},
        {"raw": "aGk=", "filename": "a.txt", "mediaType": "text/plain"},
        {"url": "http://files.invalid/b.pdf"},
    ]
    first = caller.send(parts)
    assert json.loads(answer_of(first)) == {
        "data": {"year": 2024},
        "files": [
            {"base64": "aGk=", "filename": "a.txt", "media_type": "text/plain"},
            {"url": "http://files.invalid/b.pdf"},
        ],
    }
    second = caller.send("attached", context=first["contextId"])
    assert json.loads(answer_of(second)) == {"data": {}, "files": []}


def test_metadata_and_references_reach_the_nodes_for_their_own_turn_only(caller):
    sent = message("attached") | {"metadata": {"tier": "gold"}, "referenceTaskIds": ["t1"]}
    first = caller.call("SendMessage", message=sent, metadata={"user": 2**60 + 1})["task"]
    assert json.loads(answer_of(first)) == {
        "data": {},
        "files": [],
        "request_metadata": {"tier": "gold", "user": 2**60 + 1},
        "reference_task_ids": ["t1"],
    }
    second = caller.send("attached", context=first["contextId"])
    assert json.loads(answer_of(second)) == {"data": {}, "files": []}


def test_subscribing_to_a_paused_task_waits_for_what_follows_its_answer(caller):
    paused = caller.send("subscribed ask:a")
    with caller.subscribe(paused) as events:
        assert next(events) == {"task": paused}
        caller.start("yes", task=paused)
        *_, answer, last = events
    assert "a: yes" in answer["artifactUpdate"]["artifact"]["parts"][0]["text"]
    assert state_of(last["statusUpdate"]) == "completed"


def test_a_subscriber_hears_that_a_paused_task_is_cancelled(caller):
    paused = caller.send("dropped ask:a")
    with caller.subscribe(paused) as events:
        next(events)
        caller.cancel(paused)
        assert [state_of(each["statusUpdate"]) for each in events] == ["canceled"]


@pytest.mark.parametrize(
    ("output", "parts"),
    [
        ({"output_data": 1}, [{"text": "1"}, {"data": 1}]),
        ({"files": [{"url": "http://files.invalid/a"}]}, [{"url": "http://files.invalid/a"}]),
    ],
)
def test_an_answer_with_no_text_has_no_empty_part(output, parts):
    builder = GraphBuilder().node("n", lambda state: {"output": output}).edge(START, "n")
    with served(lambda settings: builder.edge("n", END).build()) as caller:
        assert caller.send("go")["artifacts"][0]["parts"] == parts


@pytest.mark.parametrize("levels", [30, 31, 40])
def test_data_too_deep_for_protobuf_comes_back_as_json_text(caller, levels):
    data = json.loads('{"k": ' * levels + "true" + "}" * levels)
    with caller.stream([{"text": "deep"}, {"data": data}]) as events:
        task = next(events)["task"]
    [listed] = caller.call("ListTasks", contextId=task["contextId"])["tasks"]
    expected = data if levels == 30 else json.dumps({"output_data": data})
    assert listed["history"][0]["parts"][1] == {"data": expected}
    assert answer_of(caller.settled(task)) == answer_to("deep")


def test_a_nul_in_the_text_is_stored_and_comes_back(caller):
    assert answer_of(caller.get(caller.send("a\0b"))) == answer_to("a\0b")


@pytest.mark.parametrize("parts", [[], [{"text": ""}], [{"text": " \n"}], [{}]])
def test_an_empty_message_gets_invalid_params(caller, parts):
    with pytest.raises(RpcError, match="-32602"):
        caller.send(parts)
    with pytest.raises(RpcError, match="-32602"), caller.stream(parts):
        pass


@pytest.mark.parametrize(
    ("method", "params", "code"),
    [
        ("GetTask", {"id": "unknown"}, -32001),
        ("GetTask", {"id": "a\0b"}, -32001),
        ("CancelTask", {"id": "unknown"}, -32001),
        ("SendMessage", {"message": message("x", task={"id": "unknown"})}, -32001),
        ("SendMessage", {"message": message("x", context="c" * 300)}, -32602),
        ("ListTasks", {"pageToken": "nonsense"}, -32602),
        ("ListTasks", {"pageSize": 1000}, -32602),
        ("CreateTaskPushNotificationConfig", {"taskId": "t", "url": "http://a.invalid"}, -32003),
        ("GetExtendedAgentCard", {}, -32004),
    ],
)
def test_a_wrong_request_gets_the_protocols_error(caller, method, params, code):
    with pytest.raises(RpcError, match=str(code)):
        caller.call(method, **params)


def test_an_exception_reaches_the_caller_as_a_reference_to_the_log(caller, caplog):
    task = caller.send("fail:end")
    reference = re.fullmatch(r"internal error, logged as (\w+)", words_of(task))[1]
    assert state_of(task) == "failed"
    assert SECRET not in json.dumps([task, caller.get(task)])
    assert re.search(f"error {reference}.*ValueError: {SECRET}", caplog.text, re.DOTALL)


def test_only_our_own_messages_are_passed_on_for_a_failed_branch(caller):
    with caller.stream("fail:a down:c") as stream:
        events = list(stream)
    errors = events[-2]["artifactUpdate"]["artifact"]["parts"][1]["data"]["errors"]
    assert errors["c"] == "c is unreachable"
    assert errors["a"].startswith("internal error, logged as ")
    assert not re.search(f"{SECRET}|start it|flows.py", json.dumps(events))


def test_with_every_branch_down_the_task_fails_with_their_reasons(caller):
    task = caller.send("fail:a down:b1 down:c")
    assert state_of(task) == "failed"
    assert "c: c is unreachable" in words_of(task)
    assert not re.search(f"{SECRET}|start it", json.dumps(task))


def test_tasks_are_listed_newest_first_in_pages(caller):
    sent = [caller.send(text, context="listed") for text in ("one", "fail:end", "three")]
    first = caller.call("ListTasks", contextId="listed", pageSize=2)
    second = caller.call("ListTasks", contextId="listed", pageToken=first["nextPageToken"])
    listed = first["tasks"] + second["tasks"]
    assert [task["id"] for task in listed] == [task["id"] for task in reversed(sent)]
    assert (first["totalSize"], second["nextPageToken"]) == (3, "")
    assert "artifacts" not in listed[0]

    since = sent[1]["status"]["timestamp"]
    filters = {"status": "TASK_STATE_COMPLETED", "statusTimestampAfter": since}
    found = caller.call("ListTasks", contextId="listed", includeArtifacts=True, **filters)
    assert found["tasks"] == [sent[2]]


def test_version_0_3_sends_and_streams(caller):
    old = {"messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "older"}]}
    sent, streamed = (
        caller.http.post("/", json=rpc(method, {"message": old}), headers={"A2A-Version": ""})
        for method in ("message/send", "message/stream")
    )
    assert sent.json()["result"]["artifacts"][0]["parts"][0]["text"] == answer_to("older")
    last = json.loads(streamed.text.rpartition("data:")[2])["result"]
    assert (last["status"]["state"], last["final"]) == ("completed", True)


def test_the_same_methods_are_served_as_http_json(caller):
    task = caller.http.post("/message:send", json={"message": message("rest")}).json()["task"]
    assert answer_of(caller.http.get(f"/tasks/{task['id']}").json()) == answer_to("rest")
    assert caller.http.get("/tasks/unknown").status_code == 404
    streamed = caller.http.post("/message:stream", json={"message": message("rest")})
    assert "TASK_STATE_COMPLETED" in streamed.text.rpartition("data:")[2]


async def test_a_flow_is_another_flows_branch(caller):
    outer = (
        GraphBuilder()
        .node("inner", asking(caller.url, source="inner"))
        .edge(START, "inner")
        .edge("inner", END)
        .build()
    )
    state = await outer.ainvoke({"messages": [HumanMessage("nested")]})
    assert state["messages"][-1].text == answer_to("nested")
    assert await call_agent(caller.url, "inner chunks") == {
        "output_text": "first second",
        "output_data": {"n": 2},
    }


def test_an_agents_chunks_are_passed_on_by_the_exit_node():
    with sdk_agent("far") as agent:

        async def relay(state):
            return {"output": await call_agent_auto(agent.url, "away", state=state)}

        graph = GraphBuilder().node("relay", relay).edge(START, "relay").edge("relay", END).build()
        with served(lambda settings: graph) as caller, caller.stream("go") as events:
            updates = [each["artifactUpdate"] for each in events if "artifactUpdate" in each]
    *chunks, whole = [each["artifact"]["parts"][0]["text"] for each in updates]
    assert "".join(chunks) == whole == "far: away"
