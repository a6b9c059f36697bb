import pytest

from fanflow.graph.model import START
from fanflow.scaffold.catalog import TEMPLATES
from fanflow.scaffold.render import fragments, render
from tests.support.projects import answers

BRANCHES = ("first", "zebra=ollama:llama3.2", f"{'long' * 16}=team/docs")


def test_a_fragment_is_whole_lines_of_what_a_project_gets():
    chosen = answers(branches=BRANCHES)
    files, part = render(chosen), fragments(chosen)

    assert part.edge(START, "zebra") == '        .edge(START, "zebra")\n'
    for branch in chosen.branches:
        assert f"\n{part.constant(branch)}" in files["app/config.py"]
        assert f"\n\n\n{part.function(branch)}\n\n" in files["app/nodes.py"]
        assert f"\n{part.node(branch)}" in files["app/graph.py"]
        assert f"\n{part.edge(branch.name, 'merge')}" in files["app/graph.py"]


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_branch_is_named_only_in_the_files_that_wire_it(template):
    files = render(answers(template=template, branches=BRANCHES))
    python = {"app/config.py", "app/graph.py", "app/nodes.py"}
    expected = {"app/graph.yaml"} if template == "flow-research" else python
    assert {path for path, text in files.items() if "zebra" in text.lower()} == expected
