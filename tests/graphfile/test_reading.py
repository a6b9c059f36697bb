"""Files as people type and save them, and files that are past a limit."""

import re
import sys

import pytest
import yaml

from fanflow.errors import InvalidGraph
from fanflow.graphfile.format.compiled import compiled_text
from fanflow.graphfile.read import read_file, read_text
from tests.support.graph_files import TRIP, codes, edited, one_node, problems

ANCHORED = edited(
    TRIP,
    ("nodes:", "x-scout: &scout {kind: llm, writes_state: &keys [ideas, idea_count]}\nnodes:"),
    ("food, kind: llm, writes_state: [ideas, idea_count]", "food, <<: *scout"),
    ("sights, kind: llm, writes_state: [ideas, idea_count]", "sights, writes_state: *keys"),
)
SAME_AS_TRIP = {
    "bom": f"\ufeff{TRIP}",
    "crlf": TRIP.replace("\n", "\r\n"),
    "comments": "# 주말 여행\n" + TRIP.replace("\n", "  # 설명 🙂\n"),
    "block style": yaml.safe_dump(yaml.safe_load(TRIP), sort_keys=False),
    "flow style": yaml.safe_dump(yaml.safe_load(TRIP), sort_keys=False, default_flow_style=True),
    "anchors": ANCHORED,
    "bare true": edited(TRIP, ("to: food}", "to: food, when: true}")),
    "quoted true": edited(TRIP, ("to: food}", 'to: food, when: "True"}')),
    "empty sections": edited(TRIP, ("{id: redo, ", "{id: redo, runner: , reads_state: ~, ")),
    "markers": f"---\n{TRIP}...\n",
    "trailing marker": f"{TRIP}---\n",
    "no last newline": TRIP.rstrip(),
}


def normal(text):
    return compiled_text(read_text(text, "g.yaml").outline.file)


@pytest.mark.parametrize("style", SAME_AS_TRIP)
def test_a_file_as_people_type_it_reads_as_the_clean_one(tmp_path, style):
    path = tmp_path / "g.yaml"
    path.write_bytes(SAME_AS_TRIP[style].encode())
    reading = read_file(path)
    assert reading.warnings == []
    assert compiled_text(reading.outline.file) == normal(TRIP)


def test_optional_sections_may_be_left_empty():
    empty = "state_schema:\ndefaults:\nparallel_groups:\nfinalize:"
    assert normal(one_node(top=empty)) == normal(one_node())


@pytest.mark.parametrize("name", ["no", "on", "010", "1.10", "2024-01-01", "맛집 조사", "'null'"])
def test_a_name_stays_as_it_was_typed(name):
    file = read_text(edited(TRIP, ("food", name), ("good", "yes")), "g.yaml").outline.file
    assert file.nodes[1].id == file.parallel_groups[0].branches[0] == name.strip("'")
    assert file.nodes[4].judge.route_values == ["yes", "again"]


def test_a_node_overrides_what_it_merges_in_and_the_first_merged_wins():
    top = "x-a: &a {retries: 1, weight: 1}\nx-b: &b {retries: 2, timeout: 2}"
    node = read_text(one_node("weight: 3, <<: [*a, *b]", top), "g.yaml").outline.file.nodes[0]
    assert (node.retries, node.timeout, node.weight) == (1, 2, 3)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (edited(TRIP, ("  - {id: food", "\t- {id: food")), 12, "indented with a tab"),
        (edited(TRIP, ("  plan:", "  \tplan:")), 6, "indented with a tab"),
        (edited(TRIP, ("  plan:", "  ideas:")), 6, '"ideas" is repeated, from line 4'),
        (edited(TRIP, ("Plan a weekend", "Plan: a weekend")), 2, "not valid YAML"),
        (edited(TRIP, ("trip.md}", "trip.md")), 26, "not valid YAML"),
        (edited(TRIP, ("[plan]", "[[plan]]")), 14, 'an item in `writes_state` of node "draft"'),
        (edited(TRIP, ("{id: redo, kind: llm}", "redo")), 16, "node 6 must be a mapping"),
        (edited(TRIP, ("id: trip\n", "")), 1, "the graph has no `id`"),
        (edited(TRIP, ("Plan a", "!!python/name:os.system")), 2, "tag"),
        (edited(TRIP, ("Plan a weekend away", "*nowhere")), 2, "*nowhere"),
        (edited(TRIP, ("Plan a weekend away", "&self [*self]")), 2, "*self"),
        (edited(TRIP, ("Plan a weekend away", "{{title}}")), 2, "plain text"),
        (edited(TRIP, ("weekend", "주말\0")), 2, "U+0000"),
        (edited(TRIP, ("{id: redo,", "{<<: text, id: redo,")), 16, "<< needs a mapping"),
        (f"{TRIP}---\n{TRIP}", 28, "second YAML document"),
        ("id: a\nnodes: []\nedges: []", 2, "no nodes"),
        ("# nothing\n", 1, "empty"),
        (edited(TRIP, ("id: trip", "id:\xa0trip")), 1, "no-break space"),
        (edited(TRIP, ("description: ", "description:\xa0")), 2, "no-break space"),
        (edited(TRIP, ("  plan:", "\xa0\xa0plan:")), 6, "no-break space"),
        (edited(TRIP, ("artifact: ", "artifact:\xa0")), 26, "no-break space"),
        (f"```yaml\n{TRIP}```\n", 1, "Markdown fence"),
        ("- a", 1, "holds a list"),
    ],
    ids=lambda value: "" if "\n" in str(value) else None,
)
def test_a_file_that_cannot_be_read_gets_its_line_and_the_cause(text, line, words):
    (problem,) = problems(text)
    assert (problem.code, problem.at) == ("INVALID_FILE", f"g.yaml:{line}")
    assert words in problem.message


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (TRIP.replace("weekend", "주말").encode("cp949"), "not UTF-8"),
        (TRIP.encode("utf-16"), "not UTF-8"),
        (TRIP.encode() + b"#" * 2**20, "over 1 MiB"),
        (None, "No such file"),
    ],
    ids=["cp949", "utf-16", "large", "missing"],
)
def test_a_file_that_cannot_be_opened_says_why(tmp_path, content, words):
    if content:
        (tmp_path / "g.yaml").write_bytes(content)
    with pytest.raises(InvalidGraph, match=words):
        read_file(tmp_path / "g.yaml")


def in_a_row(count):
    nodes = "".join(f"- {{id: n{n}}}\n" for n in range(count))
    edges = "".join(f"- {{from: n{n}, to: n{n + 1}}}\n" for n in range(count - 1))
    return f"id: row\nnodes:\n{nodes}edges:\n{edges}- {{from: n{count - 1}, to: finalize}}\n"


def doubling(first, step):
    rest = (f"x-{n}: &a{n} {step.replace('@', f'*a{n - 1}')}" for n in range(1, 60))
    return one_node(top="\n".join([f"x-0: &a0 {first}", *rest]))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (in_a_row(1001), "1,001 nodes"),
        (
            one_node(
                top=f"parallel_groups: [&g {{id: g, branches: [a, b], join: j}}{', *g' * 500}]"
            ),
            "1,002 branches",
        ),
        (doubling("x", "[@, @]"), "expands"),
        (doubling("{a: b}", "{<<: [@, @]}"), "expands"),
        (doubling("x" * 500_000, "[@, @]"), "expands"),
        (doubling("x", "[@]"), "levels deep"),
        ("id: " + "[" * 100, "levels deep"),
        ("id: " + "[" * 500_000, "levels deep|nesting depth"),
    ],
    ids=[
        "nodes",
        "branches",
        "aliases",
        "merges",
        "long text",
        "nested aliases",
        "brackets",
        "many brackets",
    ],
)
def test_a_file_past_a_limit_is_refused(text, words):
    (problem,) = problems(text)
    assert problem.code == "INVALID_FILE"
    assert re.search(words, problem.message)


def test_a_thousand_nodes_are_allowed():
    assert codes(in_a_row(1000)) == []


def groups_and_judges(count):
    stage = """
        - {id: a#, writes_state: [k]}\n- {id: b#, writes_state: [k]}\n- {id: j#}
        - {id: c#, kind: judge}\n- {id: f@}|
        - {from: f#, to: a#}\n- {from: f#, to: b#}\n- {from: a#, to: j#}\n- {from: b#, to: j#}
        - {from: j#, to: c#}\n- {from: c#, to: j#, when: judge.route == no}
        - {from: c#, to: f@, when: judge.route == yes}|
        - {id: g#, branches: [a#, b#], join: j#}""".replace(" " * 8, "")
    stages = [stage.replace("#", str(n)).replace("@", str(n + 1)).split("|") for n in range(count)]
    nodes, edges, groups = map("".join, zip(*stages, strict=True))
    return (
        "id: g\ndefaults: {max_iterations: 2}\nstate_schema: {k: {type: list, merge: append_list}}"
        f"\nnodes:\n- id: f0{nodes}\nparallel_groups:{groups}"
        f"\nedges:{edges}\n- {{from: f{count}, to: finalize}}"
    )


def judges_in_a_row(count):
    text = in_a_row(count).replace("}\n", ", kind: judge}\n", count)
    nodes, edges = text.split("edges:")
    return f"{nodes}edges:{edges.replace('}', ', when: judge.route == on}')}"


def steps_to_validate(text):
    steps = 0

    def count(*_):
        nonlocal steps
        steps += 1

    sys.setprofile(count)
    try:
        assert codes(text) == []
    finally:
        sys.setprofile(None)
    return steps


@pytest.mark.parametrize(
    ("shape", "size"), [(in_a_row, 40), (groups_and_judges, 8), (judges_in_a_row, 40)]
)
def test_validating_is_linear_in_the_size_of_the_file(shape, size):
    assert steps_to_validate(shape(size * 5)) < 5.5 * steps_to_validate(shape(size))
