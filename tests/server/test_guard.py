"""Who gets in, and the limits."""

import json
import socket
from contextlib import closing

import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from fanflow import Settings
from fanflow.server.app import FlowApp
from tests.support.callers import (
    Caller,
    RpcError,
    answer_of,
    message,
    rpc,
    send_in_every_way,
    state_of,
)
from tests.support.flows import CARD, Stage, answer_to
from tests.support.servers import Project, running, served

OPEN_PATHS = ("/.well-known/agent-card.json", "/.well-known/agent.json", "/healthz")
V1 = {"A2A-Version": "1.0"}
STEP = "set FLOW_API_KEYS, or FLOW_ALLOW_ANONYMOUS=1 behind a gateway"


@pytest.fixture(scope="module")
def keyless(tmp_path_factory):
    with served(Stage(tmp_path_factory.mktemp("keyless")).build_graph) as caller:
        yield caller


@pytest.fixture(scope="module")
def behind_a_gateway(tmp_path_factory):
    stage = Stage(tmp_path_factory.mktemp("gateway"))
    settings = {"allow_anonymous": True, "public_url": "https://Flow.example:443/a"}
    with served(stage.build_graph, **settings) as caller:
        yield caller


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    stage = Stage(tmp_path_factory.mktemp("keyed"))
    with served(stage.build_graph, api_keys="key-one, key-two", max_body_bytes=2000) as nobody:
        yield nobody, Caller(nobody.url, "key-one"), Caller(nobody.url, "key-two")


def each_way(caller):
    return send_in_every_way(caller.http)


def with_headers(caller, headers):
    other = Caller(caller.url)
    other.http.headers.update(headers)
    return other


def in_memory(stage, **settings):
    return FlowApp(stage.build_graph, CARD, Settings(database_url="memory", **settings))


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


@pytest.mark.parametrize(
    ("headers", "reason"),
    [
        ({"Host": "other.example"}, "Host is not loopback"),
        ({"Host": "localhost.other.example"}, "Host is not loopback"),
        ({"Host": "0.0.0.0:8000"}, "Host is not loopback"),
        ({"Host": "[::1"}, "Host is not loopback"),
        ({"Host": "test"}, "Host is not loopback"),
        ({"Host": "testserver", "User-Agent": "testclient"}, "Host is not loopback"),
        ({"Host": "other.example", "Origin": "http://other.example"}, "Host is not loopback"),
        ({"Origin": "https://other.example"}, "a page of another site"),
        ({"Origin": "https://other.example", "Sec-Fetch-Site": "same-origin"}, "another site"),
        ({"Origin": "null"}, "a page of another site"),
        ({"X-Forwarded-For": "192.0.2.1"}, "through a proxy"),
        ({"X-Forwarded-For": "127.0.0.1"}, "through a proxy"),
        # Uvicorn makes this header the peer.
        ({"X-Forwarded-For": "testclient:50000", "Host": "testserver"}, "through a proxy"),
        ({"X-Forwarded-Host": "flow.example"}, "through a proxy"),
        ({"X-Real-IP": "192.0.2.1"}, "through a proxy"),
        ({"Forwarded": "for=192.0.2.1"}, "through a proxy"),
        ({"Via": "1.1 gateway"}, "through a proxy"),
    ],
    ids=str,
)
def test_without_keys_only_this_machine_is_served(keyless, headers, reason):
    outsider = with_headers(keyless, headers)
    reads = [outsider.http.get(path) for path in ("/tasks", "/tasks/1", "/v1/tasks/1", "/mcp")]
    for reply in (*reads, *each_way(outsider), outsider.http.post("/mcp", json={})):
        assert reply.status_code == 403
        assert reason in reply.json()["error"]["message"]
        assert STEP in reply.json()["error"]["message"]
    assert keyless.call("ListTasks")["totalSize"] == 0
    assert outsider.http.get("/healthz").status_code == 200


@pytest.mark.parametrize(
    ("version", "path", "status"),
    [("1.0", "/v1/models", 403), ("1.0", "/healthz", 200), ("1.1", "/v1/models", 200)],
)
def test_without_keys_a_request_as_a_bare_nginx_sends_it_is_refused(keyless, version, path, status):
    url = httpx.URL(keyless.url)
    request = f"GET {path} HTTP/{version}\r\nHost: {url.host}\r\nConnection: close\r\n\r\n"
    with socket.create_connection((url.host, url.port)) as connection:
        connection.sendall(request.encode())
        with connection.makefile("rb") as reply:
            assert int(reply.readline().split()[1]) == status


@pytest.mark.parametrize(
    "headers",
    [{"Host": "LOCALHOST"}, {"Host": "[::1]:9"}, {"Origin": "http://localhost:3000"}],
    ids=str,
)
def test_any_loopback_name_or_page_is_this_machine(keyless, headers):
    assert with_headers(keyless, headers).call("ListTasks")["tasks"] == []


@pytest.mark.parametrize(
    ("peer", "settings", "status"),
    [
        ("192.0.2.1", {}, 403),
        ("::ffff:192.0.2.1", {}, 403),
        ("192.0.2.1", {"public_url": "https://flow.example"}, 403),
        ("192.0.2.1", {"allow_anonymous": True}, 200),
        ("192.0.2.1", {"api_keys": "key"}, 200),
        ("192.0.2.1", {"api_keys": "other", "allow_anonymous": True}, 401),
        ("::1", {}, 200),
        ("::ffff:127.0.0.1", {}, 200),
    ],
    ids=str,
)
def test_a_mounted_app_looks_at_each_requests_peer(own_stage, peer, settings, status):
    outer = Starlette(routes=[Mount("/flow", in_memory(own_stage, **settings))])
    headers = {**V1, "Authorization": "Bearer key"}
    with TestClient(outer, "http://localhost/flow", headers=headers, client=(peer, 40000)) as http:
        assert http.get("/tasks").status_code == status
        assert [http.get(path).status_code for path in OPEN_PATHS] == [200, 200, 200]


@pytest.mark.parametrize("url", ["http://test", "https://flow.example:8443", "http://192.0.2.1"])
async def test_httpxs_in_process_client_works_with_any_base_url(own_stage, url):
    transport = httpx.ASGITransport(in_memory(own_stage))
    async with httpx.AsyncClient(transport=transport, base_url=url, headers=V1) as http:
        reply = await http.post("/message:send", json={"message": message("hi")})
        assert answer_of(reply.json()["task"]) == answer_to("hi")
        for header in ("Host", "Origin"):
            assert (await http.get("/tasks", headers={header: "other.example"})).status_code == 403


def test_starlettes_test_client_works_with_its_defaults(own_stage):
    reply = TestClient(in_memory(own_stage)).post(
        "/message:send", json={"message": message("hi")}, headers=V1
    )
    assert answer_of(reply.json()["task"]) == answer_to("hi")


@pytest.mark.parametrize(("allow_anonymous", "status"), [(False, 403), (True, 200)])
def test_a_unix_socket_is_taken_for_a_proxy(
    own_stage, monkeypatch, tmp_path, allow_anonymous, status
):
    monkeypatch.chdir(tmp_path)  # A socket's path must be short.
    listener = socket.create_server("flow.sock", family=socket.AF_UNIX)
    with (
        running(in_memory(own_stage, allow_anonymous=allow_anonymous), listener),
        httpx.Client(transport=httpx.HTTPTransport(uds="flow.sock", verify=False)) as http,
    ):
        assert http.get("http://localhost/tasks", headers=V1).status_code == status


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Origin": "https://flow.example"}, 200),
        ({"Origin": "http://localhost:3000", "Host": "localhost:8000"}, 200),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "http://flow.example"}, 403),
        ({"Origin": "https://flow.example:8443"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://other.example", "Host": "other.example"}, 403),
        ({"Origin": "https://other.example", "X-Forwarded-Host": "other.example"}, 403),
        ({"Origin": "https://flow.example:port"}, 403),
        ({"Origin": "null"}, 403),
    ],
    ids=str,
)
def test_behind_a_gateway_anyone_is_served_but_a_foreign_page(behind_a_gateway, headers, status):
    forwarded = {"Host": "flow.internal", "X-Forwarded-For": "192.0.2.1"}
    caller = with_headers(behind_a_gateway, forwarded | headers)
    assert caller.http.get("/tasks").status_code == status
    assert caller.post("SendMessage", {"message": message("hi")}).status_code == status


def test_with_a_key_a2a_serves_any_host_proxy_and_page(keyed):
    headers = {"Host": "flow.example", "Via": "1.1 gateway", "Origin": "https://other.example"}
    caller = with_headers(keyed[0], {**headers, "Authorization": "Bearer key-one"})
    assert answer_of(caller.send("from afar")) == answer_to("from afar")


@pytest.mark.slow
def test_flow_serve_listens_beyond_loopback_only_with_keys_or_a_gateway(tmp_path):
    with closing(Project(tmp_path)) as project:
        refused = project.flow("serve", "--port", "0", "--host", "0.0.0.0")
        assert (refused.status, STEP in refused.err) == (1, True)
        assert not (tmp_path / ".flow").exists()
        for setting in ({"FLOW_API_KEYS": "key"}, {"FLOW_ALLOW_ANONYMOUS": "1"}):
            port = project.serve(FLOW_HOST="0.0.0.0", **setting).says(r"0\.0\.0\.0:(\d+)\n")[1]
            caller = Caller(f"http://127.0.0.1:{port}", "key")
            assert answer_of(caller.send("hi")) == answer_to("hi")
