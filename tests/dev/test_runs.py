"""What the page is told of a run's ballots, standbys and files."""

import json
from base64 import b64encode

import pytest

from fanflow import END, START, GraphBuilder, Join, Vote, tagged
from tests.support.dev import served_locally
from tests.support.graphs import Hangs, answers, fan, wired

CONTENT = bytes(437_000)
PICTURE = {"filename": "cat.png", "base64": b64encode(CONTENT).decode()}


def files_in(message):
    return message.get("files", []) + message.get("dataFiles", [])


def updates_after(builder):
    """The page's view of one run, and the content of each file that it links to."""
    with served_locally(lambda settings: builder.build()) as caller:
        updates = caller.http.get(f"/dev/runs/{caller.send('hi')['id']}").json()
        parts = [*updates["events"], updates["run"]["answer"]]
        links = {file["href"] for part in parts for file in files_in(part)}
        return updates, [caller.http.get(link).content for link in links]


@pytest.mark.slow
@pytest.mark.parametrize(
    "bulk", [{"files": [PICTURE]}, {"notes": "long " * 50_000}], ids=["a picture", "a long text"]
)
def test_ballots_outlast_a_large_answer(bulk):
    nodes = {"x": lambda state: tagged("x", {"output_text": "cat", **bulk}), "j": Vote(agree=2)}
    nodes |= {"y": answers("y", "cat"), "last": lambda state: {"output": {"output_text": "Done."}}}
    updates, _ = updates_after(wired("START x j last END, START y j", **nodes))

    [vote] = [each["vote"] for each in updates["events"] if each.get("vote")]
    assert vote["ballots"] == [{"ballot": "cat", "voters": ["x", "y"], "hasWon": True}]


@pytest.mark.slow
@pytest.mark.parametrize(
    "builder",
    [
        fan(x=lambda state: tagged("x", {"files": [PICTURE]}), y=answers("y")),
        wired("START x END", x=lambda state: {"note": {"scan": PICTURE}}),
    ],
    ids=["a merged answer", "the state"],
)
def test_a_file_in_data_is_a_link_and_never_base64(builder):
    updates, contents = updates_after(builder)

    assert len(json.dumps(updates)) < 20_000
    assert contents == [CONTENT]


def test_an_item_that_is_a_file_is_shown_by_its_name():
    builder = GraphBuilder().node("x", lambda state: tagged("x", "seen"))
    updates, _ = updates_after(builder.fan_out(START, lambda _: [PICTURE], "x").edge("x", END))

    items = [each["item"] for each in updates["events"] if "item" in each]
    assert items == ['{"filename": "cat.png", "bytes": 437000}']


@pytest.mark.parametrize(
    ("x", "join", "reason"),
    [
        (answers("x"), Join(first=1), "enough others had answered"),
        (answers("x"), Join(until=lambda results: True), "the others had decided"),
        (
            Hangs(),
            Join(require=0, until=lambda _: False, timeout=0.02),
            "the join's time had run out",
        ),
    ],
)
def test_a_skipped_standby_has_its_reason(x, join, reason):
    updates, _ = updates_after(
        fan(x=x, y=answers("y"), join=join, options={"y": {"standby": True}})
    )

    assert [each["hint"] for each in updates["events"] if each["status"] == "skipped"] == [reason]
