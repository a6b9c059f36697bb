"""Each mistake gives its own code, once, at its line; the nearest right graph gives none."""

import re
from pathlib import Path

import pytest

from tests.support.graph_files import TRIP, adding, codes, edited, problems, without

ROOT = Path(__file__).parents[2]
WRITER = "kind: llm, writes_state: [ideas]"


def branches(*names):
    return [
        ("[food, sights]", f"[food, sights, {', '.join(names)}]"),
        adding("nodes", *(f"{{id: {name}, {WRITER}}}" for name in names)),
        adding("edges", *(f"{{from: brief, to: {name}}}" for name in names)),
        adding("edges", *(f"{{from: {name}, to: draft}}" for name in names)),
    ]


def second_group(fork, join, *more_nodes):
    return [
        adding("parallel_groups", f"{{id: inner, branches: [x, y], join: {join}}}"),
        adding("nodes", f"{{id: x, {WRITER}}}", f"{{id: y, {WRITER}}}", *more_nodes),
        adding("edges", f"{{from: {fork}, to: x}}", f"{{from: {fork}, to: y}}"),
        adding("edges", f"{{from: x, to: {join}}}", f"{{from: y, to: {join}}}"),
    ]


def node(name, fields):
    return f"{{id: {name}, kind: llm", f"{{id: {name}, {fields}, kind: llm"


IN_A_ROW = [*second_group("draft", "z", "{id: z}"), ("draft, to: critic", "z, to: critic")]
NO_SCHEMA = (TRIP[TRIP.index("state_schema") : TRIP.index("defaults")], "")
NO_GROUP = ("  - {id: scouts, branches: [food, sights], join: draft}\n", "")
NO_BRIEF = without("{id: brief, kind: llm}", "{from: brief, to: food}", "{from: brief, to: sights}")
NO_LOOP = [("{from: redo, to: critic}", "{from: redo, to: finalize}")]
ISLAND = [adding("nodes", "{id: p}", "{id: q}"), adding("edges", "{from: p, to: q}")]
ROUND_THE_GROUP = [("redo, to: critic", "redo, to: food}\n  - {from: redo, to: sights")]
ASIDE = [adding("edges", "{from: brief, to: p}")]

# By code: the mistakes, each with the text of the line to blame, and then what is fine.
CASES = {
    "PARALLEL_BRANCH_LIMIT_EXCEEDED": (
        [
            (branches(*"abcdefg"), "id: scouts"),
            ([*branches("a"), ("ions: 2", "ions: 2, max_parallel_branches: 2")], "id: scouts"),
        ],
        [
            branches(*"abcdef"),
            [*branches(*"abcdefg"), ("ions: 2", "ions: 2, max_parallel_branches: 9")],
        ],
    ),
    "PARALLEL_TOO_FEW_BRANCHES": (
        [
            ([("[food, sights]", "[food]")], "id: scouts"),
            ([("[food, sights]", "[]")], "id: scouts"),
            ([("[food, sights]", "[food]"), *NO_BRIEF], "id: scouts"),
        ],
        [[]],
    ),
    "PARALLEL_NESTED_GROUP_FORBIDDEN": (
        [
            ([*second_group("brief", "draft"), ("sights]", "sights, inner]")], "id: scouts"),
            (
                [
                    *second_group("brief", "z", "{id: z}"),
                    adding("edges", "{from: brief, to: inner}", "{from: inner, to: draft}"),
                    ("sights]", "sights, inner]"),
                ],
                "id: scouts",
            ),
            (
                [*second_group("food", "z", "{id: z}"), ("food, to: draft", "z, to: draft")],
                "id: food",
            ),
            (
                [*second_group("brief", "z", "{id: z}"), adding("edges", "{from: z, to: critic}")],
                "id: scouts",
            ),
            ([("join: draft", "join: critic")], "id: scouts"),
            ([("join: draft", "join: finalize")], "id: scouts"),
            ([("food, to: draft", "food, to: sights")], "id: scouts"),
        ],
        [IN_A_ROW],
    ),
    "PARALLEL_JOIN_MULTIPLE": ([(second_group("brief", "draft"), "id: scouts")], [IN_A_ROW]),
    "PARALLEL_SIDE_EFFECT_FORBIDDEN": (
        [
            ([node("food", f"runner: {{mode: plan, force_tool: {tool}}}")], "id: food")
            for tool in ("file.write", "shell.exec", "shell_exec")
        ],
        [
            [node("draft", "runner: {mode: plan, force_tool: file.write}")],
            [node("food", "runner: {mode: plan, force_tool: web.search}")],
        ],
    ),
    "PARALLEL_STATE_SCHEMA_MISSING": (
        [([NO_SCHEMA], "parallel_groups")],
        [
            [
                NO_SCHEMA,
                NO_GROUP,
                *((each, "") for each in set(re.findall(r", \w+_state: \[.*?]", TRIP))),
            ]
        ],
    ),
    "PARALLEL_METADATA_DROPPED": (
        [([("food, kind: llm, writes_state: [ideas, idea_count]", "food")], "id: food")],
        [[(", writes_state: [plan]", "")]],
    ),
    "PARALLEL_FAN_OUT_MISSING": (
        [(without("{from: brief, to: sights}"), "id: sights")],
        [NO_BRIEF],
    ),
    "PARALLEL_FAN_IN_MISSING": (
        [
            (without("{from: sights, to: draft}"), "id: sights"),
            (
                [
                    ("sights, to: draft", "sights, to: brief"),
                    *ISLAND,
                    ("p, to: q", "p, to: q}\n  - {from: q, to: brief"),
                ],
                "id: sights",
            ),
        ],
        [
            [
                adding("nodes", "{id: rank}"),
                (
                    "{from: sights, to: draft}",
                    "{from: sights, to: rank}\n  - {from: rank, to: draft}",
                ),
            ]
        ],
    ),
    "PARALLEL_FINALIZE_BEFORE_JOIN": (
        [
            ([adding("edges", "{from: food, to: finalize}")], "id: food"),
            ([("food, to: draft", "food, to: finalize")], "id: food"),
            ([("food, to: draft", "food, to: critic")], "id: food"),
            ([adding("edges", "{from: brief, to: finalize}")], "brief, to: finalize"),
            ([*ISLAND, *ASIDE, adding("edges", "{from: q, to: finalize}")], "brief, to: p"),
        ],
        [
            [adding("edges", "{from: brief, to: draft}")],
            [*ISLAND, *ASIDE, adding("edges", "{from: q, to: draft}")],
        ],
    ),
    "PARALLEL_NONDETERMINISTIC_MERGE": (
        [
            ([("merge: append_list", f"merge: {each}_write")], "ideas:")
            for each in ("last", "first")
        ],
        [[("food, kind: llm, writes_state: [", "food, kind: llm, writes_state: [plan, ")]],
    ),
    "STATE_SCHEMA_MERGE_TYPE_MISMATCH": (
        [
            ([("type: list", "type: string")], "ideas:"),
            ([("type: integer", "type: float")], "idea_count:"),
            ([("string, merge: last_write", "dict, merge: concat_str")], "plan:"),
        ],
        [[("string, merge: last_write", "dict, merge: first_write")]],
    ),
    "UNKNOWN_STATE_KEY": (
        [([("[plan]", "[plans]")], "id: draft"), ([("[ideas]", "[idea]")], "id: draft")],
        [[("[ideas]", "[ideas, plan]")]],
    ),
    "HITL_GATING_VIOLATION": (
        [([node("brief", "runner: {force_tool: web.search}")], "id: brief")],
        [[node("brief", "runner: {mode: plan, force_tool: web.search}")]],
    ),
    "JUDGE_ROUTE_COVERAGE_ERROR": (
        [
            (without("{from: critic, to: redo, when: judge.route == again}"), "id: critic"),
            (without("{from: critic, to: finalize, when: judge.route == good}"), "id: critic"),
            ([("== again", "== agian")], "agian"),
            ([("[good, again]", "[good]")], "== again"),
            ([(", when: judge.route == again", "")], "critic, to: redo"),
            ([("redo, to: critic", "redo, to: critic, when: judge.route == x")], "== x"),
            (
                [adding("edges", "{from: critic, to: redo, when: judge.route == good}")],
                "to: finalize",
            ),
        ],
        [[(", judge: {route_values: [good, again]}", "")], [("== good", "==  'good'")]],
    ),
    "UNBOUNDED_CYCLE": (
        [
            ([("max_iterations: 2", "")], "from: redo"),
            ([adding("edges", "{from: draft, to: draft}")], "draft, to: draft"),
            (
                [adding("edges", "{from: redo, to: redo}"), ("max_iterations: 2", "")],
                "redo, to: redo",
            ),
        ],
        [NO_LOOP, [*NO_LOOP, ("max_iterations: 2", "")]],
    ),
    "NO_ENTRY_NODE": (
        [([("redo, to: critic", "redo, to: brief")], "edges:")],
        [[("redo, to: critic", "redo, to: draft")]],
    ),
    "MULTIPLE_ENTRY_NODES": (
        [
            ([adding("nodes", "{id: p}")], "id: brief"),
            ([adding("nodes", "{id: p}"), adding("edges", "{from: p, to: critic}")], "id: brief"),
            (NO_BRIEF[1:], "id: food"),
        ],
        [NO_BRIEF],
    ),
    "FINALIZE_UNREACHABLE": (
        [
            (without("{from: redo, to: critic}"), "id: redo"),
            ([("to: finalize", "to: redo")], "id: redo"),
            ([("to: finalize", "to: redo"), *ROUND_THE_GROUP], "id: redo"),
        ],
        [NO_LOOP],
    ),
    "UNREACHABLE_NODE": (
        [([*ISLAND, adding("edges", "{from: q, to: p}")], "id: p")],
        [[*ISLAND, adding("edges", "{from: q, to: brief}")]],
    ),
    "UNKNOWN_NODE": (
        [
            ([("to: sights", "to: sihgts")], "sihgts"),
            ([("to: sights", "to: zzz")], "zzz"),
            ([("from: sights", "from: sihgts")], "sihgts"),
            ([("from: sights", "from: zzz")], "zzz"),
            ([("from: brief, to: food", "from: breif, to: food")], "breif"),
            ([("to: redo", "to: rdo")], "rdo"),
            ([("from: critic, to: redo", "from: critc, to: redo")], "critc"),
            ([("to: finalize", "to: END")], "END"),
            ([("sights]", "sihgts]")], "sihgts"),
            ([("sights]", "sihgts]"), *NO_BRIEF], "sihgts"),
            ([("join: draft", "join: drfat")], "drfat"),
            ([adding("edges", "{from: finalize, to: redo}")], "from: finalize"),
        ],
        [[("sights", "sihgts")]],
    ),
    "DUPLICATE_NODE": (
        [
            ([adding("nodes", "{id: redo}")], "id: redo, kind"),
            ([adding("nodes", "{id: finalize}")], "id: finalize"),
        ],
        [[adding("edges", "{from: brief, to: food}")]],
    ),
    "INVALID_FILE": (
        [
            ([("ions: 2", "ions: two")], "two"),
            ([("ions: 2", "ions: true")], "true"),
            ([("ions: 2", "ions: 0")], "defaults"),
            ([("kind: judge", "kind: jugde")], "jugde"),
            ([("type: list", "type: array")], "array"),
            ([("[good, again]", "good")], "id: critic"),
            ([("judge.route == good", "__import__('os')")], "__import__"),
            (
                [("food, kind: llm, writes_state: [ideas, idea_count]", "food, writes_state: x")],
                "id: food",
            ),
            ([("{from: redo, to: critic}", "{from: redo}")], "from: redo"),
            ([("[food, sights]", "[food, sights, food]")], "id: scouts"),
            (
                [
                    ("[food, sights]", "[food, sights, draft]"),
                ],
                "id: scouts",
            ),
            ([("join: draft", "join: draft, require: most")], "most"),
            ([("plan", "output")], "output:"),
            ([node("brief", "timeout: -1")], "id: brief"),
            ([node("brief", "agent: 'demo:echo'")], "id: brief"),
            ([("brief, kind: llm", "brief, kind: python")], "id: brief"),
            ([("brief, kind: llm", "brief, kind: python, call: steps.py")], "id: brief"),
            ([node("brief", "runner: {mode: plna, force_tool: a}")], "id: brief"),
            (
                [node("brief", "runner: {mode: plan, force_tool: a.b, exclude_tools: [a.b]}")],
                "id: brief",
            ),
            ([*IN_A_ROW, ("id: inner", "id: scouts")], "join: draft"),
            *(
                ([("trip.md", name)], "artifact")
                for name in ("../a", "/a", "a/../../b", r"'..\a'", "'C:a'", "''", ".", "a/")
            ),
        ],
        [
            [("trip.md", "plans/trip..md")],
            [("join: draft", "join: draft, require: 1, timeout: .5")],
        ],
    ),
    "UNKNOWN_FIELD": (
        [([node("brief", "promt: hi")], "promt"), ([("description", "about")], "about")],
        [
            [("description", "x-about")],
            [("id: trip", "id: trip\ncheckpointer: sqlite\nversion: 1")],
        ],
    ),
}
WARNINGS = {"UNKNOWN_FIELD", "PARALLEL_NONDETERMINISTIC_MERGE"}


@pytest.mark.parametrize(
    ("code", "changes", "blamed"),
    [(code, *wrong) for code, (wrongs, _) in CASES.items() for wrong in wrongs],
)
def test_a_mistake_gives_one_problem_with_its_line_and_a_fix(code, changes, blamed):
    text = edited(TRIP, *changes)
    assert codes(text) == [code], problems(text)
    (problem,) = problems(text)
    assert blamed in text.splitlines()[int(problem.at.removeprefix("g.yaml:")) - 1]
    assert problem.hint
    assert problem.severity == ("warning" if code in WARNINGS else "error")


@pytest.mark.parametrize(
    ("code", "changes"), [(code, fine) for code, (_, fines) in CASES.items() for fine in fines]
)
def test_the_nearest_right_graph_has_no_problem(code, changes):
    assert problems(edited(TRIP, *changes)) == []


def test_nodes_may_share_an_artifact():
    changes = [node(name, "artifacts: {primary: a.md}") for name in ("food", "sights", "redo")]
    assert problems(edited(TRIP, *changes)) == []


def test_unrelated_mistakes_are_reported_together_in_the_order_of_their_lines():
    text = edited(
        TRIP,
        ("type: integer", "type: float"),
        node("brief", "retries: many, promt: hi"),
        node("food", "runner: {force_tool: shell.exec}"),
        *without("{from: sights, to: draft}"),
        ("to: finalize", "to: finalise"),
        ("max_iterations: 2", ""),
    )
    assert codes(text) == [
        "STATE_SCHEMA_MERGE_TYPE_MISMATCH",
        "INVALID_FILE",
        "UNKNOWN_FIELD",
        "HITL_GATING_VIOLATION",
        "PARALLEL_SIDE_EFFECT_FORBIDDEN",
        "PARALLEL_FAN_IN_MISSING",
        "UNKNOWN_NODE",
        "UNBOUNDED_CYCLE",
    ]


def test_a_faulty_state_key_does_not_hide_the_faults_of_the_others():
    text = edited(TRIP, ("type: list", "type: array"), ("type: integer", "type: float"))
    assert codes(text) == ["INVALID_FILE", "STATE_SCHEMA_MERGE_TYPE_MISMATCH"]


@pytest.mark.parametrize(
    ("change", "hint"),
    [
        (("to: food", "to: [food, sights]"), "write an edge for each"),
        (("from: food", "from: [food, sights]"), "write an edge for each"),
        (adding("edges", "{from: START, to: brief}"), "drop the edge"),
    ],
)
def test_an_edge_written_as_in_python_is_told_how_files_do_it(change, hint):
    (problem,) = problems(edited(TRIP, change))
    assert problem.hint.startswith(hint)


def test_a_join_that_no_branch_reaches_is_not_also_a_second_entry():
    text = edited(TRIP, *without("{from: food, to: draft}", "{from: sights, to: draft}"))
    assert codes(text) == ["PARALLEL_FAN_IN_MISSING"] * 2


@pytest.mark.parametrize(
    ("change", "message", "hint"),
    [
        (("to: redo", "to: rdo"), 'an edge leads to "rdo", and there is no such node', "redo"),
        (("to: finalize", "to: END"), 'an edge leads to "END"', "finalize"),
        (("[plan]", "[plans]"), 'node "draft" writes "plans"', "plan"),
        (
            ("route_values", "route_vales"),
            '`judge` of node "critic" has the unknown',
            "route_values",
        ),
        (("merge: sum_int", "merg: sum_int"), "`state_schema.idea_count` has the unknown", "merge"),
        (("kind: judge", "kind: Judge"), '`kind` of node "critic" must be one of llm,', "judge"),
    ],
)
def test_a_misspelt_name_suggests_the_near_one(change, message, hint):
    problem = next(each for each in problems(edited(TRIP, change)) if message in each.message)
    assert problem.hint == f'did you mean "{hint}"?'


def test_every_code_of_graphs_and_graph_files_is_in_the_manual():
    parts = ("graph", "engine", "graphfile")
    sources = [path for part in parts for path in ROOT.glob(f"src/fanflow/{part}/**/*.py")]
    text = "".join(path.read_text(encoding="utf-8") for path in sources)
    raised = set(re.findall(r'(?:code ?= ?|Problem\(\s*)"([A-Z_]+)"', text))
    manual = (ROOT / "docs" / "codes.md").read_text(encoding="utf-8")
    assert {"PARALLEL_OUTPUT_WRITE", "ITERATION_LIMIT", "NOT_APPROVED"} <= raised
    assert {*raised, *CASES} - set(re.findall(r"`([A-Z_]+)`", manual)) == set()


def test_the_graphs_in_the_manual_are_valid():
    page = (ROOT / "docs" / "graph-files.md").read_text(encoding="utf-8")
    graphs = re.findall(r"```yaml\n(.*?)```", page, flags=re.DOTALL)
    assert graphs
    assert [each for graph in graphs for each in problems(graph)] == []
