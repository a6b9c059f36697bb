"""Keys and limits."""

import json

import httpx
import pytest

from fanflow import Settings
from fanflow.server import auth
from fanflow.server.app import FlowApp
from tests.support.callers import Caller, RpcError, answer_of, message, rpc, state_of
from tests.support.flows import CARD, Stage, answer_to
from tests.support.servers import served

OLDER = {"messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "hi"}]}
WAYS_TO_SEND = [
    ("/", "1.0", rpc("SendMessage", {"message": message("hi")})),
    ("/", "1.0", rpc("SendStreamingMessage", {"message": message("hi")})),
    ("/", "0.3", rpc("message/send", {"message": OLDER})),
    ("/", "0.3", rpc("message/stream", {"message": OLDER})),
    ("/message:send", "1.0", {"message": message("hi")}),
    ("/message:stream", "1.0", {"message": message("hi")}),
    (
        "/v1/message:send",
        "0.3",
        {"message": {"messageId": "m", "role": "ROLE_USER", "content": [{"text": "hi"}]}},
    ),
    (
        "/v1/message:stream",
        "0.3",
        {"message": {"messageId": "m", "role": "ROLE_USER", "content": [{"text": "hi"}]}},
    ),
]


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    stage = Stage(tmp_path_factory.mktemp("keyed"))
    with served(stage.build_graph, api_keys="key-one, key-two", max_body_bytes=2000) as nobody:
        yield nobody, Caller(nobody.url, "key-one"), Caller(nobody.url, "key-two")


def each_way(caller):
    return [
        caller.http.post(path, json=body, headers={"A2A-Version": version})
        for path, version, body in WAYS_TO_SEND
    ]


def test_without_a_known_key_every_way_in_gets_401(keyed):
    nobody, one, _ = keyed
    for caller in (nobody, Caller(nobody.url, "key-three")):
        for reply in (*each_way(caller), caller.http.get("/tasks")):
            assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert all("completed" in reply.text.lower() for reply in each_way(one))


def test_the_card_and_health_need_no_key_and_the_card_names_the_scheme(keyed):
    card = keyed[0].http.get("/.well-known/agent-card.json").json()
    assert card["securitySchemes"]["bearer"]["httpAuthSecurityScheme"] == {"scheme": "bearer"}
    assert card["security"] == [{"bearer": []}]
    assert keyed[0].http.get("/healthz").json() == {"status": "ok"}


def test_a_task_is_its_own_callers_alone(keyed):
    _, one, two = keyed
    task = one.send("private ask:a")
    for attempt in (two.get, two.cancel, lambda task: two.send("mine", task=task)):
        with pytest.raises(RpcError, match="-32001"):
            attempt(task)
    with pytest.raises(RpcError, match="-32001"), two.subscribe(task):
        pass
    assert "private" not in json.dumps(two.call("ListTasks"))
    assert two.call("ListTasks", contextId=task["contextId"])["tasks"] == []
    assert answer_of(two.send("recall", context=task["contextId"])) == "recall"
    assert state_of(one.send("still mine", task=task)) == "completed"


def test_an_oversized_body_gets_413_with_or_without_a_length(keyed):
    body = json.dumps(rpc("SendMessage", {"message": message("x" * 2000)})).encode()
    for path in ("/", "/message:send"):
        for content in (body, iter([body[:1000], body[1000:]])):
            assert keyed[1].http.post(path, content=content).status_code == 413


def test_runs_past_the_limit_get_503_and_are_not_stored(own_stage):
    with served(own_stage.build_graph, max_runs=1) as caller:
        paused = caller.send("ask:a")  # A paused run takes no place.
        held = caller.start("hold:a")
        answer = caller.post("SendMessage", {"message": message("yes", task=paused)})
        for reply in (*each_way(caller), answer):
            assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
        assert caller.call("ListTasks")["totalSize"] == 2
        own_stage.release("hold:a")
        caller.settled(held)
        assert state_of(caller.send("yes", task=paused)) == "completed"
        assert answer_of(caller.send("now")) == answer_to("now")


def test_one_conversations_queue_leaves_room_for_others_and_refusals_are_logged(own_stage, caplog):
    with served(own_stage.build_graph, max_runs=5) as caller:
        queued = [caller.start(text, context="talk") for text in ("hold:a", "x", "recall")]
        for _ in range(3):
            over = caller.post("SendMessage", {"message": message("over", context="talk")})
            assert over.status_code == 503
        assert answer_of(caller.send("beside")) == answer_to("beside")
        own_stage.release("hold:a")
        assert answer_of(caller.settled(queued[-1])) == "hold:a | x | recall"
    [line] = [each for each in caplog.messages if each.startswith("refused")]
    assert line.endswith("waiting for their turn in a conversation; FLOW_MAX_RUNS is 5")


def test_without_keys_a_page_of_another_site_starts_nothing(own_stage):
    with served(own_stage.build_graph) as caller:
        rebound = caller.url.replace("127.0.0.1", "other.example")
        for origin in ("https://other.example", "null"):
            caller.http.headers["Origin"] = origin
            assert {reply.status_code for reply in each_way(caller)} == {403}
        caller.http.headers.update({"Origin": rebound, "Host": rebound.removeprefix("http://")})
        assert {reply.status_code for reply in each_way(caller)} == {403}
    assert own_stage.record("hi") == []


@pytest.mark.parametrize(
    ("headers", "settings"),
    [
        ({"Host": "flow.example"}, {}),
        ({"Host": "flow.example", "Origin": "https://flow.example:8443"}, {}),
        ({"X-Forwarded-Host": "flow.example"}, {}),
        ({"Sec-Fetch-Site": "same-origin"}, {}),
        ({}, {"public_url": "https://flow.example/a"}),
        ({"Authorization": "Bearer key"}, {"api_keys": "key"}),
    ],
)
def test_a_page_behind_the_same_proxy_may_call(own_stage, headers, settings):
    with served(own_stage.build_graph, **settings) as caller:
        caller.http.headers.update({"Origin": "https://flow.example", **headers})
        assert answer_of(caller.send("hi")) == answer_to("hi")


@pytest.mark.parametrize(
    ("host", "keys", "warnings"),
    [("192.0.2.1", (), 1), ("192.0.2.1", ("key",), 0), ("127.0.0.1", (), 0), ("[::1]", (), 0)],
)
async def test_serving_beyond_loopback_without_keys_warns(own_stage, caplog, host, keys, warnings):
    auth._warn_once.cache_clear()
    app = FlowApp(own_stage.build_graph, CARD, Settings(database_url="memory", api_keys=keys))
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:  # No socket.
        for _ in range(2):
            await client.get(f"http://{host}/tasks")
    assert caplog.text.count("Set FLOW_API_KEYS") == warnings
