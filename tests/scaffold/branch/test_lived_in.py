"""Python projects as people leave them."""

import ast
import re

import pytest

from fanflow.scaffold.record import RECORD
from tests.support.branches import (
    CONFIG,
    GRAPH,
    NODES,
    add,
    branch,
    listed,
    merged,
    new_project,
    refusal,
    remove,
    rewrite,
    run,
    text_of,
)
from tests.support.projects import edit, files_in

ALL = (GRAPH, NODES, CONFIG)
BOTH = ["agent_a", "agent_b"]
EDGES_IN = '.edge("agent_a", "merge")\n        .edge("agent_b", "merge")'
ROUTER = '.conditional_edge(START, lambda state: ["agent_a", "agent_b", "web"], {})'
EDGES_OUT = '.edge(START, "agent_a")\n        .edge(START, "agent_b")'


def swap(*pairs):
    def change(text):
        for old, new in zip(pairs[::2], pairs[1::2], strict=True):
            assert old in text
            text = text.replace(old, new)
        return text

    return change


def each_file(change):
    return dict.fromkeys(ALL, change)


def mixed_endings(text):
    lines = text.splitlines()
    return "".join(line + ("\r\n" if number % 2 else "\n") for number, line in enumerate(lines))


HABITS = {
    "comments": each_file(lambda text: re.sub(r'(?m)([),]|[^"]")$', r"\1  # 한국어, 😀", text)),
    "crlf and a bom": each_file(lambda text: "\ufeff" + text.replace("\n", "\r\n")),
    "mixed endings": each_file(mixed_endings),
    "no last newline": each_file(str.rstrip),
    "single quotes": each_file(swap('"', "'")),
    "tabs": {GRAPH: swap("    ", "\t"), NODES: swap("    ", "\t")},
    "all on one line": each_file(lambda text: ast.unparse(ast.parse(text))),
    "no docstrings": each_file(lambda text: re.sub(r'(?s)\A""".*?"""\n\n', "", text)),
    "calls that share lines": {GRAPH: swap(")\n        .edge(", ").edge(")},
    "backslashes": {
        GRAPH: lambda text: (
            re.sub(r"\n(?= +\.)", " \\\\\n", text)
            .replace("return (\n        ", "return ")
            .removesuffix("    )\n")
        )
    },
    "a renamed merge": {GRAPH: swap('"merge"', '"모으기"', 'kind="모으기"', 'kind="merge"')},
    "a merge named by a constant": {
        GRAPH: swap('"merge"', "LAST", "kind=LAST", 'kind="merge"', "\ndef", 'LAST = "m"\ndef')
    },
    "a list edge": {GRAPH: swap(EDGES_IN, '.edge(["agent_a", "agent_b"], "merge")')},
    "keywords": {GRAPH: swap('(START, "agent_b")', '(target="agent_b", source=START)')},
    "a variable": {GRAPH: swap("return (", "graph = (", "    )\n", "    )\n    return graph\n")},
    "other imports": {
        GRAPH: swap(
            *("from app import nodes", "from .nodes import agent_a_node\nfrom . import nodes as n"),
            *("nodes.agent_a", "agent_a", " nodes.", " n."),
        )
    },
    "a node before the fork": {
        GRAPH: swap(
            *("(START,", '("prepare",'),
            *(".build()", '.node("prepare", lambda state: {}).edge(START, "prepare").build()'),
        )
    },
    "a longer branch": {
        GRAPH: swap(
            '.edge("agent_b", "merge")',
            '.node("check", lambda state: {}).edge("agent_b", "check").edge("check", "merge")',
        )
    },
    "another graph in the file": {
        GRAPH: swap(
            "    return (",
            '    inner = GraphBuilder().node("x", nodes.business_logic).edge(START, "x")\n'
            '    inner = inner.edge("x", END).build()\n    return (',
        )
    },
    "a comment that closes a function": {
        NODES: swap('"agent_b", reply)\n', '"agent_b", reply)\n\n    # More to do.\n')
    },
    "a late import": {CONFIG: lambda text: f"{text}from fanflow import Agent\nX = Agent('x')\n"},
}


@pytest.mark.parametrize(
    "habits",
    [
        "a renamed merge, a node before the fork, comments, crlf and a bom",
        "a merge named by a constant, keywords, single quotes, mixed endings",
        "a list edge, a variable, no docstrings, tabs, no last newline",
        "a longer branch, other imports, calls that share lines, a comment that closes a function",
        "another graph in the file, a late import, all on one line",
        "backslashes",
    ],
)
def test_add_only_inserts_and_remove_undoes_it(project, habits):
    for habit in habits.split(", "):
        for path, change in HABITS[habit].items():
            rewrite(project, path, change)
    before = files_in(project)

    add(project, "web", "--provider", "openai")

    for path in ALL:
        after = iter((project / path).read_bytes())
        assert all(byte in after for byte in before[path])
    assert merged(project) == [*BOTH, "web"]
    remove(project, "web")
    assert files_in(project) == before


@pytest.mark.parametrize("habit", ["a list edge", "other imports", "backslashes"])
def test_a_branch_that_the_user_rewired_can_be_removed(project, habit):
    rewrite(project, GRAPH, HABITS[habit][GRAPH])
    add(project, "web")

    remove(project, "agent_a")

    assert merged(project) == ["agent_b", "web"]
    assert "agent_a" not in "".join(text_of(project, path) for path in ALL)


def test_new_lines_end_as_the_others_do_and_comments_stay_on_theirs(project):
    edit(project / GRAPH, '(START, "agent_b")', '(START, "agent_b")  # 둘째')
    rewrite(project, GRAPH, swap("\n", "\r\n", "    ", "  "))

    add(project, "web")

    assert '(START, "agent_b")  # 둘째\r\n    .edge(START, "web")\r\n' in text_of(project, GRAPH)


@pytest.mark.parametrize(
    ("targets", "grown"),
    [
        ('["agent_a", "agent_b"]', '["agent_a", "agent_b", "web"]'),
        ('(\n  "agent_a",  # A\n  "agent_b"  # B\n)', '"agent_b",  # B\n  "web"\n)'),
        ('{"agent_a": "agent_a", "agent_b": "agent_b"}', '"agent_b", "web": "web"}'),
    ],
)
def test_a_router_gains_a_target_however_they_are_listed(project, targets, grown):
    edit(project / GRAPH, EDGES_OUT, ROUTER.format(targets))
    before = files_in(project)

    assert '"web" runs only when the router returns it' in add(project, "web")

    assert grown in text_of(project, GRAPH)
    assert merged(project) == [*BOTH, "web"]
    assert 'app/graph.py:15 still names "web"' in remove(project, "web")
    assert files_in(project) == before


@pytest.mark.parametrize("targets", ["[*config.ROUTES]", "list(config.ROUTES.keys())"])
def test_the_routes_are_found_however_their_keys_are_taken(tmp_path, targets):
    project = new_project(tmp_path, "route")
    edit(project / GRAPH, "list(config.ROUTES)", targets)

    add(project, "web")

    assert '    "web": ["web"],\n}' in text_of(project, CONFIG)


def test_a_list_that_the_router_and_the_join_share_grows_once(project):
    edit(project / GRAPH, EDGES_OUT, ROUTER.format("ALL"))
    rewrite(project, GRAPH, swap(EDGES_IN, '.edge(ALL, "merge")', "\ndef", f"ALL = {BOTH}\ndef"))

    add(project, "web")

    assert '.edge("web"' not in text_of(project, GRAPH)
    assert merged(project) == [*BOTH, "web"]


@pytest.fixture
def two_fan_outs(project):
    second = (
        '.node("x", create_registry_node("demo:echo", source="x"))\n'
        '.node("y", lambda state: {})\n'
        '.node("final", nodes.merge_node, node_kind="merge")\n'
        '.edge("merge", "x").edge("merge", "y").edge(["x", "y"], "final")\n'
        '.edge("final", "business_logic")'
    )
    imports = ("Settings\n", "Settings, create_registry_node\n")
    rewrite(project, GRAPH, swap('.edge("merge", "business_logic")', second, *imports))
    return project


def test_with_several_fan_outs_join_chooses(two_fan_outs):
    project, record = two_fan_outs, text_of(two_fan_outs, RECORD)
    assert "--join merge or --join final" in refusal(project, "add", "z", "-y", status=2)
    assert 'mean "final"' in refusal(project, "add", "z", "-y", "--join", "finl", status=2)

    add(project, "z", "--join", "final")

    assert merged(project) == ["x", "y", "z"]
    assert text_of(project, RECORD) == record
    assert branch(project, "list").splitlines()[1:] == [
        "agent_b  demo:keywords  -> merge",
        "x        demo:echo      -> final",
        "y        its own code   -> final",
        "z        demo:stats     -> final",
    ]


def test_a_hand_added_branch_can_be_removed(two_fan_outs):
    add(two_fan_outs, "z", "--join", "final")
    remove(two_fan_outs, "x")

    assert "create_registry_node" not in text_of(two_fan_outs, GRAPH)
    assert merged(two_fan_outs) == ["y", "z"]


def test_a_step_goes_after_the_last_agent_and_before_the_users_own_nodes(tmp_path):
    project = new_project(tmp_path, "sequential")
    own = "'tidy')  # Mine.\n.node('tidy', lambda state: {}).edge('tidy', 'business_logic')"
    edit(project / GRAPH, '"agent_b", "business_logic")', f'"agent_b", {own}')
    rewrite(project, GRAPH, swap(', node_kind="registry_node"', ""))
    polish = '    await call_agent("demo:echo", "")\n    output = {'
    rewrite(project, NODES, swap("def business", "async def business", "    output = {", polish))
    before = files_in(project)

    add(project, "web")

    assert run(project)[1] == [*BOTH, "web", "business_logic"]
    assert ".edge(\"web\", 'tidy')" in text_of(project, GRAPH)
    remove(project, "web")
    assert files_in(project) == before


def test_a_merge_that_takes_branches_by_name_is_pointed_out(project):
    edit(project / NODES, "branch_results(state))", 'pick(state, "agent_a", "agent_b"))')
    assert 'takes branches by name: check that it takes "web"' in add(project, "web")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("WEB_ID, build_agent_context(state),", 'WEB_ID, "my own question",'),
        ('"web", reply)\n', '"web", reply)  # Mine.\n'),
        ('"web", reply)\n', '"web", reply)\n    # Mine.\n'),
        ("async def web_node", "# Mine.\nasync def web_node"),
        ("async def web_node", "@(lambda function: function)\nasync def web_node"),
    ],
)
def test_an_edited_function_is_kept_with_all_that_it_needs(project, old, new):
    add(project, "web")
    edit(project / NODES, old, new)
    kept = [text_of(project, path) for path in (NODES, CONFIG)]

    assert "kept `web_node` in app/nodes.py, as you have edited it" in remove(project, "web")

    assert [text_of(project, path) for path in (NODES, CONFIG)] == kept
    assert listed(project) == BOTH
    assert "`WEB_ID` is already defined" in refusal(project, "add", "web", "-y")


def test_a_renamed_node_goes_with_the_code_that_it_was_given(project):
    before = [text_of(project, path) for path in (*ALL, "pyproject.toml")]
    add(project, "web", "--provider", "openai")
    rewrite(project, GRAPH, swap('"web"', '"Web search"'))

    assert "kept" not in remove(project, "Web search")
    assert [text_of(project, path) for path in (*ALL, "pyproject.toml")] == before


def test_a_function_is_found_in_a_package(project):
    add(project, "web")
    (project / "app/nodes").mkdir()
    moved = (project / NODES).rename(project / "app/nodes/__init__.py")
    edit(moved, '"web", reply)', '"web", reply)  # Mine.')

    assert "web      demo:stats" in branch(project, "list")
    assert "kept `web_node` in app/nodes/__init__.py" in remove(project, "web")


def test_a_constant_keeps_its_docstring(project):
    documented = 'AGENT_B_ID = "demo:keywords"\n"""Finds keywords."""\n'
    edit(project / CONFIG, 'AGENT_B_ID = "demo:keywords"\n', documented)

    add(project, "web")

    assert "kept `AGENT_B_ID` in app/config.py" in remove(project, "agent_b")
    assert text_of(project, CONFIG).endswith(f'{documented}WEB_ID = "demo:stats"\n')


def test_a_tests_parameter_is_not_taken_for_the_branch(tmp_path):
    project = new_project(tmp_path, "map")
    add(project, "web")
    assert "note:" not in remove(project, "worker")


def test_a_function_that_other_code_uses_is_kept(project):
    add(project, "web")
    (project / "tests/test_web.py").write_text("from app.nodes import web_node\nbroken(\n")

    assert "kept `web_node` in app/nodes.py, as tests/test_web.py uses it" in remove(project, "web")
    assert "WEB_ID" in text_of(project, CONFIG)


def test_installed_packages_are_not_other_code(project):
    add(project, "web")
    (project / "env").mkdir()
    for name in ("pyvenv.cfg", "library.py"):
        (project / "env" / name).write_text("web_node = 1\n")

    assert "kept" not in remove(project, "web")


def test_a_model_with_the_users_own_instructions_is_kept_with_its_package(project):
    add(project, "web", "--provider", "openai")
    edit(project / CONFIG, "briefly", "in verse")

    assert "kept `WEB_MODEL` in app/config.py, as you have edited it" in remove(project, "web")
    assert "langchain-openai" in text_of(project, "pyproject.toml")


@pytest.mark.parametrize("model", ['Agent("small")', 'Agent("small", provider=chosen)'])
def test_a_package_stays_while_another_model_may_use_it(project, model):
    add(project, "web", "--provider", "ollama")
    rewrite(project, CONFIG, lambda text: f"{text}MINE = {model}\n")

    remove(project, "web")

    assert "langchain-ollama" in text_of(project, "pyproject.toml")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('["fanflow[temporal]==1", "rich"]', '["fanflow[temporal]==1", NEW, "rich"]'),
        (
            "[\r\n  'a', # ], \"\r\n  'b', # B\r\n]",
            "[\r\n  'a', # ], \"\r\n  'b', # B\r\n  NEW,\r\n]",
        ),
        ("[]", "[NEW]"),
        ('["LangChain_OpenAI >= 1"]', '["LangChain_OpenAI >= 1"]'),
    ],
)
def test_a_providers_package_joins_the_dependencies_as_they_are_laid_out(project, before, after):
    toml = '[tool.x]\ndependencies = ["a", "b"]\n[project]\ndependencies = {}\n'
    (project / "pyproject.toml").write_bytes(toml.format(before).encode())

    add(project, "web", "--provider", "openai")
    grown = text_of(project, "pyproject.toml")
    remove(project, "web")

    assert re.sub('"langchain-openai.*?"', "NEW", grown) == toml.format(after)
    assert text_of(project, "pyproject.toml") == toml.format(before)


def test_a_package_joins_an_inline_table_in_a_file_with_a_bom_and_crlf(project):
    before = '\ufeff# 주석\r\nproject = { name = "x", dependencies = ["a"] }  # Mine.\r\n'
    (project / "pyproject.toml").write_bytes(before.encode())

    add(project, "web", "--provider", "openai")
    grown = re.sub('"langchain-openai.*?"', "NEW", text_of(project, "pyproject.toml"))
    remove(project, "web")

    assert grown == before.replace('"a"', '"a", NEW')
    assert text_of(project, "pyproject.toml") == before


def test_with_no_list_of_dependencies_the_package_is_named(project):
    (project / "pyproject.toml").unlink()
    assert "note: add langchain-openai" in add(project, "web", "--provider", "openai")
