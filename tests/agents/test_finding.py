"""Cards, connections, and where headers go."""

import asyncio

import httpx
import pytest

from fanflow import Agent, AgentError, call_agent
from fanflow.agents import cache, connections, exchange
from fanflow.agents.addresses import shown
from fanflow.agents.cards import card_in, narrowed
from fanflow.agents.peer import Peer
from tests.agents.wire import CANCEL, CARD, GET, STREAM, card, message, result, task
from tests.support.agents import nobody_listening
from tests.support.scripted import DROP, Response, Stream

KEY = {"X-Api-Key": "key-of-the-door", "Authorization": "Bearer token-of-the-day"}


@pytest.mark.parametrize(
    ("given", "kept_at"),
    [
        ("/", CARD),
        ("", "/.well-known/agent.json"),
        ("/team/a/", f"/team/a{CARD}"),
        ("/cards/a.json", "/cards/a.json"),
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


@pytest.mark.parametrize(
    ("named", "reached", "used"),
    [
        ("http://0.0.0.0:8000/rpc", "https://a.example", "https://a.example/rpc"),
        ("http://[::]:8000/", "http://127.0.0.1:9000", "http://127.0.0.1:9000/"),
        ("http://localhost:8000/rpc", "http://a.example:81/x", "http://a.example:81/rpc"),
        ("http://localhost:8000/rpc", "http://127.0.0.1:81", "http://localhost:8000/rpc"),
        ("https://b.example/rpc", "https://a.example", "https://b.example/rpc"),
    ],
)
def test_a_card_that_names_a_bound_address_is_used_where_it_was_found(named, reached, used):
    peer = Peer("the agent", httpx.URL(reached), {}, "", "")
    assert narrowed(card_in(card(named)), peer).supported_interfaces[0].url == used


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
    with pytest.raises(AgentError, match=r"no interface that we speak: GRPC 1\.0"):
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

    monkeypatch.setattr(cache, "LIFETIME", 0)
    await call_agent(agent.url, "?")
    assert len(agent.seen[CARD]) == 3


async def test_an_agent_that_has_moved_is_found_within_the_call(agent):
    with nobody_listening() as gone:
        agent.on(CARD, card(gone), card(agent.url))
        agent.on(STREAM, message("here"))
        assert await call_agent(agent.url, "?") == {"output_text": "here"}


async def test_a_connection_is_reused_and_nothing_else_carries_over(agent, monkeypatch):
    monkeypatch.setattr(connections, "KEEP_ALIVE", 60)
    monkeypatch.setattr(exchange, "STREAM_END_WAIT", 60)
    cookie = Response(message("ok"), headers={"Set-Cookie": "user=ann"})
    agent.on(STREAM, cookie, Stream(message("ok")), Stream(task("completed")))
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


@pytest.mark.parametrize(
    ("address", "safe"),
    [
        ("https://token@a.example/x?key=1#y", "https://a.example/x"),
        ("http://ann:pa/s#s@w@a.example:81/", "http://a.example:81/"),
        ("ann:pass@a.example", "a.example"),
        ("https://a.example/@team/agent", "https://a.example/@team/agent"),
        ("demo:echo", "demo:echo"),
    ],
)
def test_an_address_is_shown_without_its_secrets(address, safe):
    assert shown(address) == safe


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
