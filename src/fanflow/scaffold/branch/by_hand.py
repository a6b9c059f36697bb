"""What to tell the user to do in a Python project, where we cannot be sure of an edit."""

import re
from contextlib import suppress
from textwrap import dedent, indent

from fanflow.graph.model import START, quote_node
from fanflow.scaffold.answers import Answers
from fanflow.scaffold.branch.draft import PYPROJECT, Draft, Unsure
from fanflow.scaffold.branch.groups import BranchGroup
from fanflow.scaffold.branch.python.imports import needs_of
from fanflow.scaffold.branch.python.read import readable_builder
from fanflow.scaffold.kinds import BranchSpec

_JOIN = re.compile(
    r"""\.node\(\s*["']([^"'\n]+)["'](?:(?!\.node\().)*?(?:kind=["']merge|join=)""", re.S
)
_BUILDER = re.compile(r"(\w+)\.build\(")

Steps = dict[str, str]


def likely_group(draft: Draft, answers: Answers, join: str | None) -> BranchGroup:
    """For a graph that cannot be read: its template's, with the join that it seems to have."""
    names = [branch.name for branch in answers.branches]
    fork = names[-1] if answers.manifest.grows == "sequence" and names else START
    join = join or _seen(draft, _JOIN) or answers.manifest.nodes[0]
    return BranchGroup(answers.manifest, fork, join, {name: [name] for name in names})


def adding(draft: Draft, group: BranchGroup, branch: BranchSpec) -> Steps:
    parts = group.parts
    steps = _defining(draft, draft.config, parts.constant(branch))
    steps |= _defining(draft, draft.nodes, parts.function(branch))
    calls = parts.node(branch) + _from_fork(draft, group, branch.name)
    calls += parts.edge(branch.name, group.join)
    if builder := _seen(draft, _BUILDER):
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
        steps[step] = parts.route(branch)
    for requirement in branch.kind.requirements(branch):
        steps[f"In {PYPROJECT}, `dependencies` must have:"] = f'    "{requirement}",'
    return steps


def removing(draft: Draft, group: BranchGroup, name: str) -> Steps:
    """No steps for a name that the code does not have."""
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


def _defining(draft: Draft, path: str, lines: str) -> Steps:
    needs, homes = needs_of(lines, draft.package), ("fanflow", draft.package)
    names = {home: [each for each in needs if needs[each] == home] for home in homes}
    if imports := "".join(f"from {h} import {', '.join(n)}\n" for h, n in names.items() if n):
        return {f"In {path}, add this, with whichever imports it lacks:": f"{imports}\n{lines}"}
    return {f"In {path}, add:": lines} if lines else {}


def _from_fork(draft: Draft, group: BranchGroup, name: str) -> str:
    if group.template.grows != "items":
        return "" if group.template.grows == "route" else str(group.parts.edge(group.fork, name))
    items = "nodes.split_items"
    with suppress(Unsure):
        for call in readable_builder(draft).calls_between(group.fork, None):
            items = call.args["items"].text if "items" in call.args else items
    return str(group.parts.fan_out(group.fork, items, name))


def _seen(draft: Draft, pattern: re.Pattern[str]) -> str | None:
    found = pattern.search(draft.as_text(draft.graph))
    return found[1] if found else None
