import traceback

from fanflow import FlowError


def test_an_error_gives_its_place_and_next_step_in_print_and_in_a_traceback():
    error = FlowError("it broke", code="BROKE", hint="mend it", at="app/graph.py:3")
    rest = "it broke\n  at app/graph.py:3\n  help: mend it"
    assert str(error) == "it broke"
    assert str(error.problems[0]) == f"error BROKE: {rest}"
    assert "".join(traceback.format_exception(error)) == f"fanflow.FlowError: {rest}\n"
