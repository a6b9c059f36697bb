"""FakeFlow and Sample. The tests of generated projects use them too."""

import enum
import uuid
from datetime import date, datetime
from typing import Literal

import pytest
from pydantic import BaseModel, Field, HttpUrl

from fanflow import END, START, Agent, FlowError, GraphBuilder, Join, Vote, call_llm, tagged
from fanflow.testing import FakeFlow, Sample, fake_agents


class Tree(BaseModel):
    size: int = Field(ge=10, le=99)
    loss: float = Field(lt=0)
    code: str = Field(pattern="^[A-Z]{2}$", examples=["NO", "KR"])
    left: "Tree | None"
    children: list["Tree"]


@pytest.mark.parametrize(
    "output",
    [
        Tree,
        bool,
        Literal["a", "b"],
        enum.Enum("Colour", "red green"),
        list[date],
        tuple[datetime, uuid.UUID, HttpUrl],
        {"type": "object", "properties": {"n": {"type": ["number", "null"], "maximum": 1}}},
    ],
)
async def test_samples_fit_the_output_type_and_differ(output):
    replies = []
    for number in (1, 2):
        with fake_agents(default=Sample(number)):
            replies.append(await call_llm(Agent("small", output=output), "?"))
    assert replies[0]["output_data"] != replies[1]["output_data"]


def flow_of(own, paid):
    async def build_graph(settings):
        builder = GraphBuilder().node("own", own).node("merge", Vote(), join=Join(require=0))
        builder.node("pay", lambda state: paid.append(1) or {}, side_effects=True)
        return (
            builder.edge(START, "own")
            .edge("own", "merge")
            .edge("merge", "pay")
            .edge("pay", END)
            .build()
        )

    return FakeFlow(build_graph)


def test_a_branch_of_ones_own_answers_unless_it_has_a_fake_and_nothing_is_paid():
    flow = flow_of(lambda state: tagged("own", "mine"), paid := [])
    assert [flow.ask("?").text, flow.ask("?", {"own": "faked"}).text] == ["mine", "faked"]
    assert paid == []


def test_a_branch_that_fails_in_its_own_code_fails_the_test_and_so_does_a_misspelt_name():
    flow = flow_of(lambda state: 1 / 0, [])
    with pytest.raises(AssertionError, match=r"the branch own failed.*ZeroDivisionError"):
        flow.ask("?")
    with pytest.raises(FlowError, match='no node "onw"'):
        flow.ask("?", {"onw": "x"})
