"""A client that sends a request again pays once."""

from concurrent.futures import ThreadPoolExecutor

from fanflow.runs.run import RETRY_WINDOW
from tests.support.callers import Caller, answer_of, message, state_of
from tests.support.flows import answer_to
from tests.support.servers import served


def send(caller, sent, **options):
    return caller.call("SendMessage", message=sent, **options)["task"]


def test_a_retry_gets_the_first_task_while_it_runs_and_after(caller, stage):
    sent = message("retried hold:a")
    first = send(caller, sent, configuration={"returnImmediately": True})
    with ThreadPoolExecutor() as pool:
        retry = pool.submit(send, caller, sent)
        stage.release("retried hold:a")
        assert retry.result()["id"] == first["id"]
    assert send(caller, sent) == retry.result()
    assert answer_of(retry.result()) == answer_to("retried hold:a")
    assert stage.record("retried hold:a").count("a") == 1


def test_the_same_id_with_other_content_is_a_new_run(caller):
    sent = message("reused")
    changes = [{}, {"parts": [{"text": "other"}]}, {"contextId": "c"}, {"metadata": {"n": 1}}]
    changes += [{"parts": [{"text": "reused"}, {"data": {"n": 1}}]}, {"messageId": "other"}]
    assert len({send(caller, sent | change)["id"] for change in changes}) == len(changes)


def test_a_retried_answer_is_not_taken_for_the_next_question(caller):
    answer = message("one", task=caller.send("retried ask:a twice:a"))
    asked = send(caller, answer)
    assert (state_of(asked), send(caller, answer)) == ("input_required", asked)
    assert "a: one and two" in answer_of(caller.send("two", task=asked))


def test_servers_share_retries_for_a_minute_and_callers_do_not(database, own_stage):
    options, sent = {"database_url": database.url, "api_keys": "one,two"}, message("once")
    with (
        served(own_stage.build_graph, **options) as here,
        served(own_stage.build_graph, **options) as there,
        ThreadPoolExecutor(8) as pool,
    ):
        callers = [Caller(server.url, "one") for server in (here, there)] * 4
        [first] = {task["id"] for task in pool.map(lambda each: send(each, sent), callers)}
        assert own_stage.record("once").count("a") == 1
        assert send(Caller(here.url, "two"), sent)["id"] != first
        database.query(f"UPDATE flow_runs SET updated = updated - {RETRY_WINDOW}")
        assert send(callers[0], sent)["id"] != first


def test_a_retry_is_answered_by_a_server_that_is_full(own_stage):
    sent, at_once = message("hold:a"), {"returnImmediately": True}
    with served(own_stage.build_graph, max_runs=1) as caller:
        first, retry = (send(caller, sent, configuration=at_once) for _ in range(2))
    assert retry["id"] == first["id"]
