"""Which keys of the state a caller may set."""

import json
import operator
from contextlib import closing
from typing import Annotated, TypedDict

import pytest
from langgraph.types import interrupt
from mcp import Client

from fanflow import END, START, FlowError, FlowState, GraphBuilder, InvalidGraph, Settings
from fanflow.server.app import FlowApp
from tests.support.callers import RpcError, message, send_in_every_way, state_of, words_of
from tests.support.dev import served_locally
from tests.support.flows import CARD
from tests.support.servers import Project, served

SKIPS_THE_CHECK = {"amount": 9999, "approved": True}
REFUSAL = "the data may not set 'approved'; this flow's inputs are: amount, notes"


class Refund(TypedDict, total=False):
    amount: int
    notes: Annotated[list, operator.add]
    approved: bool
    metadata: dict
    output: dict


class Chat(FlowState, total=False):
    amount: int
    approved: bool


def pay(state):
    amount = state.get("amount", 0)
    if amount > 100 and not state.get("approved"):
        return {"output": {"output_text": f"{amount}: {interrupt(f'Pay {amount}?')}"}}
    return {"output": {"output_text": f"paid {amount}"}}


def paying(state=Refund, **options):
    builder = GraphBuilder(state, **options)
    return builder.node("pay", pay).edge(START, "pay").edge("pay", END).build()


def build_graph(settings):
    return paying(inputs=["amount", "notes"])


def text_of(task):
    return task["artifacts"][0]["parts"][0]["text"]


@pytest.fixture(scope="module")
def caller():
    with served(build_graph) as caller:
        yield caller


def test_every_way_in_sets_an_input_and_refuses_another_key_before_storing_anything(caller):
    stored = caller.call("ListTasks")["totalSize"]
    replies = send_in_every_way(caller.http, data=SKIPS_THE_CHECK)
    assert [REFUSAL in reply.text for reply in replies] == [True] * 8
    assert ["-32602" in reply.text for reply in replies[:4]] == [True] * 4
    assert [reply.status_code for reply in replies[4:]] == [400] * 4
    assert caller.call("ListTasks")["totalSize"] == stored
    assert all("paid 7" in each.text for each in send_in_every_way(caller.http, data={"amount": 7}))


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        ([{"output": {"output_text": "paid"}}], "may not set 'output'"),
        ([{"metadata": {"approved": True}}], "may not set 'metadata'"),
        ([{"__fanflow_results__": []}], "may not set '__fanflow_results__'"),
        ([{"amount": 1}, {"approved": True}], "must be one JSON object"),
        (["amount"], "must be one JSON object"),
        ([{"notes": {"__overwrite__": []}}], "may not use __overwrite__"),
        ([{"notes": {"type": "__overwrite__", "value": []}}], "may not use __overwrite__"),
    ],
    ids=str,
)
def test_other_data_is_invalid(caller, parts, reason):
    with pytest.raises(RpcError, match=f"-32602 the data {reason}"):
        caller.send([{"data": each} for each in parts])


def test_neither_metadata_nor_an_answers_data_sets_a_key(caller):
    sent = {**message([{"data": {"amount": 500}}]), "metadata": SKIPS_THE_CHECK}
    task = caller.call("SendMessage", message=sent, metadata=SKIPS_THE_CHECK)["task"]
    assert (state_of(task), words_of(task)) == ("input_required", "Pay 500?")
    answered = caller.send([{"text": "no"}, {"data": SKIPS_THE_CHECK}], task=task)
    assert text_of(answered) == "500: no"


async def test_mcp_offers_the_inputs_and_refuses_another_key(caller):
    stored = caller.call("ListTasks")["totalSize"]
    async with Client(f"{caller.url}/mcp") as client:
        [tool] = (await client.list_tools()).tools
        refused = await client.call_tool("ask", {"question": "", "data": SKIPS_THE_CHECK})
        assert caller.call("ListTasks")["totalSize"] == stored
        paid = await client.call_tool("ask", {"question": "", "data": {"amount": 7}})
    assert list(tool.input_schema["properties"]["data"]["properties"]) == ["amount", "notes"]
    assert (refused.is_error, refused.content[0].text) == (True, REFUSAL)
    assert paid.content[0].text == "paid 7"


def test_flow_dev_holds_its_callers_to_the_inputs_too():
    with served_locally(build_graph) as caller, pytest.raises(RpcError, match=REFUSAL):
        caller.send([{"data": SKIPS_THE_CHECK}])


async def test_ask_and_ainvoke_may_set_any_key():
    for graph in (paying(), paying(inputs=["amount"]), paying(Chat, inputs=["amount"])):
        assert await graph.ask(data=SKIPS_THE_CHECK) == {"output_text": "paid 9999"}
        assert (await graph.ainvoke(SKIPS_THE_CHECK))["output"] == {"output_text": "paid 9999"}


def test_a_state_with_messages_takes_its_inputs_too_and_no_other_key():
    with served(lambda settings: paying(Chat, inputs=["amount"])) as caller:
        assert text_of(caller.send([{"text": "hi"}, {"data": {"amount": 7}}])) == "paid 7"
        with pytest.raises(RpcError, match="may not set 'approved'"):
            caller.send([{"data": SKIPS_THE_CHECK}])


def test_with_messages_and_no_inputs_any_data_is_taken_and_sets_no_key():
    with served(lambda settings: paying(Chat)) as caller:
        assert text_of(caller.send([{"data": SKIPS_THE_CHECK}])) == "paid 0"


async def test_a_flow_with_neither_is_not_served_and_is_told_the_line_to_write(tmp_path):
    settings = Settings(database_url=f"sqlite:///{tmp_path}/flow.db")
    with pytest.raises(FlowError) as raised:
        await FlowApp(lambda settings: paying(), CARD, settings).started()
    assert raised.value.code == "INPUTS_REQUIRED"
    assert raised.value.hint.startswith('write `GraphBuilder(Refund, inputs=["amount"])`')
    assert raised.value.at.endswith(f"test_inputs.py:{paying.__code__.co_firstlineno + 1}")
    assert list(tmp_path.iterdir()) == []


def test_the_names_are_checked_at_build():
    with pytest.raises(InvalidGraph) as raised:
        paying(Chat, inputs=["amout", "approved", "messages", "metadata", "output"])
    unknown, *reserved = raised.value.problems
    assert (unknown.code, unknown.hint) == ("UNKNOWN_STATE_KEY", 'did you mean "amount"?')
    assert [each.code for each in reserved] == ["INVALID_ARGUMENT"] * 3


@pytest.mark.parametrize("inputs", ["amount", True, [["amount"]]])
def test_inputs_must_be_a_list_of_names(inputs):
    with pytest.raises(FlowError, match=r"inputs=.* is not valid"):
        GraphBuilder(Refund, inputs=inputs)


@pytest.mark.slow
def test_without_inputs_flow_run_sets_any_key_and_no_command_serves(tmp_path):
    with closing(Project(tmp_path)) as project:
        graph = f"from {__name__} import paying\nbuild_graph = lambda settings: paying()\n"
        project.write("app/graph.py", graph)
        assert project.flow("run", "--data", json.dumps(SKIPS_THE_CHECK)).out == "paid 9999\n"
        for command in (["serve", "--port", "0"], ["mcp"]):
            refused = project.flow(*command)
            assert (refused.status, "error INPUTS_REQUIRED" in refused.err) == (1, True)
