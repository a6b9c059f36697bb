"""Very many numbers, and very large ones."""

import json

import pytest

from fanflow.server.guard import MAX_VALUES, has_more_values
from tests.support.callers import RpcError, answer_of, message, rpc


@pytest.mark.parametrize(
    ("value", "count"),
    [([1, 2, 3], 3), ({"a,": ["[,{", '\\",,']}, 3), ([[1], {"k": 2}], 4), ([",,,,,,,,"], 1)],
)
def test_values_are_counted_and_marks_in_texts_are_not(value, count):
    body = json.dumps(value).encode()
    assert (has_more_values(body, count - 1), has_more_values(body, count)) == (True, False)


def test_too_many_values_get_413_and_a_text_of_as_many_commas_does_not(caller):
    sent = {"message": message([{"data": {"numbers": [1] * MAX_VALUES}}])}
    for path, body in (("/", rpc("SendMessage", sent)), ("/message:stream", sent), ("/mcp", sent)):
        reply = caller.http.post(path, json=body)
        assert reply.status_code == 413
        assert "more than 50,000 JSON values" in reply.json()["error"]["message"]
    assert answer_of(caller.send("1," * MAX_VALUES)).count("1,") == 3 * MAX_VALUES


def test_long_data_is_json_text_only_on_a_page_that_is_too_long(caller):
    def listed(**options):
        tasks = caller.call("ListTasks", contextId="long", **options)["tasks"]
        return [task["history"][0]["parts"][0]["data"] for task in tasks]

    long, short = list(range(11_000)), [1, 2]
    for data in (long, long, short):
        caller.send([{"data": data}], context="long")
    assert listed(pageSize=2) == [short, long]
    assert listed() == [short, json.dumps(long), json.dumps(long)]


def test_a_large_integer_reaches_the_nodes_whole_and_leaves_as_its_digits(caller):
    numbers = [2**53, 2**53 + 1, -(2**63), 2**64 - 1]
    task = caller.send([{"data": {"ids": numbers, "text": str(2**60)}}])
    assert json.loads(answer_of(task))["data"] == {"ids": numbers, "text": str(2**60)}
    assert task["history"][0]["parts"][0]["data"]["ids"] == [2**53, *map(str, numbers[1:])]


def test_an_integer_past_64_bits_is_refused_unless_it_is_a_float(caller):
    assert json.loads(answer_of(caller.send([{"data": [10**20]}])))["data"] == [1e20]
    for number in (10**20 + 1, 10**400):
        with pytest.raises(RpcError, match="-32602 an integer has more than 64 bits"):
            caller.send([{"data": [number]}])
