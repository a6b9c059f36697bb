import inspect
import subprocess
import sys
from functools import partial

import pytest
from langchain_core.runnables import RunnableLambda

from fanflow import (
    END,
    START,
    FlowError,
    GraphBuilder,
    InvalidGraph,
    Join,
    branch_results,
    chain,
    merge_results,
)
from tests.support.graphs import fan, logs, wired

NESTED = "PARALLEL_NESTED_GROUP_FORBIDDEN"


def problems(builder, **options):
    try:
        builder.build(**options)
    except InvalidGraph as error:
        assert all(each.hint and each.at for each in error.problems)
        return error.problems
    return ()


def codes(builder, **options):
    return [problem.code for problem in problems(builder, **options)]


def pick(state):
    return "a"


@pytest.mark.parametrize(
    ("paths", "code"),
    [
        ("a b END", "NO_ENTRY_NODE"),
        ("START a b", "FINALIZE_UNREACHABLE"),
        ("START a END, START b b2", "FINALIZE_UNREACHABLE"),
        ("START x j k, START y j", "FINALIZE_UNREACHABLE"),
        ("START a END, b c END", "UNREACHABLE_NODE"),
        ("START a END, b", "UNREACHABLE_NODE"),
        ("START a END, b c b", "UNREACHABLE_NODE"),
        ("START x j END, START y j, z j", "PARALLEL_FAN_OUT_MISSING"),
        ("START x j END, y y2 j", "PARALLEL_FAN_OUT_MISSING"),
        ("START x j END, START y j, START z", "PARALLEL_FAN_IN_MISSING"),
        ("START x j END, START y y2", "PARALLEL_FAN_IN_MISSING"),
        ("START x j END, START y END", "PARALLEL_FINALIZE_BEFORE_JOIN"),
        ("START x k END, START y k, START z END", "PARALLEL_FINALIZE_BEFORE_JOIN"),
        ("START x j last END, START y j, START z last", "PARALLEL_FINALIZE_BEFORE_JOIN"),
        ("START p x j END, p y j, p END", "PARALLEL_FINALIZE_BEFORE_JOIN"),
        ("START x a j END, x b j, START y j", NESTED),
        ("START x a k j END, x b k, START y j", NESTED),
        ("START x k j END, START y k, START z j", NESTED),
    ],
)
def test_one_mistake_is_one_problem(paths, code):
    assert codes(wired(paths)) == [code]


def test_a_branch_with_an_extra_edge_to_the_end_ends_early():
    assert codes(wired("START x j END, START y j, y END")) == ["PARALLEL_FINALIZE_BEFORE_JOIN"]


def test_a_routed_branch_may_not_skip_the_join():
    builder = wired("START x j END, START y").conditional_edge("y", pick, {"a": "j", "b": END})
    assert codes(builder) == ["PARALLEL_FINALIZE_BEFORE_JOIN"]


def test_a_choice_may_leave_for_the_end_or_a_fan_out():
    builder = wired("START c, p x j END, p y j")
    assert codes(builder.conditional_edge("c", pick, {"a": "p", "b": END, "c": "j"})) == []


def test_a_routed_fan_out_may_not_nest():
    builder = wired("x a j END, x b j, y j").conditional_edge(START, pick, ["x", "y"])
    assert codes(builder) == [NESTED]


def test_items_may_not_fan_out_again():
    builder = wired("w, v j END").fan_out(START, list, "w").fan_out("w", list, "v")
    assert codes(builder) == [NESTED]


@pytest.mark.parametrize(
    ("paths", "worker"), [("START p", END), ("START p, j END", "j"), ("START p w j END", "w")]
)
def test_items_need_a_worker_of_their_own(paths, worker):
    assert codes(wired(paths).fan_out("p", list, worker)) == ["INVALID_ARGUMENT"]


def test_two_fan_outs_may_not_share_a_join():
    builder = wired("p a j END, p b j, q c j, q d j").conditional_edge(START, pick, ["p", "q"])
    assert codes(builder) == ["PARALLEL_JOIN_MULTIPLE"]


def test_a_loop_goes_back_to_the_fork_from_the_join_and_no_other_way():
    def looped(source, target):
        builder = wired("START p x j, p y" + (" j" if source == "j" else ", j END"))
        onward = END if source == "j" else "j"
        return codes(builder.conditional_edge(source, pick, [target, onward]), max_iterations=2)

    assert looped("j", "p") == []
    assert looped("j", "x") == ["PARALLEL_FAN_OUT_MISSING"]
    assert looped("y", "p") == ["PARALLEL_FAN_IN_MISSING"]


@pytest.mark.parametrize("paths", ["START a a, a b END", "START a a, a x j END, a y j"])
def test_a_fork_may_not_be_its_own_branch(paths):
    assert codes(wired(paths), max_iterations=2) == ["PARALLEL_FAN_IN_MISSING"]


def test_a_loop_needs_a_bound_and_a_way_out():
    builder = wired("START a b").conditional_edge("b", pick, ["a", END])
    assert codes(builder) == ["UNBOUNDED_CYCLE"]
    assert codes(builder, max_iterations=0) == ["INVALID_ARGUMENT"]
    assert codes(wired("START a b a"), max_iterations=2) == ["FINALIZE_UNREACHABLE"]


def test_a_join_needs_a_fan_out():
    assert codes(wired("START j END", join=Join())) == ["PARALLEL_FAN_OUT_MISSING"]
    late = wired("START x k j END, START y k", join=Join(require=1))
    assert codes(late) == ["PARALLEL_FAN_OUT_MISSING"]


@pytest.mark.parametrize(
    ("source", "target", "hint"),
    [
        ("docs", "merg", 'did you mean "merge"?'),
        ("doc", "merge", 'did you mean "docs"?'),
        (START, "dcs", 'did you mean "docs"?'),
        ("START", "docs", "did you mean START?"),
        ("merge", "END", "did you mean END?"),
    ],
)
def test_a_misspelt_name_is_one_problem(source, target, hint):
    edges = [(START, "web"), (START, "docs"), ("web", "merge"), ("docs", "merge"), ("merge", END)]
    meant = {"merg": "merge", "doc": "docs", "dcs": "docs", "START": START, "END": END}
    edges.remove((meant.get(source, source), meant.get(target, target)))
    builder = GraphBuilder().node("web", logs("")).node("docs", logs(""))
    builder.node("merge", logs(""), node_kind="merge", join=Join(require=1))
    for edge in [*edges, (source, target)]:
        builder.edge(*edge)
    assert [(each.code, each.hint) for each in problems(builder)] == [("UNKNOWN_NODE", hint)]


def test_all_problems_come_at_once_each_with_its_line():
    line = inspect.currentframe().f_lineno
    builder = (
        GraphBuilder()
        .node("a", logs("a"))
        .node("a", logs("a"))
        .node("b", logs("b"), side_effects=True)
        .node("lost", logs("lost"))
        .edge(START, "a")
        .edge(START, "b")
        .edge(["a", "b"], END)
        .edge("zzz", END)
    )
    assert [(each.code, each.at) for each in problems(builder)] == [
        (code, f"tests/graph/test_checks.py:{line + offset}")
        for code, offset in [
            ("DUPLICATE_NODE", 4),
            ("UNKNOWN_NODE", 10),
            ("UNREACHABLE_NODE", 6),
            ("PARALLEL_SIDE_EFFECT_FORBIDDEN", 5),
        ]
    ]


def test_side_effects_are_fine_outside_a_branch():
    effects = {name: {"side_effects": True} for name in "pj"}
    assert codes(fan(x=logs("x"), y=logs("y"), options=effects)) == []


async def returns_output(state, unused=None):
    if state:
        return {"log": [], "output": {}}
    return None


def returns_a_merge(state):
    return merge_results(branch_results(state))


class ReturnsOutput:
    def __call__(self, state):
        return dict(output={})  # noqa: C408


def only_reads_output(state):
    def helper():
        return {"output": 1}

    return {"note": str(state["output"]), "log": [helper()]}


@pytest.mark.parametrize(
    "node",
    [
        returns_output,
        returns_a_merge,
        ReturnsOutput(),
        partial(returns_output, unused=1),
        chain(logs("x"), returns_output),
        lambda state: {"output": 1},
    ],
)
def test_a_branch_may_not_plainly_return_output(node):
    assert codes(fan(x=node, y=logs("y"))) == ["PARALLEL_OUTPUT_WRITE"]
    assert codes(fan(x=only_reads_output, y=logs("y"), j=node)) == []


def test_lambdas_on_one_line_are_told_apart():
    assert (
        codes(fan(x=lambda s: {"note": s["output"]}, y=logs(""), j=lambda s: {"output": 1})) == []
    )


@pytest.mark.parametrize(
    ("name", "node", "options", "said"),
    [
        ("a:b", logs(""), {}, "cannot have that name"),
        ("a", logs(""), {"node_kind": "merg"}, "node_kind='merg'"),
        ("a", logs(""), {"timeout": -1}, "timeout=-1"),
        ("a", logs(""), {"retries": 1.5}, "retries=1.5"),
        ("a", logs(""), {"weight": "high"}, "weight='high'"),
        ("a", {"log": []}, {}, "a dict, not a function"),
        ("a", lambda: None, {}, "the state alone"),
        ("a", chain(), {}, "no steps"),
    ],
)
def test_bad_arguments_are_problems_too(name, node, options, said):
    builder = GraphBuilder().node(name, node, **options).edge(START, name).edge(name, END)
    [problem] = problems(builder)
    assert (problem.code, said in problem.message) == ("INVALID_ARGUMENT", True)


@pytest.mark.parametrize(
    ("node", "fix"), [(GraphBuilder(), "build"), (RunnableLambda(pick), "ainvoke"), ({}, "itself")]
)
def test_what_is_no_function_gets_a_fix_that_fits(node, fix):
    [problem] = problems(GraphBuilder().node("a", node).edge(START, "a").edge("a", END))
    assert fix in problem.hint


def test_a_function_in_place_of_a_name_is_refused():
    with pytest.raises(FlowError, match="must be a string, not a function"):
        GraphBuilder().edge(START, pick)


def test_the_model_and_its_checks_do_not_import_langgraph():
    code = (
        "import sys, fanflow.graph.checks.all, fanflow.graph.drawing.text;"
        "import fanflow.graph.drawing.mermaid;"
        "print([name for name in sys.modules if name.startswith(('langgraph', 'langchain'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
