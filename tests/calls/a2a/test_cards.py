"""Cards, connections, and where headers go."""

import asyncio

import httpx
import pytest

from fanflow import Agent, AgentError, call_agent
from fanflow.calls import connections
from fanflow.calls.a2a import cache, delivery
from fanflow.calls.a2a.discovery import discover
from fanflow.calls.http import Server
from tests.support.agents import nobody_listening
from tests.support.scripted import DROP, Response, Stream
from tests.support.wire import CANCEL, CARD, GET, STREAM, card, error, message, result, task

KEY = {"X-Api-Key": "key-of-the-door", "Authorization": "Bearer token-of-the-day"}


@pytest.mark.parametrize(
    ("given", "kept_at"),
    [
        ("/", CARD),
        ("", "/.well-known/agent.json"),
        ("/team/a/", f"/team/a{CARD}"),
        ("/cards/a.json", "/cards/a.json"),
        ("/a2a/v1/card", "/a2a/v1/card"),
        ("/protocols/a2a/agentCard/v1.0", "/protocols/a2a/agentCard/v1.0"),
        ("/about/", "/about/"),
        ("/rpc", CARD),
        ("/arn%3Aa%2Fb", f"/arn%3Aa%2Fb{CARD}"),
        ("?code=1", f"{CARD}?code=1"),
    ],
)
async def test_the_card_is_found(server, given, kept_at):
    server.on(kept_at, card(f"{server.url}/rpc"))
    server.on(STREAM, message("found"))
    assert await call_agent(f" {server.url}{given}\n", "?") == {"output_text": "found"}
    assert server.seen[STREAM][0].path == "/rpc"


@pytest.mark.parametrize(
    ("endpoint", "kept_at"),
    [
        ("/a2a/agents/tides/v1/message:stream", f"/a2a/agents/tides{CARD}"),
        ("/api/a2a/tides", "/api/.well-known/tides/agent-card.json"),
        ("/engines/7/a2a", "/engines/7/a2a/v1/card"),
    ],
)
async def test_the_card_is_found_from_a_frameworks_endpoint(server, endpoint, kept_at):
    server.on(kept_at, card(server.url + endpoint))
    server.on(STREAM, message("found"))
    assert await call_agent(server.url + endpoint, "?") == {"output_text": "found"}


async def test_a_denied_card_is_reported_only_if_there_is_no_other(server):
    server.on(CARD, Response(status=403))
    with pytest.raises(AgentError, match="denied access"):
        await call_agent(server.url, "?")
    server.on("/.well-known/agent.json", card(server.url))
    server.on(STREAM, message("found"))
    assert await call_agent(server.url, "?") == {"output_text": "found"}


async def test_a_mistyped_path_does_not_reach_the_agent_at_the_root(agent):
    with pytest.raises(AgentError, match="has no agent card"):
        await call_agent(f"{agent.url}/wether", "?")


@pytest.mark.parametrize("page", [Response(b"<html>"), [], {"name": "x"}, {"skills": 3, "url": 4}])
async def test_a_site_that_is_no_agent_says_so(server, page):
    server.on(CARD, page)
    with pytest.raises(AgentError, match="has no agent card"):
        await call_agent(server.url, "?")


@pytest.mark.parametrize(
    "version", [{"protocolVersion": "0.3.0"}, {"protocolVersion": "0.2.5"}, {}]
)
async def test_an_older_card_gets_the_older_protocol(server, version):
    server.on("/.well-known/agent.json", {"name": "old", "url": server.url, **version})
    parts = [{"kind": "text", "text": "hello"}, {"kind": "data", "data": {"n": 2}}]
    said = {"kind": "message", "messageId": "1", "role": "agent", "parts": parts}
    server.on("message/send", result(said))
    assert await call_agent(server.url, "?") == {"output_text": "hello", "output_data": {"n": 2}}


async def found_in(document, address="https://a.example"):
    """No socket is opened."""
    transport = httpx.MockTransport(lambda request: httpx.Response(200, json=document))
    return await discover(Server("the agent", httpx.URL(address), {}, "", "", transport))


A, B, LOCAL = "https://a.example", "https://b.example/", "http://localhost:8000"


@pytest.mark.parametrize(
    ("named", "given", "tried"),
    [
        ("http://0.0.0.0:8000/rpc", A, "/rpc"),
        ("http://[::]:8000/", "http://127.0.0.1:9000", "http://127.0.0.1:9000/"),
        (f"{LOCAL}/rpc", A, "/rpc"),
        (f"{LOCAL}/", f"{A}/x", "/x/ /x /"),
        (f"{LOCAL}/x/rpc", f"{A}/x", "/x/rpc"),
        (f"{LOCAL}/", f"{A}/a2a/v1/card", "/a2a/v1/ /a2a/v1 /a2a/ /a2a /"),
        (f"{LOCAL}/", "http://127.0.0.1:81", f"http://127.0.0.1:81/ {LOCAL}/"),
        ("http://a.example/", A, "/ http://a.example/"),
        (B, f"{A}/cards/b.json", f"/cards/ /cards / {B}"),
        (f"{A}/rpc", f"{A}/x", "/rpc"),
    ],
)
async def test_the_address_that_a_card_came_from_is_tried_first(named, given, tried):
    found = await found_in(card(named), given)
    assert [each.url.removeprefix(A) for each in found.interfaces] == tried.split()


async def test_the_agent_at_the_root_is_not_taken_for_one_whose_card_it_hosts(agent, server):
    agent.on("/tides.json", card(server.url))
    server.on(STREAM, message("the one meant"))
    assert await call_agent(f"{agent.url}/tides.json", "?") == {"output_text": "the one meant"}
    assert not agent.seen[STREAM]


async def test_whoever_holds_the_port_that_a_card_names_is_not_asked(agent, server):
    agent.on(CARD, card(server.url))
    its_own = [
        Response({"detail": "model tiny not found"}, 404),
        Response(error(1, "Not found"), 404),
    ]
    agent.on(STREAM, message("the one meant"), Response(status=401), *its_own)
    assert await call_agent(agent.url, "?") == {"output_text": "the one meant"}
    for reason in ("denied access", "model tiny not found", "404: Not found"):
        with pytest.raises(AgentError, match=reason):
            await call_agent(agent.url, "?")
    assert server.connections == 0


@pytest.mark.parametrize(
    "no_agent",
    [
        *(Response(status=status) for status in (404, 405, 501)),
        Response(b"<html>", 200, {"Content-Type": "text/html"}),
        Response({"detail": "Not Found"}, 404),
        Response({"message": "Missing Authentication Token"}, 403),
        Response(b"<Error/>", 403, {"Content-Type": "application/xml"}),
    ],
)
async def test_a_card_that_is_kept_apart_from_its_agent_leads_to_it(agent, server, no_agent):
    server.on(CARD, card(agent.url))
    server.on(STREAM, no_agent)
    agent.on(STREAM, message("here"))
    for _ in range(2):
        assert await call_agent(server.url, "?") == {"output_text": "here"}
    assert len(server.seen[STREAM]) == 1


RPC = "https://a.example/rpc"
LOOSE_CARDS = {
    "nulls": (
        {"url": RPC, "preferredTransport": None, "protocolVersion": None, "skills": None},
        "JSONRPC 0.3",
    ),
    "slips elsewhere": (
        {"url": RPC, "version": 1, "skills": ["x"], "provider": "us"},
        "JSONRPC 0.3",
    ),
    "snake_case": ({"url": RPC, "preferred_transport": "HTTP+JSON"}, "HTTP+JSON 0.3"),
    "other spellings": ({"url": RPC, "preferredTransport": "json-rpc 2.0"}, "JSONRPC 0.3"),
    "REST": ({"supportedInterfaces": [{"url": RPC, "transport": "REST"}]}, "HTTP+JSON 1.0"),
    "a number": ({"supportedInterfaces": [{"url": RPC, "protocolVersion": 0.3}]}, "JSONRPC 0.3"),
    "the version on top": (
        {"supportedInterfaces": [{"url": RPC}], "protocolVersion": "0.3"},
        "JSONRPC 0.3",
    ),
    "an empty list": ({"url": RPC, "supportedInterfaces": []}, "JSONRPC 0.3"),
    "a path": ({"url": "/rpc"}, "JSONRPC 0.3"),
    "no scheme": ({"url": " 0.0.0.0:8000/rpc"}, "JSONRPC 0.3"),
}


@pytest.mark.parametrize(("document", "spoken"), LOOSE_CARDS.values(), ids=LOOSE_CARDS)
async def test_a_card_is_read_wherever_its_meaning_is_plain(document, spoken):
    used = (await found_in(document)).interfaces[0]
    assert (used.url, f"{used.binding} {used.version}") == (RPC, spoken)


@pytest.mark.parametrize(
    ("capabilities", "streams"),
    [
        ({"streaming": "true"}, True),
        (["streaming"], True),
        ({"streaming": "false"}, False),
        (None, False),
    ],
)
async def test_streaming_is_read_in_its_usual_forms(capabilities, streams):
    found = await found_in({"url": RPC, "capabilities": capabilities})
    assert found.interfaces[0].streams is streams


@pytest.mark.parametrize(
    ("document", "fault"),
    [
        ({"name": "x", "skills": []}, "gives no `url`"),
        ({"url": "${AGENT_URL}"}, "has a URL that is not valid: ${AGENT_URL}"),
        ({"url": RPC, "protocolVersion": "2.0"}, "no supported interface: 2.0"),
        ({"detail": "hello"}, "agent-card.json is JSON with no `url` or `supportedInterfaces`"),
    ],
)
async def test_what_is_wrong_with_a_card_is_named(document, fault):
    with pytest.raises(AgentError) as raised:
        await found_in(document)
    assert fault in str(raised.value)


async def test_the_newest_interface_that_we_speak_is_used(agent):
    offers = [("GRPC", "1.0"), ("JSONRPC", "2.0"), ("JSONRPC", "0.3"), ("JSONRPC", "1.0.1")]
    cards = [card(f"{agent.url}/{v}", binding=binding, version=v) for binding, v in offers]
    agent.on(CARD, cards[0] | {"supportedInterfaces": [c["supportedInterfaces"][0] for c in cards]})
    agent.on(STREAM, message("ok"))
    await call_agent(agent.url, "?")
    assert agent.seen[STREAM][0].path == "/1.0.1"
    assert agent.seen[STREAM][0].headers["a2a-version"] == "1.0"


async def test_the_cards_tenant_goes_with_every_request(agent):
    shared = card(agent.url)
    shared["supportedInterfaces"][0]["tenant"] = "acme"
    agent.on(CARD, shared)
    agent.on(STREAM, Stream(task("working")))
    with pytest.raises(AgentError):
        await call_agent(agent.url, "?")
    assert [agent.seen[each][0].body["params"]["tenant"] for each in (STREAM, GET, CANCEL)] == [
        "acme"
    ] * 3


async def test_an_agent_with_only_grpc_is_named_as_such(agent):
    agent.on(CARD, card(agent.url, binding="GRPC"))
    with pytest.raises(AgentError, match=r"no supported interface: GRPC 1\.0"):
        await call_agent(agent.url, "?")


async def test_a_card_is_fetched_once_until_it_is_old_or_a_call_fails(agent, monkeypatch):
    agent.on(STREAM, message("ok"))
    await asyncio.gather(*(call_agent(agent.url, "?") for _ in range(8)))
    assert len(agent.seen[CARD]) == 1

    agent.on(STREAM, DROP, message("ok"))
    with pytest.raises(AgentError):
        await call_agent(agent.url, "?")
    await call_agent(agent.url, "?")
    assert len(agent.seen[CARD]) == 2

    monkeypatch.setattr(cache, "TTL_SECONDS", 0)
    await call_agent(agent.url, "?")
    assert len(agent.seen[CARD]) == 3


async def test_an_agent_that_has_moved_is_found_within_the_call(agent):
    with nobody_listening() as gone:
        agent.on(CARD, card(gone), card(agent.url))
        agent.on(STREAM, Response(status=404), message("here"))
        assert await call_agent(agent.url, "?") == {"output_text": "here"}


async def test_a_connection_is_reused_and_nothing_else_carries_over(agent, monkeypatch):
    monkeypatch.setattr(connections, "KEEP_ALIVE", 60)
    monkeypatch.setattr(delivery, "STREAM_END_WAIT", 60)
    cookie = Response(message("ok"), headers={"Set-Cookie": "user=ann"})
    agent.on(STREAM, cookie, Stream(message("ok")), Stream(task("completed", ["ok"])))
    await call_agent(agent.url, "?", headers=KEY)
    for _ in range(3):
        await call_agent(agent.url, "?")
    assert agent.connections == 1
    assert not {"cookie", "authorization", "x-api-key"} & agent.seen[STREAM][1].headers.keys()


@pytest.mark.filterwarnings(
    "error::ResourceWarning", "error::pytest.PytestUnraisableExceptionWarning"
)
async def test_calls_work_from_many_event_loops(agent):
    agent.on(STREAM, message("ok"))
    for _ in range(2):
        threads = (asyncio.to_thread(asyncio.run, call_agent(agent.url, "?")) for _ in range(3))
        assert await asyncio.gather(*threads) == [{"output_text": "ok"}] * 3


async def test_headers_go_with_every_request_to_their_origin(agent):
    agent.on(STREAM, Response(status=307, headers={"Location": "/moved"}), message("ok"))
    await call_agent(agent.url, "?", headers=KEY)
    requests = agent.seen[CARD] + agent.seen[STREAM]
    assert [each.headers["x-api-key"] for each in requests] == [KEY["X-Api-Key"]] * 3


@pytest.mark.parametrize("by", ["card", "card's redirect", "send's redirect"])
async def test_headers_do_not_follow_to_another_origin(agent, server, by):
    server.on(CARD, card(server.url))
    server.on(STREAM, Response(status=401))
    agent.on(STREAM, Response(status=307, headers={"Location": server.url}))
    if by == "card":
        agent.on(CARD, card(server.url))
        agent.on(STREAM, Response(status=404))
    elif by == "card's redirect":
        agent.on(CARD, Response(status=302, headers={"Location": server.url + CARD}))
    with pytest.raises(AgentError, match="denied access") as raised:
        await call_agent(agent.url, "?", headers=KEY)
    assert f"{server.url}, which gets no headers" in raised.value.hint
    for request in server.seen[CARD] + server.seen[STREAM]:
        assert not {"authorization", "x-api-key"} & request.headers.keys()


async def test_credentials_are_used_and_never_shown(agent):
    agent.on(f"{CARD}?code=query-secret", card(agent.url))
    agent.on(STREAM, Stream(task("failed", words="bad key-of-the-door, query-secret")))
    address = agent.url.replace("//", "//ann:hunter2@") + "?code=query-secret"
    with pytest.raises(AgentError) as raised:
        await call_agent(address, "?", headers={"X-Api-Key": "key-of-the-door"})
    assert str(raised.value) == f"the agent {agent.url} failed: bad ***, ***"
    assert agent.seen[STREAM][0].headers["authorization"] == "Basic YW5uOmh1bnRlcjI="


@pytest.mark.parametrize("value", ["line\nbreak-secret", "열쇠-secret"])
async def test_a_header_that_cannot_be_sent_is_refused_unshown(agent, value):
    with pytest.raises(AgentError, match="HTTP does not allow") as raised:
        await call_agent(agent.url, "?", headers={"X-Api-Key": value})
    assert "secret" not in str(raised.value.problems)


async def test_a_question_or_a_header_that_is_not_text_is_named(agent):
    with pytest.raises(AgentError, match="must be text, not a dict"):
        await call_agent(agent.url, {"messages": []})
    with pytest.raises(AgentError, match=r"the header X-Api-Key .* is not text"):
        await call_agent(agent.url, "?", headers={"X-Api-Key": None})


@pytest.mark.parametrize(
    ("reference", "problem"),
    [
        ("http://", "no valid address"),
        ("http://127.0.0.1:port", "no valid address"),
        ("http://127.0.0.1:99999", "no valid address"),
        ("weather:9000", "begin it with http://"),
        ("demo:sumary", 'did you mean "demo:summary"'),
        ("", "must be given as"),
        (Agent("m"), "use call_llm"),
    ],
)
async def test_a_bad_reference_says_what_to_change(reference, problem):
    with pytest.raises(AgentError) as raised:
        await call_agent(reference, "?")
    assert problem in str(raised.value.problems[0])
