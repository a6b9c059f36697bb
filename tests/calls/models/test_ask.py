"""An Agent's `output`, on each provider's wire and on servers that lack what it would use."""

import json
import typing
from dataclasses import dataclass
from datetime import date

import pytest
from pydantic import BaseModel, Field

from fanflow import Agent, AgentError, AIMessage, FlowError, Usage, call_llm
from fanflow.testing import Fake, fake_agents
from fanflow.usage import Meter
from tests.support.graph_files import Conversation, one_node
from tests.support.models import CHAT, PATHS, calls, says, whole_reply
from tests.support.scripted import Response

FITS = {"team": "billing", "rank": 2}
REFUSED = Response({"error": {"message": "not supported"}}, 400)


class Ticket(BaseModel):
    team: typing.Literal["billing", "support"]
    rank: int = Field(1, description="One is first")


@dataclass
class Due:
    day: date


class Stop(typing.TypedDict, total=False):
    town: typing.Required[str]
    nights: int


class Trip(typing.TypedDict):
    stops: list[Stop] | None


class Tree(BaseModel):
    title: str = Field(alias="Title")
    twigs: list["Tree"] = []


SCHEMA = {"properties": {"n": {"type": "integer", "minimum": 1}}, "required": ["n"]}


def rank_of(team: str) -> int:
    """Look up a team's rank."""
    return 2


def model(server, provider="openai", name="tiny", **options):
    return Agent(name, provider=provider, base_url=server.url, **{"output": Ticket, **options})


def offered(request):
    tools = request.body.get("tools") or ()
    return [tool.get("function", tool)["name"] for tool in tools]


@pytest.mark.parametrize("provider", PATHS)
async def test_each_provider_is_given_the_schema_and_nothing_is_streamed(server, provider, attempt):
    tool = "final_answer" if provider == "anthropic" else None
    server.on(PATHS[provider], whole_reply(provider, FITS if tool else json.dumps(FITS), tool=tool))
    reply = await call_llm(model(server, provider), "?")
    assert reply == {"output_text": json.dumps(FITS, indent=2), "output_data": FITS}
    (sent,) = server.seen[PATHS[provider]]
    place = {"ollama": "format", "openai": "response_format", "anthropic": "tools"}[provider]
    assert "One is first" in json.dumps(sent.body[place])
    assert attempt.chunks == []


@pytest.mark.parametrize("provider", PATHS)
@pytest.mark.parametrize("tool", ["final_answer", None])
async def test_with_tools_the_answer_may_be_a_call_or_a_text(server, provider, tool):
    last = whole_reply(provider, FITS if tool else f"```json\n{json.dumps(FITS)}\n```", tool=tool)
    server.on(PATHS[provider], whole_reply(provider, {"team": "x"}, tool="rank_of"), last)
    assert (await call_llm(model(server, provider, tools=[rank_of]), "?"))["output_data"] == FITS
    assert [offered(each) for each in server.seen[PATHS[provider]]] == [
        ["rank_of", "final_answer"]
    ] * 2


@pytest.mark.parametrize(
    ("output", "said", "value"),
    [
        (Ticket, {"team": "support"}, {"team": "support", "rank": 1}),
        (Due, {"day": "2026-03-02"}, {"day": "2026-03-02"}),
        (Trip, {"stops": [{"town": "Faro"}], "x": 1}, {"stops": [{"town": "Faro"}]}),
        (Tree, {"Title": "a"}, {"Title": "a", "twigs": []}),
        (SCHEMA, {"n": 3}, {"n": 3}),
        (list[Ticket], {"answer": [FITS]}, [FITS]),
        (list[Ticket], {"answer": []}, []),
        (bool, {"answer": False}, False),
        ({"enum": ["a", "b"]}, {"answer": "b"}, "b"),
    ],
)
async def test_each_kind_of_type_gives_plain_json(server, output, said, value):
    server.on(CHAT, says(json.dumps(said)))
    assert (await call_llm(model(server, output=output), "?"))["output_data"] == value
    schema = server.seen[CHAT][0].body["response_format"]["json_schema"]["schema"]
    assert schema["type"] == "object"
    assert schema["properties"]


@pytest.mark.parametrize(
    ("output", "said", "reason"),
    [
        (Ticket, '{"team": "sales"}', "team: Input should be 'billing' or 'support'"),
        (Trip, '{"stops": [{}]}', "stops.0.town: Field required"),
        (SCHEMA, '{"n": 0}', "n: 0 is less than the minimum of 1"),
        (float, '{"answer": NaN}', "it is not JSON"),
        (Ticket, '{"team": "billing"', "it is not JSON"),
    ],
)
async def test_a_mismatch_is_asked_for_once_more_with_the_reason(server, output, said, reason):
    server.on(CHAT, says(said, tokens=(10, 5)))
    with Meter() as meter, pytest.raises(AgentError, match=reason) as raised:
        await call_llm(model(server, output=output), "?")
    assert raised.value.code == "BAD_OUTPUT"
    assert reason in server.seen[CHAT][1].body["messages"][-1]["content"]
    assert meter.total == Usage(2, 20, 10)


@pytest.mark.parametrize("tools", [(), [rank_of]])
async def test_a_fake_may_answer_with_an_object_after_a_mismatch(tools):
    with fake_agents(default=Fake({"team": "sales"}, Ticket(**FITS))) as made:
        assert (await call_llm(Agent("m", output=Ticket, tools=tools), "?"))["output_data"] == FITS
    assert len(made) == 2


async def test_cut_json_is_an_error_even_at_the_users_own_limit(server):
    server.on(CHAT, says('{"team": "bil', finish="length", tokens=(10, 5)))
    with Meter() as meter, pytest.raises(AgentError) as raised:
        await call_llm(model(server, options={"max_tokens": 5}), "?")
    assert (raised.value.code, meter.total) == ("CUT_OFF", Usage(1, 10, 5))


@pytest.mark.parametrize(
    ("lacks", "requests"), [({"response_format"}, 3), ({"response_format", "tools"}, 4)]
)
async def test_a_server_that_refuses_a_schema_is_asked_in_another_way(server, lacks, requests):
    def reply(request):
        if lacks & request.body.keys():
            return REFUSED
        said = json.dumps(FITS)
        return (calls("final_answer", said) if offered(request) else says(said))(request)

    server.on(CHAT, reply)
    for _ in range(2):
        assert (await call_llm(model(server), "?"))["output_data"] == FITS
    assert len(server.seen[CHAT]) == requests
    assert "One is first" in server.seen[CHAT][-1].body["messages"][0]["content"]


@pytest.mark.parametrize(
    ("status", "words", "requests"),
    [
        (404, "No endpoints found that support tool use", 3),
        (404, "No such model", 1),
        (400, "The prompt is too long", 1),
    ],
)
async def test_only_an_unsupported_feature_leads_to_a_fallback(server, status, words, requests):
    server.on(CHAT, Response({"error": {"message": words}}, status))
    with pytest.raises(AgentError, match=words):
        await call_llm(model(server), "?")
    assert len(server.seen[CHAT]) == requests


async def test_a_fake_may_answer_with_a_plain_value():
    with fake_agents(default=False):
        assert (await call_llm(Agent("m", output=bool), "?"))["output_data"] is False


async def test_a_server_that_ignores_a_schema_is_offered_a_tool(server):
    as_a_tool = calls("final_answer", json.dumps(FITS))
    server.on(CHAT, lambda request: (as_a_tool if offered(request) else says("Billing."))(request))
    assert (await call_llm(model(server), "?"))["output_data"] == FITS


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("name", "forced"), [("claude-opus-5-6", 0), ("claude-of-tomorrow", 0), ("claude-haiku-5-5", 1)]
)
@pytest.mark.parametrize("runner", ["{}", "{exclude_tools: [file.write]}"])
async def test_a_graph_file_does_not_need_a_forced_tool(server, tmp_path, name, forced, runner):
    def is_forced(request):
        return request.body.get("tool_choice", {}).get("type") in ("any", "tool")

    answer = whole_reply("anthropic", {"tags": ["a"]}, tool="final_answer")
    server.on(PATHS["anthropic"], lambda request: REFUSED if is_forced(request) else answer)
    text = one_node(f"writes_state: [tags], runner: {runner}", "state_schema: {tags: {type: list}}")
    graph = Conversation(tmp_path, text, agent=model(server, "anthropic", name, output=None))
    await graph.ask()
    assert graph.data["state"] == {"tags": ["a"]}
    assert sum(map(is_forced, server.seen[PATHS["anthropic"]])) == forced


@pytest.mark.parametrize("output", [AIMessage("x"), "Ticket", {"type": "thing"}, {"n": "integer"}])
def test_what_is_no_type_is_refused_as_the_agent_is_made(output):
    with pytest.raises(FlowError, match="`output` cannot be used"):
        Agent("m", output=output)


@pytest.mark.services
@pytest.mark.parametrize(("provider", "path"), [("ollama", ""), ("openai", "/v1")])
async def test_a_real_model_fills_in_a_type_and_has_no_price(service, provider, path):
    class Team(BaseModel):
        team: typing.Literal["billing", "support"]

    agent = Agent("smollm2", provider=provider, base_url=service("ollama") + path, output=Team)
    with Meter() as meter:
        reply = await call_llm(agent, "I was charged twice.")
    assert reply["output_data"] in ({"team": "billing"}, {"team": "support"})
    assert meter.total.input_tokens > meter.total.output_tokens > 0
    assert meter.total.cost is None
