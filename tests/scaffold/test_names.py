import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.utils import is_normalized_name

from fanflow.errors import UsageError
from fanflow.scaffold.names import branch_name, distribution_name


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("web", "web"),
        ("Agent-A", "agent_a"),
        (" market  research ", "market_research"),
        ("gpt-4.1", "gpt_4_1"),
        ("__private__", "private"),
        ("Café", "cafe"),
        ("ｗｅｂ", "web"),
        ("match", "match"),
        ("x" * 64, "x" * 64),
    ],
)
def test_a_branch_name_is_normalised(typed, name):
    assert branch_name(typed) == name


@pytest.mark.parametrize(
    ("typed", "reason"),
    [
        ("Agent-A", '"Agent-A", which becomes "agent_a", is already a branch'),
        ("merge", "already a node"),
        ("my_step", "already a node"),
        ("class", "reserved word"),
        ("None", "reserved word"),
        ("START", "reserved word"),
        ("finalize", "reserved word"),
        ("3way", "cannot name a branch"),
        ("시장조사", "cannot name a branch"),
        ("web_시장", "cannot name a branch"),
        ('a"b', "cannot name a branch"),
        ("", "cannot name a branch"),
        ("x" * 65, "has 65 characters"),
    ],
)
def test_a_branch_name_that_cannot_work_is_refused(typed, reason):
    with pytest.raises(UsageError, match=reason) as refusal:
        branch_name(typed, branches=["agent_a"], nodes=["merge", "My Step"])
    assert refusal.value.hint


@pytest.mark.parametrize(
    ("folder", "package"),
    [
        ("my-flow", "my-flow"),
        ("My Flow", "my-flow"),
        ("class", "class-flow"),
        ("3way", "3way-flow"),
        ("시장조사", "my-flow"),
        ("Études_2", "etudes-2-flow"),
        ("fanflow", "fanflow-flow"),
        ("langgraph", "langgraph-flow"),
    ],
)
def test_distribution_names(folder, package):
    assert distribution_name(folder) == package


@settings(derandomize=True, deadline=None)
@given(st.text())
def test_any_folder_gives_a_valid_distribution_name(folder):
    assert is_normalized_name(distribution_name(folder))
