"""Manual steps for adding or removing a Python branch, shown when an edit is not safe to make."""

import re
from contextlib import suppress
from textwrap import dedent, indent

from fanflow.graph.model import START, quote_node
from fanflow.scaffold.answers import Answers
from fanflow.scaffold.branch.draft import Draft
from fanflow.scaffold.branch.groups import BranchGroup
from fanflow.scaffold.branch.python.imports import required_names
from fanflow.scaffold.branch.python.read import readable_builder
from fanflow.scaffold.branch_kinds import BranchSpec
from fanflow.scaffold.changes import CannotEdit
from fanflow.scaffold.pyproject import PYPROJECT

_JOIN = re.compile(
    r"""\.node\(\s*["']([^"'\n]+)["'](?:(?!\.node\().)*?(?:kind=["']merge|join=)""", re.S
)
_BUILDER = re.compile(r"(\w+)\.build\(")

Steps = dict[str, str]  # Each instruction, and the lines of code that go with it.


def likely_group(draft: Draft, answers: Answers, join: str | None) -> BranchGroup:
    """Guess the branches of a graph that cannot be read, from its template and its text."""
    names = [branch.name for branch in answers.branches]
    fork = names[-1] if answers.manifest.grows == "sequence" and names else START
    join = join or _first_match(draft, _JOIN) or answers.manifest.nodes[0]
    return BranchGroup(answers.manifest, fork, join, {name: [name] for name in names})


def steps_to_add(draft: Draft, group: BranchGroup, branch: BranchSpec) -> Steps:
    """Return the manual steps that add a branch."""
    fragments = group.fragments
    steps = _steps_to_define(draft, draft.config, fragments.constant(branch))
    steps |= _steps_to_define(draft, draft.nodes, fragments.function(branch))
    calls = fragments.node(branch) + _edge_from_fork(draft, group, branch.name)
    calls += fragments.edge(branch.name, group.join)
    if builder := _first_match(draft, _BUILDER):
        calls = indent(re.sub(r"(?m)^\.", f"{builder}.", dedent(calls)), "    ")
    steps[f"In {draft.graph}, add these above the line that calls `.build()`:"] = calls
    if group.template.grows == "sequence":
        steps[
            f"There, delete the edge from {quote_node(group.fork)} to {quote_node(group.join)}."
        ] = ""
    if group.template.grows == "route":
        step = (
            f'Add "{branch.name}" to the router\'s targets. For ROUTES in {draft.config}, that is:'
        )
        steps[step] = fragments.route(branch)
    for requirement in branch.kind.requirements(branch):
        steps[f"In {PYPROJECT}, `dependencies` must have:"] = f'    "{requirement}",'
    return steps


def steps_to_remove(draft: Draft, group: BranchGroup, name: str) -> Steps:
    """Return the manual steps that remove a branch, or none if the code does not name it."""
    names = group.branches.get(name, [name])
    places = draft.mentions("|".join(rf"""["']{re.escape(each)}["']""" for each in names))
    lines = [
        f"{at}: {line}" for at, line in places.items() if at.startswith((draft.graph, draft.config))
    ]
    if not lines:
        return {}
    steps = {f"Take out {' and '.join(map(quote_node, names))}, with the edges:": "\n".join(lines)}
    if group.template.grows == "sequence":
        steps["Add an edge from the step before it to the step after it."] = ""
    steps[f"Delete its function in {draft.nodes}, and its constant in {draft.config}."] = ""
    return steps


def _steps_to_define(draft: Draft, path: str, lines: str) -> Steps:
    needs, modules = required_names(lines, draft.package), ("fanflow", draft.package)
    names = {module: [each for each in needs if needs[each] == module] for module in modules}
    if imports := "".join(f"from {h} import {', '.join(n)}\n" for h, n in names.items() if n):
        return {f"In {path}, add this, with whichever imports it lacks:": f"{imports}\n{lines}"}
    return {f"In {path}, add:": lines} if lines else {}


def _edge_from_fork(draft: Draft, group: BranchGroup, name: str) -> str:
    if group.template.grows != "items":
        return (
            "" if group.template.grows == "route" else str(group.fragments.edge(group.fork, name))
        )
    items = "nodes.split_items"
    with suppress(CannotEdit):
        for call in readable_builder(draft).calls_between(group.fork, None):
            items = call.args["items"].text if "items" in call.args else items
    return str(group.fragments.fan_out(group.fork, items, name))


def _first_match(draft: Draft, pattern: re.Pattern[str]) -> str | None:
    found = pattern.search(draft.searchable_text(draft.graph))
    return found[1] if found else None
