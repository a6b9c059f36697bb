"""Turns, pauses and cancelling."""

import json

import pytest

from tests.support.callers import RpcError, answer_of, state_of, words_of
from tests.support.flows import answer_to


def test_a_context_is_a_conversation(caller):
    context = caller.send("first")["contextId"]
    assert answer_of(caller.send("recall", context=context)) == "first | recall"
    assert answer_of(caller.send("recall")) == "recall"


def test_turns_of_one_conversation_run_one_at_a_time_in_order(caller, stage):
    context = caller.start("one hold:a")["contextId"]
    later = [caller.start(text, context=context) for text in ("two", "three recall")]
    stage.reached("one hold:a", "a")
    caller.send("another conversation goes on")
    assert [state_of(caller.get(task)) for task in later] == ["submitted", "submitted"]
    assert stage.record("two") == []
    stage.release("one hold:a")
    assert answer_of(caller.settled(later[1])) == "one hold:a | two | three recall"


def test_a_conversation_goes_on_after_a_failed_turn(caller):
    context = caller.send("fail:end")["contextId"]
    assert answer_of(caller.send("afresh", context=context)) == answer_to("afresh")


def test_pauses_are_put_one_at_a_time_in_declared_order(caller, stage):
    task = caller.send("ask:a ask:c")
    assert (state_of(task), words_of(task)) == ("input_required", "What should c say?")
    assert words_of(caller.send("sea", task=task)) == "What should a say?"
    done = caller.send("ay", task=task)
    assert answer_of(done).startswith("[c]\nc: sea\n\n---\n\n[a]\na: ay\n")
    assert stage.record("ask:a ask:c").count("b2") == 1
    assert [each["role"] for each in done["history"]] == [
        *["ROLE_USER", "ROLE_AGENT"] * 2,
        "ROLE_USER",
    ]


def test_a_chain_step_asks_twice_and_the_second_question_is_data(caller, stage):
    task = caller.send("ask:b2 twice:b2")
    parts = caller.send("this", task=task)["status"]["message"]["parts"]
    assert json.loads(parts[0]["text"]) == parts[1]["data"] == {"step": "b2", "choices": [1, 2]}
    assert answer_of(caller.send("that", task=task)).endswith("b: this and that")
    assert stage.record("ask:b2 twice:b2").count("b1") == 1


def test_an_answer_that_does_not_fit_its_schema_is_asked_for_again(caller):
    task = caller.send("number:a")
    again = caller.send("many", task=task)
    assert state_of(again) == "input_required"
    assert words_of(again).endswith('schema: {"type": "integer"}')
    assert "a: 42\n" in answer_of(caller.send("41", task=task))


def test_what_is_attached_to_an_answer_reaches_the_nodes(caller):
    task = caller.send("attached ask:a")
    done = caller.send([{"text": "here"}, {"data": {"k": 1}}], task=task)
    assert json.loads(answer_of(done)) == {"data": {"k": 1}, "files": []}


def test_a_stream_ends_at_a_pause_and_the_answer_opens_another(caller):
    with caller.stream("streamed ask:end") as events:
        first, *_, last = events
    assert words_of(last["statusUpdate"]) == "What should end say?"
    with caller.stream("ok", task=first["task"]) as events:
        assert [next(iter(each)) for each in events] == ["task", "artifactUpdate", "statusUpdate"]


def test_a_new_turn_cancels_a_question_that_was_left_open(caller):
    paused = caller.send("left ask:a")
    assert answer_of(caller.send("moved", context=paused["contextId"])) == answer_to("moved")
    assert state_of(caller.get(paused)) == "canceled"
    assert "a later message" in words_of(caller.get(paused))


def test_only_a_paused_task_takes_a_message(caller):
    for task in (caller.send("over"), working := caller.start("busy hold:a")):
        with pytest.raises(RpcError, match="-32004 the task is not waiting for input"):
            caller.send("more", task=task)
    with pytest.raises(RpcError, match="-32602"):
        caller.send("more", task=caller.send("elsewhere ask:a"), context=working["contextId"])
    caller.cancel(working)


def test_cancel_stops_the_branches_and_ends_the_stream(caller, stage):
    question = "stop hold:a hold:b2"
    with caller.stream(question) as events:
        task = next(events)["task"]
        stage.reached(question, "a")
        stage.reached(question, "b2")
        assert state_of(caller.cancel(task)) == "canceled"
        assert state_of(list(events)[-1]["statusUpdate"]) == "canceled"
    assert answer_of(caller.send("next", context=task["contextId"])) == answer_to("next")
    assert {"cut:a", "cut:b2"} <= set(stage.record(question))
    assert "end" not in stage.record(question)


def test_a_waiting_or_paused_task_can_be_cancelled_and_a_finished_one_cannot(caller, stage):
    ahead = caller.start("ahead hold:a")
    waiting = caller.start("never run", context=ahead["contextId"])
    for task in (waiting, caller.send("dropped ask:a")):
        assert state_of(caller.cancel(task)) == state_of(caller.get(task)) == "canceled"
    stage.release("ahead hold:a")
    assert answer_of(caller.send("recall", context=ahead["contextId"])) == "ahead hold:a | recall"
    with pytest.raises(RpcError, match="-32002"):
        caller.cancel(ahead)
