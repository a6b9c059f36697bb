import runpy

import pytest

from fanflow import END, START, GraphBuilder
from fanflow.dev.description import describe_graph
from fanflow.dev.responses import describe_problem
from fanflow.engine.flow_graph import graph_model_of
from fanflow.errors import Problem
from tests.support.callers import answer_of, message, rpc
from tests.support.dev import served_locally
from tests.support.flows import Stage, answer_to, until
from tests.support.graphs import wired
from tests.support.servers import served


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    return Stage(tmp_path_factory.mktemp("stage"))


@pytest.fixture(scope="module")
def caller(stage):
    deployed = {"api_keys": "secret", "public_url": "https://flow.example"}
    with served_locally(stage.build_graph, **deployed) as caller:
        yield caller


def test_a_deployments_keys_and_address_do_not_apply(caller):
    assert answer_of(caller.send("hello")) == answer_to("hello")
    assert caller.http.get("/.well-known/agent-card.json").json()["url"] == caller.url


def test_the_page_is_served_under_a_strict_policy(caller):
    page = caller.http.get("/", follow_redirects=True)

    assert page.url.path == "/dev"
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert "unsafe" not in page.headers["content-security-policy"]
    assert "text/javascript" in caller.http.get("/dev/page/main.js").headers["content-type"]
    assert caller.http.get("/dev/page/..%2Fapp.py").status_code == 404


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "localhost.other.example"},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Host": "[::1"},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
    ids=str,
)
def test_another_site_is_refused_on_every_route(caller, stage, headers):
    request = rpc("SendMessage", {"message": message("from elsewhere")})

    assert caller.http.post("/", json=request, headers=headers).status_code == 403
    for path in ("/dev", "/dev/flow", "/dev/runs", "/tasks", "/.well-known/agent-card.json"):
        assert caller.http.get(path, headers=headers).status_code == 403
        assert caller.child.http.get(path, headers=headers).status_code == 403
    assert stage.record("from elsewhere") == []


@pytest.mark.parametrize("host", ["localhost:9000", "127.0.0.1", "[::1]:8000"])
def test_any_name_for_this_machine_will_do(caller, host):
    assert caller.http.get("/dev", headers={"Host": host, "Origin": f"http://{host}"}).is_success


def test_the_page_is_sent_only_what_is_new(caller, stage):
    task = caller.start("hold:end")
    stage.reached("hold:end", "end")

    def news(**known):
        return caller.http.get(f"/dev/runs/{task['id']}", params=known).json()

    until(lambda: any(each.get("node") == "end" for each in news()["events"]))
    first = news()
    known = {"after": first["after"], "revision": first["run"]["revision"]}
    assert news(**known) == {"events": [], "after": first["after"], "usage": None}

    stage.release("hold:end")
    caller.settled(task)
    rest = news(**known)
    assert [(each["node"], each["status"]) for each in rest["events"]] == [("end", "ok")]
    assert rest["run"]["answer"]["text"] == answer_to("hold:end")


def test_no_file_is_served_as_a_page_or_from_outside_its_run(caller, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "outside.txt").write_text("private")
    kinds = ["text/html", "text/javascript", "image/svg+xml", "application/xhtml+xml", "image/png"]
    files = [{"raw": "aGk=", "filename": "../a b#.x", "mediaType": kind} for kind in kinds]
    task = caller.send([{"text": "write:end"}, *files, {"url": "javascript:alert(1)"}])
    (tmp_path / ".flow/artifacts" / task["id"] / "link.txt").symlink_to(tmp_path / "outside.txt")
    run = caller.http.get(f"/dev/runs/{task['id']}").json()["run"]

    *sent, link = run["request"]["files"]
    replies = [caller.http.get(file["href"]) for file in sent]
    assert {reply.text for reply in replies} == {"hi"}
    assert [reply.headers["content-type"].partition(";")[0] for reply in replies] == [
        *["text/plain"] * 3,
        "application/octet-stream",
        "image/png",
    ]
    assert link["href"] is None
    names = ("notes.md", "link.txt", "..%2F..%2F..%2Foutside.txt", "%00")
    replies = [caller.http.get(f"/dev/runs/{task['id']}/artifacts/{name}") for name in names]
    assert [reply.status_code for reply in replies] == [200, 404, 404, 404]


def test_a_served_flow_has_no_page_and_its_runs_stay_private(stage, tmp_path):
    database = {"database_url": f"sqlite:///{tmp_path}/flow.db"}
    with served(stage.build_graph, **database) as public:
        task = public.send("private")
        assert public.http.get("/dev").status_code == 404
    with served_locally(stage.build_graph, **database) as local:
        assert local.http.get(f"/dev/runs/{task['id']}").status_code == 404
        assert local.http.get("/dev/runs?count=9").json()["runs"] == []


def test_edges_say_how_they_are_taken():
    def idle(state):
        return {}

    graph = (
        GraphBuilder()
        .node("work", idle)
        .node("check", idle, node_kind="merge")
        .fan_out(START, idle, "work")
        .edge("work", "check")
        .conditional_edge("check", idle, {"good": END, "fair": END})
        .build()
    )
    described = describe_graph(graph_model_of(graph))

    assert [(edge["target"], edge["kind"], edge["label"]) for edge in described["edges"]] == [
        ("work", "items", "each item"),
        ("check", "plain", ""),
        (END, "routed", "good or fair"),
    ]
    assert [node.get("branch") for node in described["nodes"]] == [None, "work", None, None]


@pytest.mark.parametrize(
    ("at", "excerpt"),
    [
        ("graph.yaml:1", [(1, "a"), (2, "b\f"), (3, "c")]),
        ("graph.yaml:5", [(3, "c"), (4, "d")]),
        (".env:1", []),
        ("gone.py:1", []),
        (None, []),
    ],
)
def test_a_problem_comes_with_its_code_but_never_with_env(tmp_path, monkeypatch, at, excerpt):
    monkeypatch.chdir(tmp_path)
    for name in ("graph.yaml", ".env"):
        (tmp_path / name).write_bytes("a\r\nb\f\r\nc\r\nd\r\n".encode("utf-8-sig"))

    assert describe_problem(Problem("CODE", "wrong", at=at))["excerpt"] == excerpt


def test_a_failed_run_marks_no_line_of_a_file_that_was_edited_since(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "nodes.py").write_text("def fail(state): raise ValueError\n")
    builder = wired("START fail END", fail=runpy.run_path(str(file))["fail"])
    with served_locally(lambda settings: builder.build()) as caller:
        path = f"/dev/runs/{caller.send('hi')['id']}"
        before = caller.http.get(path).json()["run"]["problem"]
        file.write_text("import unrelated\n")
        after = caller.http.get(path).json()["run"]["problem"]

    assert before["excerpt"] == [[1, "def fail(state): raise ValueError"]]
    assert (after["at"], after["excerpt"], after["isEdited"]) == ("nodes.py:1", [], True)
