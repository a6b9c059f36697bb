"""The checks and the drawings of a fan-out that decides."""

import pytest

from fanflow import START, InvalidGraph, Join, Vote
from fanflow.dev.description import describe_graph
from fanflow.engine.flow_graph import graph_model_of
from fanflow.graph.drawing.mermaid import draw_mermaid
from fanflow.graph.drawing.text import draw_text
from tests.support.graphs import wired

PAIR, UNEVEN = "START x j END, START y j", "START x x2 j END, START y j"
FIRST = Join(first=1)


def standing_by(paths, join, *names):
    return wired(paths, join=join, options={name: {"standby": True} for name in names})


@pytest.mark.parametrize(
    ("builder", "code", "words"),
    [
        (standing_by(PAIR, None, "y"), "STANDBY_REQUIRED", '"j" needs every branch'),
        (standing_by(PAIR, Join(require="all", until=any), "y"), "STANDBY_REQUIRED", '"y"'),
        (standing_by("START x END, START y END", None, "y"), "STANDBY_REQUIRED", "END needs"),
        (standing_by(UNEVEN, FIRST, "y"), "RACE_IN_LOCKSTEP", '"x" has several steps'),
        (standing_by("START x END", None, "x"), "STANDBY_MISPLACED", "not the first node"),
        (
            standing_by("x j END", FIRST, "x").fan_out(START, lambda state: [], "x"),
            "STANDBY_MISPLACED",
            "over items",
        ),
        (wired(PAIR, join=Join(until=Vote(arbiter="z").decided)), "UNKNOWN_ARBITER", '"z"'),
        (
            wired(PAIR, join=FIRST, options={"y": {"standby": "no"}}),
            "INVALID_ARGUMENT",
            "standby='no'",
        ),
    ],
)
def test_a_mistake_is_refused_with_its_place(builder, code, words):
    with pytest.raises(InvalidGraph) as raised:
        builder.build()
    (problem,) = raised.value.problems
    assert (problem.code, words in problem.message) == (code, True), problem
    assert problem.at and problem.hint


@pytest.mark.parametrize(
    ("builder", "words"),
    [
        (wired(UNEVEN, join=FIRST), "has several steps"),
        (wired(UNEVEN, join=Join(until=any)), "has several steps"),
        (wired(PAIR, join=Join(first=1, hedge=1)), "no standby"),
        (wired(UNEVEN, join=Join(require=1)), None),
    ],
)
def test_what_only_slows_a_race_is_a_warning(builder, words, caplog):
    builder.build()
    assert [words in each for each in caplog.messages] == ([True] if words else [])


def test_each_drawing_shows_the_standby():
    graph = standing_by(PAIR, Join(until=Vote(arbiter="y").decided, hedge=0.3), "y").build()
    model = graph_model_of(graph)
    assert draw_text(model).splitlines() == [
        "START ─┬─ x ───────────┬─ j ── END",
        "       └╌ standby ╌ y ─┘",
        "",
        "j: needs 1 of its branches to succeed; goes on once the others agree, or y has answered; "
        "starts a standby after 0.3 s",
    ]
    assert 'START -.->|"standby"| y' in draw_mermaid(model)
    assert [each["target"] for each in describe_graph(model)["edges"] if each["label"]] == ["y"]
    assert [each.target for each in graph.get_graph().edges if each.conditional] == ["y"]
