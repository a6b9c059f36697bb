from typing import TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt

from fanflow import InputRequired, attachments, extract_query, tagged
from tests.support.graphs import wired


class Order(TypedDict, total=False):
    price: int
    count: int
    total: int


@pytest.mark.parametrize("checkpointer", [None, InMemorySaver()])
async def test_ask_gives_the_output_of_a_new_conversation(checkpointer, tmp_path):
    def echo(state):
        return {"output": {"said": [each.text for each in state["messages"]], **attachments(state)}}

    graph = wired("START a END", a=echo).build(checkpointer)
    (tmp_path / "a.txt").write_text("hi")
    assert await graph.ask("one", data=0, files=[tmp_path / "a.txt"]) == {
        "said": ["one"],
        "data": 0,
        "files": [{"filename": "a.txt", "media_type": "text/plain", "base64": "aGk="}],
    }
    assert await graph.ask("two") == {"said": ["two"], "data": None, "files": []}


async def test_with_no_output_ask_gives_the_latest_answer():
    graph = wired("START a END", a=lambda state: tagged("a", extract_query(state))).build()
    assert await graph.ask("one") == {"output_text": "one"}


async def test_a_state_without_messages_takes_its_keys_from_the_data(caplog):
    graph = wired(
        "START a END", state=Order, a=lambda s: {"total": s["price"] * s["count"]}
    ).build()
    output = await graph.ask(data={"price": 3, "count": 2, "totl": 0})
    assert output["output_data"] == {"price": 3, "count": 2, "total": 6}
    assert caplog.messages == [
        "the state has no key 'totl' for the request's data; did you mean \"total\"?"
    ]


async def test_a_pause_raises_its_question():
    with pytest.raises(InputRequired) as raised:
        await wired("START a END", a=lambda state: interrupt("Sure?")).build().ask("one")
    assert raised.value.question == "Sure?"
