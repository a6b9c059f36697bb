"""An answer reaches only the question that was shown."""

import pytest

from tests.support.callers import RpcError, answer_of, message, state_of, words_of

pytestmark = pytest.mark.slow

ASKING = """\
import uuid
from pathlib import Path

from langgraph.types import interrupt

from fanflow import END, START, GraphBuilder, branch_results, chain, merge_results, tagged


def ask(state):
    with Path("log").open("a") as log:
        print("start", file=log, flush=True)
        for question in QUESTIONS:
            print(f"{question[:20]} {interrupt(question)}", file=log, flush=True)
    return tagged("ask", "asked")


def build_graph(settings):
    return (
        GraphBuilder()
        .node("ask", NODE)
        .node("other", lambda state: tagged("other", "quiet"))
        .node("merge", lambda state: merge_results(branch_results(state)), node_kind="merge")
        .edge(START, "ask")
        .edge(START, "other")
        .edge(["ask", "other"], "merge")
        .edge("merge", END)
        .build()
    )
"""


def asking(project, questions, node="ask"):
    project.write("app/graph.py", ASKING.replace("QUESTIONS", questions).replace("NODE", node))


def say(project, text):
    return project.flow("run", "--thread", "t", text)


def taken(project):
    return set((project.folder / "log").read_text().splitlines()) - {"start"}


@pytest.mark.parametrize("node", ["ask", "chain(lambda state: {}, ask)"])
def test_an_edited_question_is_asked_and_does_not_take_the_answer(project, node):
    asking(project, '["Send the draft?"]', node)
    say(project, "go")
    asking(project, '["Delete everything?"]', node)

    asked = say(project, "yes")

    assert "an answer was not used" in asked.err
    assert "waiting for an answer: Delete everything?" in asked.err
    assert taken(project) == set()
    assert say(project, "no").status == 0
    assert taken(project) == {"Delete everything? no"}


@pytest.mark.parametrize("node", ["ask", "chain(lambda state: {}, ask)"])
@pytest.mark.parametrize("edited", ['["Delete?", "When?"]', '["Delete?", "Send?", "When?"]'])
def test_nor_does_it_take_an_earlier_answer_of_its_node(project, edited, node):
    asking(project, '["Send?", "When?"]', node)
    say(project, "go")
    say(project, "yes")
    asking(project, edited, node)

    assert "waiting for an answer: Delete?" in say(project, "now").err
    assert taken(project) == {"Send? yes"}


def test_an_edit_that_leaves_the_questions_keeps_their_answers(project):
    asking(project, '["Send?", "When?"]')
    say(project, "go")
    say(project, "yes")
    asking(project, '["Send?", "When?", "Where?"]')

    assert "waiting for an answer: Where?" in say(project, "now").err
    assert say(project, "here").status == 0
    assert taken(project) == {"Send? yes", "When? now", "Where? here"}


def test_a_question_that_varies_by_itself_takes_no_answer_and_the_log_says_why(project):
    asking(project, '[f"Go on with this job, {uuid.uuid4()}?"]')
    say(project, "go")

    again = say(project, "yes")

    assert (again.status, "such as a clock time, out of the question" in again.err) == (1, True)
    assert (project.folder / "log").read_text() == "start\nstart\n"


def test_a_caller_is_told_which_question_was_replaced(project):
    asking(project, '["Send the draft?"]')
    before = project.serve()
    paused = before.caller().send("go")
    before.kill()
    asking(project, '["Delete everything?"]')
    caller = project.serve().caller()

    again = caller.send("yes", task=paused)

    assert (state_of(again), words_of(again)) == ("input_required", "Delete everything?")
    replaced = paused["status"]["message"]["messageId"]
    assert again["status"]["message"]["metadata"] == {"fanflow.replaces": replaced}
    assert "asked" in answer_of(caller.send("no", task=paused))
    assert taken(project) == {"Delete everything? no"}


def test_an_answer_that_names_its_question_reaches_no_other(caller):
    paused = caller.send("ask:a ask:c attached")
    about = {"metadata": {"fanflow.inReplyTo": paused["status"]["message"]["messageId"]}}
    caller.call("SendMessage", message=message("first", task=paused) | about)

    with pytest.raises(RpcError, match="the run now asks something else"):
        caller.call("SendMessage", message=message("again", task=paused) | about)

    assert words_of(caller.get(paused)) == "What should a say?"
    assert "inReplyTo" not in answer_of(caller.send("second", task=paused))
