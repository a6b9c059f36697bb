"""What the page is told of a run that completed, but not cleanly."""

import pytest

from fanflow import (
    END,
    START,
    GraphBuilder,
    Join,
    Vote,
    branch_results,
    create_registry_node,
    tagged,
)
from tests.support.dev import served_locally
from tests.support.graphs import Hangs, answers, fails, fan, wired

TOLERANT = Join(require=1)
JUDGED = {"errors": {}, "verdicts": {}, "warnings": ['"judge" still said "revise"']}


def caveats_after(builder):
    with served_locally(lambda settings: builder.build()) as caller:
        run = caller.http.get(f"/dev/runs/{caller.send('hi')['id']}").json()["run"]
    assert run["status"] == ("warning" if run["caveats"] else "ok")
    return run["caveats"], run["warnings"]


def lame():
    return fan(x=answers("x"), y=fails(), join=TOLERANT)


def gives(data):
    return lambda state: tagged("a", {"output_data": data})


def test_a_failure_of_the_flows_own_is_told_once():
    assert caveats_after(lame()) == ("1 of 2 branches failed", [])


@pytest.mark.parametrize(
    "outer",
    [
        lambda: fan(a=lame().build(), b=answers("b")),
        lambda: fan(a=fan(deeper=lame().build(), c=answers("c")).build(), b=answers("b")),
        lambda: wired("START a on END", a=lame().build(), on=lambda s: {"output": s["output"]}),
    ],
    ids=["a branch", "two deep", "a step"],
)
def test_a_failure_in_a_graph_inside_a_node_is_told(outer):
    assert caveats_after(outer()) == ("1 warning", ["In a, y failed: ValueError: broken"])


def test_a_failure_in_a_flow_that_is_called_is_told():
    with served_locally(lambda settings: lame().build()) as inner:
        outer = fan(a=create_registry_node(inner.url, source="a"), b=answers("b"))

        assert caveats_after(outer) == ("1 warning", ["In a, y failed: ValueError: broken"])


def test_a_branchs_judge_that_never_passed_is_told():
    outer = fan(a=gives(JUDGED), b=fails(), join=TOLERANT)

    assert caveats_after(outer) == (
        "1 of 2 branches failed, 1 warning",
        ['In a, "judge" still said "revise"'],
    )


def test_a_branch_that_answered_with_no_ballot_is_told():
    def vote(state):
        return Vote("label").merge(branch_results(state))

    assert caveats_after(fan(a=gives({"label": "yes"}), b=answers("b"), j=vote))[1] == [
        'In j, b failed: it cast no ballot: its data has no "label"'
    ]


@pytest.mark.parametrize(
    "branch",
    [
        lambda: fan(x=answers("x"), y=Hangs(), join=Join(first=1)).build(),
        lambda: gives({"errors": {"line 3": "a typo"}, "warnings": ["a long line"]}),
    ],
    ids=["a lost race", "an agent's findings"],
)
def test_what_is_no_fault_is_not_told(branch):
    assert caveats_after(fan(a=branch(), b=answers("b"))) == ("", [])


def test_many_warnings_are_all_counted_but_not_all_listed():
    def work(state):
        return tagged("a", {"output_data": {"results": {}, "errors": {"y": state["item"]}}})

    items = (
        GraphBuilder()
        .node("a", work)
        .node("j", lambda state: {"output": {"output_text": "done"}}, node_kind="merge")
        .fan_out(START, lambda state: list("abcdefghijklmno"), "a")
        .edge("a", "j")
        .edge("j", END)
    )
    summary, warnings = caveats_after(items)

    assert (summary, len(warnings), warnings[-1]) == ("15 warnings", 13, "And 3 more.")
